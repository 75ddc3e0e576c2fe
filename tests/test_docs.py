"""Check the docs: example commands run, options exist, links resolve and stated defaults are correct."""

import json
import re
import shlex
import shutil
import zipfile
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest

from tests.support import trained_model
from unbunch.cli.main import build_application
from unbunch.models.registry.directory import write_model
from unbunch.sim.archives import build_stop_rows, write_archives
from unbunch.transit.settings import EngineSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These run until they are stopped, or need a broker or a feed. Other tests cover them.
LONG_RUNNING = {"demo", "live", "worker", "control", "--serve", "--kafka"}
# Set as environment variables, to shorten the examples.
FAST_OPTIONS = {"EFFORT": "0.05", "SEEDS": "2", "JOBS": "1"}
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def extract_code_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def parse_commands(block):
    lines = re.findall(r"^unbunch (.*)", block.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line.rstrip("& "), comments=True) for line in lines]


def expand_arguments(arguments):
    """Expand glob patterns as a shell does, and substitute the simulated route for the docs' example route."""
    for previous, argument in pairwise(["", *arguments]):
        if previous == "--route":
            yield "SIM1"
        else:
            yield from (sorted(Path().glob(argument)) or [argument]) if "*" in argument else [argument]


def write_gtfs(history, path):
    events = history.stop_events.to_pandas()
    events = events[events.arrival < events.arrival.min() + pd.Timedelta(hours=12)]
    trips = events.drop_duplicates("trip")
    local_times = events.arrival.dt.tz_convert(history.network.timezone).dt.strftime("%H:%M:%S")
    stops = {stop.id: stop for pattern in history.network.patterns for stop in pattern.stops}
    week = dict.fromkeys(["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"], 1)
    days = trips.arrival.min().strftime("%Y0101"), trips.arrival.min().strftime("%Y1231")
    tables = {
        "agency": [{"agency_name": "Simulated", "agency_timezone": history.network.timezone}],
        "routes": [{"route_id": route, "route_short_name": route, "route_type": 3} for route in set(trips.route)],
        "stops": [{"stop_id": id, "stop_lat": stop.lat, "stop_lon": stop.lon} for id, stop in stops.items()],
        "calendar": [{"service_id": 1, **week, "start_date": days[0], "end_date": days[1]}],
        "trips": {"route_id": trips.route, "service_id": 1, "trip_id": trips.trip, "direction_id": trips.direction},
        "stop_times": {
            "trip_id": events.trip,
            "arrival_time": local_times,
            "departure_time": local_times,
            "stop_id": events.stop_id,
            "stop_sequence": events.stop_index,
        },
    }
    with zipfile.ZipFile(path, "w") as feed:
        for name, rows in tables.items():
            feed.writestr(f"{name}.txt", pd.DataFrame(rows).to_csv(index=False))


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """A directory of simulated versions of the files that the docs mention."""
    directory, history = tmp_path_factory.mktemp("examples"), trained_model.simulate_days()
    write_archives(history, directory).siri.rename(directory / "pings.csv")
    (directory / "week").mkdir()
    shutil.copy(directory / "pings.csv", directory / "week")
    build_stop_rows(history, ["SIM1"]).to_csv(directory / "stops.csv", index=False)
    write_gtfs(history, directory / "feed.zip")
    write_model(trained_model.get_model(), directory / "model")
    return directory


@parametrize_pages
def test_doc_examples_run(page, examples, unbunch, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "work"))
    for name, value in FAST_OPTIONS.items():
        monkeypatch.setenv(f"UNBUNCH_{name}", value)
    monkeypatch.setenv("UNBUNCH_TIMEZONE", "America/New_York")  # of the simulated city, for --hours
    group = build_application()
    for language, block in extract_code_blocks(page):
        if language == "python":
            # A block that names a file on its first line is that file.
            if match := re.match(r"# (\w+\.py)\n", block):
                Path(match[1]).write_text(block)
            else:
                exec(compile(block, page.name, "exec"), {})
        for arguments in parse_commands(block):
            if language in ("sh", "bash") and not LONG_RUNNING & set(arguments):
                result = unbunch(*expand_arguments(arguments))
                assert result.code == 0, (arguments, result.err)
            else:
                flags = {flag for option in group.commands[arguments[0]].params for flag in option.opts}
                assert {argument for argument in arguments if argument.startswith("--")} <= flags, arguments


def test_train_reads_naive_times_in_gtfs_timezone(examples, unbunch, tmp_path):
    pings = (
        trained_model.simulate_days()
        .pings.select(["time", "route", "vehicle", "next_stop", "distance_to_stop"])
        .to_pandas()
    )
    pings["time"] = pings.time.dt.tz_convert("America/New_York").dt.tz_localize(None)
    pings.to_csv(tmp_path / "local.csv", index=False)
    options = "--gtfs", examples / "feed.zip", "--effort", "0.02", "--predictor", "route", "--json"
    result = unbunch("train", tmp_path / "local.csv", "--out", tmp_path / "model", *options)
    assert pd.Timestamp(json.loads(result.out)["from"]).hour == pings.time.min().hour

    pings.assign(route="other").to_csv(tmp_path / "local.csv", index=False)
    assert "none of the pings' routes" in unbunch("replay", tmp_path / "local.csv", *options[:2]).err


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages
def test_doc_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_every_page_command_and_engine_setting_is_listed():
    readme, text = PAGES[0].read_text("utf-8"), "".join(page.read_text("utf-8") for page in PAGES)
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    settings_page = (ROOT / "docs" / "settings.md").read_text("utf-8")
    assert [name for name in build_application().commands if f"`{name}" not in settings_page] == []
    for table in ("tracking", "headways", "control"):
        for name, default in asdict(EngineSettings())[table].items():
            if isinstance(default, int | float):
                assert f"| `{name}` | {default:g} |" in text or f"`{name}={default:g}`" in text, name
