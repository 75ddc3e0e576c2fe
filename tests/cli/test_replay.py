from types import SimpleNamespace

import orjson
import pandas as pd
import pyarrow.csv
import pytest

from unbunch.replay.kafka.publisher import PublishResult
from unbunch.sim.history import simulate_history

COLUMNS = {
    "stop_events": "route direction vehicle stop_id arrival departure known_at method",
    "etas": "route direction vehicle time stop_id stops_ahead eta low high source",
    "headways": "route direction stop_id vehicle time headway_s nominal_s",
    "advice": "route direction vehicle time mode hold_s reason expires",
    "rejected": "source row reason record",
}


@pytest.fixture(scope="module")
def pings():
    return simulate_history("small", day_count=1, seed=0).pings.drop_columns(["source", "row", "status"])


@pytest.fixture
def archive(pings, tmp_path):
    pyarrow.csv.write_csv(pings, tmp_path / "pings.csv")
    return tmp_path / "pings.csv"


def read_summary(directory):
    return orjson.loads((directory / "summary.json").read_bytes())


def test_run_directory_has_every_table_and_accounts_for_every_row(unbunch, archive, pings, tmp_path):
    lines = archive.read_text().splitlines()
    archive.write_text("\n".join([*lines[:100], "noon" + lines[100][24:], *lines[100:], lines[5]]))
    result = unbunch("replay", archive, "--out", tmp_path / "run", "--timezone", "America/Chicago")
    assert result.code == 0 and "Bunched" in result.out and "first pass" in result.err

    tables = {name: pd.read_parquet(tmp_path / "run" / f"{name}.parquet") for name in COLUMNS}
    for name, columns in COLUMNS.items():
        assert len(tables[name]) and set(columns.split()) <= set(tables[name]), name
    assert str(tables["etas"].eta.dt.tz) == "America/Chicago"
    [rejected_row] = tables["rejected"].itertuples()
    assert rejected_row.row == 101 and "noon" in rejected_row.record and "time" in rejected_row.reason
    summary = read_summary(tmp_path / "run")
    assert summary["read"] == len(pings) + 2 == summary["accepted"] + summary["duplicate"] + 1
    [route] = summary["routes"]
    assert (route["arrivals"], route["headways"]) == (len(tables["stop_events"]), len(tables["headways"]))
    assert route["runs"] == tables["stop_events"].journey.nunique()


def test_replay_overwrites_only_an_earlier_replay(unbunch, archive, tmp_path):
    run_directory = tmp_path / "run"
    assert unbunch("replay", archive, "--out", run_directory).code == 0
    event_count = len(pd.read_parquet(run_directory / "stop_events.parquet"))
    assert unbunch("replay", archive, "--out", run_directory, "--no-etas").code == 0
    assert (
        len(pd.read_parquet(run_directory / "stop_events.parquet")) == event_count
        and not (run_directory / "etas.parquet").exists()
    )

    assert unbunch("replay", tmp_path / "missing.csv", "--out", run_directory).code == 1
    assert "contains the input" in unbunch("replay", run_directory / "stop_events.parquet", "--out", run_directory).err
    (run_directory / "headways.parquet" / "mine.csv").write_text("mine")
    assert "mine.csv" in unbunch("replay", archive, "--out", run_directory).err
    (run_directory / "notes.txt").write_text("mine")
    result = unbunch("replay", archive, "--out", run_directory)
    assert result.code == 1 and "notes.txt" in result.err
    assert read_summary(run_directory)["accepted"] and (run_directory / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["missing.csv"], "missing.csv"),
        (["no-vehicle.csv"], "vehicle"),
        (["pings.csv", "--policy", "magic"], "consensus"),
        (["pings.csv", "--model", "."], "not a model directory"),
        (["pings.csv", "--predictor", "lstm"], "--model"),
        (["pings.csv", "--speed", "-1"], "--speed"),
        (["pings.csv", "--column", "vehicle"], "FIELD=HEADER"),
        (["pings.csv", "--timezone", "Mars/Olympus"], "Mars/Olympus"),
        (["pings.csv", "--out", "pings.csv"], "expected a directory"),
        (["pings.csv", "--out", "pings.csv/run"], "cannot be written"),
        (["pings.csv", "--settings", "missing.toml"], "missing.toml"),
    ],
)
def test_invalid_argument_gives_one_line_error(unbunch, archive, pings, monkeypatch, arguments, expected_message):
    monkeypatch.chdir(archive.parent)
    pyarrow.csv.write_csv(pings.drop_columns(["vehicle"]), "no-vehicle.csv")
    result = unbunch("replay", *arguments)
    assert result.code == 1 and result.err.count("\n") == 1 and expected_message in result.err


def test_kafka_replay_prints_stable_json_keys(unbunch, archive, pings, monkeypatch):
    monkeypatch.setattr("unbunch.messaging.topics.create_topics", lambda _: SimpleNamespace(partition_count=1))
    monkeypatch.setattr("unbunch.replay.kafka.publisher.publish", lambda *_, **__: PublishResult(3, 7, False))
    result = unbunch("replay", archive, "--kafka", "127.0.0.1:1", "--json")
    assert orjson.loads(result.out) == {"read": len(pings), "run": 3, "pings": 7, "resumed": False}


def test_option_overrides_variable_which_overrides_settings_file(unbunch, archive, tmp_path, monkeypatch):
    settings = tmp_path / "unbunch.toml"
    text = 'policy = "none"\nno_etas = true\n[headways]\nbunched_share = 0.3\ngapped_share = 2\n'
    settings.write_text(text, "utf-8-sig")
    monkeypatch.setenv("UNBUNCH_HEADWAYS__BUNCHED_SHARE", "0.4")
    monkeypatch.setenv("UNBUNCH_CONTROL__HOLD_STOPS", "007,8")
    monkeypatch.setenv("UNBUNCH_POLICY", "magic")
    run_directory = tmp_path / "run"
    assert "magic" in unbunch("replay", archive, "--settings", settings).err
    assert unbunch("replay", archive, "--settings", settings, "--policy", "consensus", "--out", run_directory).code == 0
    actual = orjson.loads((run_directory / "run.json").read_bytes())["settings"]
    assert actual["policy"] == "consensus" and not (run_directory / "etas.parquet").exists()
    assert actual["control"]["hold_stops"] == ["007", "8"]
    assert (actual["headways"]["bunched_share"], actual["headways"]["gapped_share"]) == (0.4, 2)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("polcy = 'none'", "polcy"),
        ("[control]\nexpress_lod = 3", "express_lod"),
        ("[control]\nexpress_load = 'many'", "control.express_load"),
        ("[headways]\nmemory_s = 0", "positive"),
        ("[headways]\nbunched_share = 25", "under 1"),
        ("column = {vehicle = 'Wagen'}", "Wagen"),
        ("policy = ", "TOML"),
    ],
)
def test_invalid_setting_is_named_in_error(unbunch, archive, tmp_path, text, expected_message):
    (tmp_path / "unbunch.toml").write_text(text)
    result = unbunch("replay", archive, "--settings", tmp_path / "unbunch.toml")
    assert result.code == 1 and result.err.count("\n") == 1 and expected_message in result.err


def test_m1_matches_90_percent_of_in_service_pings_to_an_arrival(unbunch, data, tmp_path):
    assert unbunch("replay", data / "mta-m1", "--out", tmp_path).code == 0
    summary = read_summary(tmp_path)
    assert (summary["read"], summary["duplicate"], summary["rejected"]) == (24_012, 3_516, {})

    rows = pd.concat(pd.read_csv(file) for file in (data / "mta-m1").glob("*/*.csv"))
    in_service = rows[rows.ProgressStatus.isna()].drop_duplicates(["VehicleRef", "RecordedAtTime"])
    etas = pd.read_parquet(tmp_path / "etas.parquet").query("stops_ahead == 1")
    events = pd.read_parquet(tmp_path / "stop_events.parquet").sort_values("arrival")
    etas = etas.astype({"vehicle": str, "stop_id": str}).sort_values("time")
    labelled = pd.merge_asof(
        etas,
        events[["vehicle", "stop_id", "arrival"]],
        left_on="time",
        right_on="arrival",
        by=["vehicle", "stop_id"],
        direction="forward",
        tolerance=pd.Timedelta(minutes=30),
    )
    assert labelled.arrival.notna().sum() / len(in_service) >= 0.9


def test_the_kaggle_file_replays(unbunch, data):
    summary = orjson.loads(unbunch("replay", data / "mta-kaggle" / "mta_1706_head10k.csv", "--json").out)
    assert summary["read"] == 9_999 and len(summary["routes"]) > 170
    assert sum(summary["eta_sources"].values()) > 0.9 * summary["accepted"]
