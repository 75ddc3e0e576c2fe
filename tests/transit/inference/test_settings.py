"""Inference uses the same [tracking] settings as the tracker."""

import numpy as np
import pytest

from tests.support.fleets import (
    drop_next_stops,
    join_stop_ids,
    make_stop_list,
    make_stop_row,
    simulate_buses,
    to_points,
)
from tests.support.synthetic import make_gps_pings, merge_pings, split_batches
from unbunch.streams.inference import NetworkInference
from unbunch.streams.network_source import build_network
from unbunch.transit.network.model import Network
from unbunch.transit.settings import TrackingSettings


def infer_with_settings(pings, stops=None, **settings):
    return build_network(
        lambda: split_batches(pings, []), "UTC", stops=stops, settings=TrackingSettings(**settings)
    ).patterns


def build_fast_trips():
    """Return trips of 60 km at 50 m/s, which is over the default `max_speed_mps`."""
    moves = [[(1800 * trip, 0), (1800 * trip + 1200, 60_000)] for trip in range(6)]
    return merge_pings(
        *(make_gps_pings(move, interval_s=60, vehicle=f"train{move[0][0]}", direction="0") for move in moves)
    )


def test_max_speed_admits_a_fast_line_and_its_pace():
    assert infer_with_settings(build_fast_trips()) == ()
    (pattern,) = infer_with_settings(build_fast_trips(), max_speed_mps=60)
    assert pattern.offsets[-1] > 55_000
    assert pattern.offsets[-1] / pattern.pace.sum() == pytest.approx(50, rel=0.15)


def test_a_live_feed_uses_the_settings_too():
    inference = NetworkInference(Network(), settings=TrackingSettings(max_speed_mps=60))
    list(inference.process_batches(split_batches(build_fast_trips(), [])))
    assert inference.network.patterns[-1].offsets[-1] > 55_000


def test_a_wider_corridor_admits_noisy_positions():
    stops = make_stop_row("ABCDEFGHIJ", 600)
    pings = merge_pings(drop_next_stops(simulate_buses(stops, 40, interval_s=40, noise=50, direction="0")))
    assert join_stop_ids(infer_with_settings(pings, make_stop_list(stops))) != ["ABCDEFGHIJ"]
    assert join_stop_ids(infer_with_settings(pings, make_stop_list(stops), corridor_m=200)) == ["ABCDEFGHIJ"]


@pytest.mark.parametrize(("layover_s", "expected_start_m"), [(90, 4600), (400, 5000)])
def test_layover_duration_decides_whether_a_halt_is_the_terminal(layover_s, expected_start_m):
    """Buses turn at 5,000 m, and stand for 200 s at 4,600 m on the way back."""
    moves = [(0, 0), (500, 5000), (540, 4600), (740, 4600), (1200, 0)]
    pings = merge_pings(
        *(make_gps_pings([(time_s + 900 * bus, x) for time_s, x in moves], vehicle=f"bus{bus}") for bus in range(8))
    )
    (westbound,) = (p for p in infer_with_settings(pings, layover_s=layover_s) if p.direction == "westbound")
    assert np.ptp(to_points(westbound.path).real) == pytest.approx(expected_start_m, abs=120)
