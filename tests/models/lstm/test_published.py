import numpy as np
import orjson
import pytest

from benchmarks.datasets import downsample_pings, write_pings
from tests.support import synthetic, trained_model
from unbunch.models.lstm.features import DISTANCE, SPEED
from unbunch.models.lstm.published import build_sequences


def test_the_label_and_the_distance_come_from_the_next_ping_that_names_another_stop():
    bus = synthetic.make_gps_pings([(0, 0), (3000, 6000)], interval_s=600).assign(next_stop=list("ABCCDD"))
    other = synthetic.make_gps_pings([(0, 0), (600, 100)], interval_s=600, vehicle="other").assign(next_stop=list("EF"))
    examples, routes, labelled = build_sequences(synthetic.merge_pings(bus, bus, other), "UTC")
    assert (list(examples.seconds), routes, labelled) == ([1200, 600], ["1"], 5 / 8)
    assert examples.windows[0, :, DISTANCE] == pytest.approx([1200, 1200, 2400], abs=1)
    np.testing.assert_allclose(examples.windows[0, :, SPEED], [np.nan, 2, 2], atol=0.01)


def test_paper_protocol_warns_of_future_data(unbunch, tmp_path):
    archive = write_pings(downsample_pings(trained_model.simulate_days().pings, 120), tmp_path / "pings.parquet")
    run = unbunch("backtest", archive, "--protocol", "paper", "--effort", 0.02, "--out", tmp_path / "out")
    simulated_notice, warning, *_ = run.out.split("\n\n")
    assert simulated_notice.startswith("Simulated data") and "SIM1" in run.out
    assert warning.startswith("These figures use future data")
    scores = orjson.loads((tmp_path / "out" / "backtest.json").read_bytes())
    lstm = scores["lstm"]
    assert unbunch("report", tmp_path / "out").code == 0
    assert f"{lstm['mae_min']:.2f} min" in (tmp_path / "out" / "report.html").read_text()
    assert scores["uses_future_data"] and lstm["labelled_share"] > 0.9
    assert lstm["mae_interval_min"][0] < lstm["mae_min"] < lstm["mae_interval_min"][1]
    assert lstm["sequences"] == pytest.approx(
        0.15 * len(build_sequences(downsample_pings(trained_model.simulate_days().pings, 120), "UTC")[0].time), abs=2
    )
