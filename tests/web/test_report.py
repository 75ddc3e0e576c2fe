import csv
import json
import shutil

import pandas as pd
import pyarrow as pa
import pytest

from benchmarks.datasets import iter_batches
from tests.support import synthetic
from tests.support.browser import PHONE_VIEWPORT, find_accessibility_violations, has_horizontal_overflow, open_page
from tests.support.read_models import UNSAFE_NAME, get_unsafe_name_results
from unbunch.sim.directory import write_simulation
from unbunch.streams.engine import Engine
from unbunch.streams.runners.embedded import run_embedded
from unbunch.streams.sinks.run_directory import RunDirectory, read_manifest
from unbunch.streams.sinks.summary import RunSummary
from unbunch.transit.network.model import Network, Stop
from unbunch.transit.settings import EngineSettings
from unbunch.web.report.eta_error import score_eta_sample
from unbunch.web.report.plot import format_stop_labels
from unbunch.web.report.run import RunReader

SATURDAY_OFFSET_S = 3 * 86_400  # from the synthetic buses' Wednesday


def replay_buses(directory, *buses, etas=True):
    settings = EngineSettings()
    summary = RunSummary(settings.headways)
    with RunDirectory(directory, settings, etas, summary=summary) as run_directory:
        run_embedded(
            iter_batches(synthetic.merge_pings(*buses)),
            Engine(Network(synthetic.build_street())),
            [summary, run_directory],
        )
    return directory


def create_regular_bus(start, name):
    return synthetic.make_path_pings([(0, 0), (3000, 0)], start, vehicle=name)


@pytest.fixture(scope="module")
def delayed_run(tmp_path_factory):
    """A run with ten-minute headways on a Wednesday and a Saturday. On Wednesday one bus halts between C and D."""
    buses = [
        create_regular_bus(day + 600 * index, f"{day}-{index}") for day in (0, SATURDAY_OFFSET_S) for index in range(12)
    ]
    buses[8] = synthetic.make_gps_pings([(4800, 0), (4920, 1200), (5460, 1200), (5640, 3000)], vehicle="late")
    return replay_buses(tmp_path_factory.mktemp("delayed"), *buses)


def test_report_finds_stop_and_hour_of_bunch_start(unbunch, delayed_run):
    assert unbunch("report", delayed_run).code == 0
    cells = pd.read_csv(delayed_run / "bunching.csv")
    starts = cells[cells.bunches_started > 0][["stop_id", "days", "hour", "bunches_started"]]
    assert starts.to_numpy().tolist() == [["D", "weekdays", 13, 1]]
    assert list(cells[cells.bunched > 0].stop_id) == list("DEFG")
    assert set(cells.days) == {"weekdays", "weekends"}


def test_report_ranks_slowest_link_first(unbunch, delayed_run, browser):
    unbunch("report", delayed_run)
    with open_page(browser, (delayed_run / "report.html").as_uri()) as page:
        slowest = page.locator("table", has_text="lose the most time").locator("tbody tr").first
        assert slowest.locator("td").all_text_contents()[:2] == ["C", "D"]
        assert page.locator("svg[role=img]:visible").count() == 5
        assert page.locator("figure > svg .trail.bunched").get_attribute("d").count("L") == 3
        assert find_accessibility_violations(page) == []


def test_etas_are_scored_against_arrival_of_same_journey(tmp_path):
    # The bus abandons its journey after C, and runs the full route an hour later.
    directory = replay_buses(tmp_path, synthetic.make_path_pings([(0, 0), (1300, 0)]), create_regular_bus(3600, "bus"))
    scored = score_eta_sample(RunReader(directory, read_manifest(directory))).query("trips_ahead == 0")
    assert set(scored.stop_id) >= set("CDEF") and scored.absolute_error_s.max() < 10


def test_names_are_escaped_in_report_and_csv(unbunch, tmp_path, browser):
    with RunDirectory(tmp_path, EngineSettings()) as directory:
        for result in get_unsafe_name_results():
            directory.write_result(result)
    assert unbunch("report", tmp_path).code == 0
    with (tmp_path / "bunching.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["route"] for row in rows} == {f"'{UNSAFE_NAME}", "SIM2", "SIM4"}
    assert not [cell for row in rows for cell in row.values() if cell.startswith("=")]
    with open_page(browser, (tmp_path / "report.html").as_uri(), PHONE_VIEWPORT) as page:
        assert UNSAFE_NAME in page.locator("summary").first.text_content()
        assert page.locator("script, img").count() == 0 and not has_horizontal_overflow(page)
        assert "has not finished" in page.locator(".warning").last.text_content()


def test_a_run_with_no_headways_etas_or_arrivals_still_gets_a_report(unbunch, tmp_path):
    for name, bus in (
        ("lone", create_regular_bus(0, "bus")),
        ("parked", synthetic.make_gps_pings([(0, 900, 5000), (60, 900, 5000)])),
    ):
        directory = replay_buses(tmp_path / name, bus, etas=False)
        assert unbunch("report", directory).code == 0
        assert "No bus followed another" in (directory / "report.html").read_text()


def test_invalid_directory_gives_one_line_error(unbunch, delayed_run, tmp_path):
    assert "is not a run directory" in unbunch("report", tmp_path).err
    shutil.copytree(delayed_run, tmp_path, dirs_exist_ok=True)
    next((tmp_path / "headways.parquet").iterdir()).write_bytes(b"cut")
    assert "is damaged" in unbunch("report", tmp_path).err
    (tmp_path / "network.bin").unlink()
    assert "it has no network.bin" in unbunch("report", tmp_path).err


def test_simulation_report_compares_policies(unbunch, tmp_path, browser):
    options = "--scenario", "small", "--seeds", 2, "--policy", "balanced", "--jobs", 1
    policies = json.loads(unbunch("simulate", *options, "--out", tmp_path, "--json").out)["policies"]
    assert unbunch("report", tmp_path).code == 0
    with open_page(browser, (tmp_path / "report.html").as_uri()) as page:
        costs = page.locator("table").first.locator("tbody td:first-of-type").all_text_contents()
        assert costs == [f"{policy['rider_cost_s']:.0f} s" for policy in policies.values()]
        assert "simulated" in page.locator(".warning").text_content()


def test_paper_report_has_three_figures(unbunch, tmp_path, browser):
    rows = [
        {"policy": policy, "route": "A", "seed": 0, "step": step, "bus": bus, "position": 40.0 * bus + step}
        | {"gap": 40.0 - step, "load": 45, "express": is_express, "skips": int(is_express)}
        for policy in ("consensus", "none")
        for step in (1, 2, 3)
        for bus in range(5)
        for is_express in [policy == "consensus" and bus == 1]
    ]
    result = {"scenario": "paper", "seeds": 1, "parameters": {}, "stops": [0, 100], "outcomes": []}
    example = {"seed": 0, "route": "A", "step": 2}
    write_simulation(tmp_path, {**result, "shown": example}, None, buses=pa.Table.from_pylist(rows))
    assert unbunch("report", tmp_path).code == 0
    with open_page(browser, (tmp_path / "report.html").as_uri()) as page:
        counts = [page.locator(f"figure > svg{part}").count() for part in ("", " .vehicle", " .skipping")]
        assert counts == [6, 10, 1]


def test_stop_labels_omit_repeated_street_name():
    names = [
        "Georgia Av+Irving St",
        "Georgia Av+Park Rd",
        "5 AV/W 34 ST",
        "5 AV/W 31 ST",
        "Grand at 5th",
        "Grand at 6th",
    ]
    labels = format_stop_labels([Stop(name) for name in names])
    assert labels[1:6:2] == ["+Park Rd", "/W 31 ST", "at 6th"] and labels[:6:2] == names[::2]
