import numpy as np
import pytest

from tests.support import synthetic
from unbunch.models.lstm.features import DISTANCE, HOUR, SPEED, WEEKDAY, LstmWindowBuilder
from unbunch.streams.engine import PredictionPipeline
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.network.model import Network
from unbunch.transit.settings import EngineSettings


def build_windows(*buses, timezone="UTC"):
    pipeline = PredictionPipeline(NetworkIndex(Network(synthetic.build_street())), EngineSettings())
    tracking, etas, _ = pipeline.process_batch(*synthetic.split_batches(synthetic.merge_pings(*buses), []))
    fixes, windows = LstmWindowBuilder(timezone).build_windows(tracking, etas)
    return tracking.fixes[fixes], windows


def test_window_contains_last_three_pings_of_one_vehicle():
    fixes, windows = build_windows(
        synthetic.make_gps_pings([(0, 0), (300, 3000)]), synthetic.make_gps_pings([(5, 0), (605, 3000)], vehicle="slow")
    )
    fast, slow = (windows[fixes["time"] == synthetic.NOON + at][0] for at in (80, 85))
    assert fast[:, DISTANCE] == pytest.approx([400, 300, 200], abs=1)
    assert slow[:, DISTANCE] == pytest.approx([200, 150, 100], abs=1)
    assert (*fast[:, SPEED], *slow[:, SPEED]) == pytest.approx([10, 10, 10, 5, 5, 5], abs=0.1)


def test_a_new_journey_starts_with_no_history():
    calls = [(10 * ping, "B", 400 - 100 * ping) for ping in range(4)]
    fixes, _ = build_windows(synthetic.make_siri_pings(calls + [(at + 5000, *rest) for at, *rest in calls]))
    assert list(fixes["time"] - synthetic.NOON) == [20, 30, 5020, 5030]


def test_hour_and_weekday_are_local():
    # Wednesday noon in Greenwich is one o'clock on Thursday morning in Auckland.
    _, windows = build_windows(synthetic.make_gps_pings([(0, 0), (100, 1000)]), timezone="Pacific/Auckland")
    hour, weekday = (np.arctan2(*windows[0, -1, pair]) / (2 * np.pi) for pair in (HOUR, WEEKDAY))
    assert (24 * hour, 7 * weekday) == pytest.approx((1, 3))
