"""Engine settings apply to every part of the simulator."""

import json

import numpy as np
import pytest

from unbunch.sim import paper
from unbunch.sim.closed_loop import simulate_day
from unbunch.sim.comparison import build_policy_settings, compare_policies
from unbunch.sim.outcomes import compute_scored_headway_ratios
from unbunch.sim.scenario import load_scenario
from unbunch.transit.settings import EngineSettings, HeadwaySettings

SHORT_SIMULATION = "simulate", "--scenario", "small", "--hours", "07:00-08:30"


def test_the_bunched_share_uses_the_configured_threshold():
    scenario = load_scenario("small")
    settings = EngineSettings(policy="none", headways=HeadwaySettings(bunched_share=0.9))
    services = simulate_day(scenario, [0], settings).services
    ratios = np.concatenate(
        [compute_scored_headway_ratios(service, 60 * scenario.warm_up_min).ravel() for service in services]
    )
    actual = compare_policies(scenario, build_policy_settings([], settings), [0])["none"]["bunched_share"]
    assert actual.tolist() == [np.mean(ratios < 0.9)] and np.mean(ratios < 0.9) > np.mean(ratios < 0.25)


def test_calibration_tracks_the_archive_with_the_configured_settings(unbunch, tmp_path, monkeypatch):
    unbunch(*SHORT_SIMULATION, "--days", 2, "--archive", tmp_path)
    # This archive calibrates with the default timeout, but at 1 s every journey expires between its pings.
    monkeypatch.setenv("UNBUNCH_TRACKING__RUN_TIMEOUT_S", "1")
    result = unbunch("simulate", "--calibrate", tmp_path / "simulated-siri.csv", "--seeds", 1)
    assert result.code == 1 and "shows no trips" in result.err


@pytest.mark.parametrize(("express_load", "expects_skips"), [(1, True), (61, False)])  # the capacity is 60
def test_paper_ring_uses_configured_thresholds(unbunch, tmp_path, monkeypatch, express_load, expects_skips):
    monkeypatch.setattr(paper, "train_lstm", lambda *_: (lambda: None, 300.0))  # ETAs from link times
    monkeypatch.setenv("UNBUNCH_CONTROL__EXPRESS_LOAD", str(express_load))
    monkeypatch.setenv("UNBUNCH_CONTROL__EXPRESS_GAP_SHARE", "0.7")
    result = json.loads(unbunch("simulate", "--scenario", "paper", "--seeds", 1, "--json", "--out", tmp_path).out)
    assert any(outcome["skips"] for outcome in result["outcomes"]) == expects_skips
    assert "EXPRESS starts at 28 and ends above 30" in (tmp_path / "report.html").read_text()
