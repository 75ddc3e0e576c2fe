"""A simulated Hohhot export, from its files to ETAs."""

import pandas as pd
import pytest

from unbunch.sim.archives import write_archives
from unbunch.sim.history import simulate_history
from unbunch.sim.scenario import load_scenario


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    history = simulate_history(load_scenario("hohhot").replace_fields(last_departure="07:15"), day_count=2)
    return write_archives(history, tmp_path_factory.mktemp("hohhot"))


def test_weather_and_traffic_files_change_graph_etas(unbunch, files, tmp_path):
    reports = ("--weather", files.weather, "--traffic", files.traffic)
    common_options = (files.gps, "--timezone", "Asia/Shanghai", "--predictor", "graph")
    model = tmp_path / "model"
    result = unbunch("train", *common_options, *reports, "--stops", files.stops, "--effort", 0.1, "--out", model)
    assert not result.code, result.err
    day = pd.read_csv(files.gps, encoding="gbk")["定位时间"].max()[:10]
    etas = []
    for name, condition_options in (("informed", reports), ("blind", ())):
        window = ("--from", f"{day} 06:00", "--to", f"{day} 07:00")
        assert not unbunch(
            "replay", *common_options, *condition_options, *window, "--model", model, "--out", tmp_path / name
        ).code
        rows = pd.read_parquet(tmp_path / name / "etas.parquet").query("trips_ahead == 0 and stops_ahead <= 10")
        etas.append(rows.reset_index(drop=True))
    assert set(etas[0].source) == {"graph"}
    # Replays are deterministic, so the reports cause any difference. Its size depends on the training.
    assert (etas[0].eta != etas[1].eta).mean() > 0.01


def test_reports_outside_archive_time_range_are_rejected(unbunch, files, tmp_path):
    weather = tmp_path / "weather.csv"
    weather.write_text("time,weather\n2001-01-01 08:00Z,rain\n")
    result = unbunch("replay", files.gps, "--weather", weather)
    assert result.code
    assert "--weather has no report from the time of the pings" in result.err
