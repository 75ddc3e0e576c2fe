import json
from unittest.mock import Mock

import pandas as pd
import pytest

from unbunch.sim import demo, paper
from unbunch.streams.sinks.run_directory import FORMAT_VERSION
from unbunch.transit.errors import StorageError

SHORT_SIMULATION = "simulate", "--scenario", "small", "--hours", "07:00-08:30"
DOCUMENTED_METRICS = {"excess_wait_s", "ride_s", "rider_cost_s", "headway_cv", "bunched_share", "passed_up_share"}


def test_simulate_output_is_independent_of_job_count(unbunch, tmp_path):
    options = *SHORT_SIMULATION, "--seeds", 2, "--policy", "balanced", "--json"
    result = json.loads(unbunch(*options, "--jobs", 1, "--out", tmp_path).out)
    assert result["simulated"] and list(result["policies"]) == ["none", "balanced"]
    assert all(values.keys() >= DOCUMENTED_METRICS for values in result["policies"].values())
    assert result == json.loads((tmp_path / "simulation.json").read_text())
    assert len(pd.read_parquet(tmp_path / "seeds.parquet")) == 4
    assert "<svg" in (tmp_path / "report.html").read_text()
    assert json.loads(unbunch(*options, "--jobs", 2).out) == result


def test_written_archive_can_be_calibrated(unbunch, tmp_path):
    assert not unbunch(*SHORT_SIMULATION, "--days", 2, "--archive", tmp_path).code
    result = unbunch("simulate", "--calibrate", tmp_path / "simulated-siri.csv", "--seeds", 2, "--policy", "none")
    assert not result.code and "Demand is counted" in result.out and "0: twin" in result.out


def test_archive_replaces_earlier_archive_of_another_format(unbunch, tmp_path):
    (tmp_path / "simulated-gps.csv").write_text("earlier")
    result = json.loads(unbunch(*SHORT_SIMULATION, "--archive", tmp_path, "--json").out)
    assert result["to"] == [str(path) for path in tmp_path.iterdir()] == [str(tmp_path / "simulated-siri.csv")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--scenario", "nowhere"], "no scenario nowhere"),
        (["--policy", "fastest"], "no policy is called"),
        (["--calibrate"], "--calibrate and the files"),
        (["--hours", "10:00-07:00"], "two times in order"),
        (["--hours", "07:00-07:30", "--policy", "none"], "warm_up_min"),
        (["--scenario", "paper", "--demand", 2], "is fixed"),
    ],
)
def test_invalid_options_give_one_line_error(unbunch, arguments, message):
    result = unbunch("simulate", *arguments)
    assert result.code == 1 and message in result.err.splitlines()[-1]


@pytest.mark.parametrize("command", [("simulate", "--out"), ("simulate", "--archive"), ("demo", "--exit", "--out")])
def test_directory_with_unrelated_files_is_not_modified(unbunch, tmp_path, command):
    (tmp_path / "notes.txt").write_text("mine")
    result = unbunch(*command, tmp_path)
    assert result.code == 1 and "contains unexpected file 'notes.txt'" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_demo_never_replaces_live_run(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"unbunch_run": FORMAT_VERSION, "kind": "live"}))
    with pytest.raises(StorageError, match="holds a live run"):
        demo.open_output_directory(tmp_path)


def test_consensus_increases_min_gap_on_paper_ring(unbunch, tmp_path, monkeypatch):
    monkeypatch.setattr(paper, "TRAINING_SEEDS", paper.TRAINING_SEEDS[:5])
    result = json.loads(unbunch("simulate", "--scenario", "paper", "--seeds", 3, "--json", "--out", tmp_path).out)
    means = pd.DataFrame(result["outcomes"]).groupby("policy")[["min_gap", "skips"]].mean()
    assert result["lstm_share"] > 0.9
    assert means.min_gap["consensus"] > means.min_gap["none"] and means.skips["consensus"] > 0 == means.skips["none"]
    buses = pd.read_parquet(tmp_path / "buses.parquet")
    assert buses.groupby(["policy", "seed", "route", "step"]).gap.sum().round(6).eq(200).all()
    assert (tmp_path / "report.html").read_text().count("<svg") >= 3


def test_demo_trains_replays_and_replaces_only_demo_output(unbunch, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "HISTORY_DAYS", 1)
    summary = json.loads(unbunch("demo", "--out", tmp_path, "--exit", "--json").out)
    assert summary["accepted"] == summary["read"] and len(summary["routes"]) == 4
    etas = pd.read_parquet(tmp_path / "etas.parquet", columns=["route", "source"]).drop_duplicates()
    assert set(etas.route[etas.source == "graph"]) == {"SIM3"}
    assert set(etas.route[etas.source.isin(["route", "lstm"])]) >= {"SIM1", "SIM2", "SIM4"}
    assert set(pd.read_parquet(tmp_path / "advice.parquet")["mode"]) == {"NORMAL", "HOLD", "EXPRESS"}

    (tmp_path / "today" / "notes.txt").write_text("mine")
    assert "contains unexpected file 'notes.txt'" in unbunch("demo", "--out", tmp_path, "--exit").err
    (tmp_path / "today" / "notes.txt").unlink()

    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    earlier_files = read_files()
    monkeypatch.setattr(demo, "write_demo_archives", Mock(side_effect=KeyboardInterrupt))
    assert unbunch("demo", "--out", tmp_path, "--exit").code == 130
    assert read_files() == earlier_files

    with demo.open_output_directory(tmp_path) as directory:
        (directory / "summary.json").write_text("{}")
    assert [path.name for path in tmp_path.iterdir()] == ["summary.json"]
