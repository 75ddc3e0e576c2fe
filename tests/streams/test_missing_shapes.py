"""A live feed on a timetable with no shapes."""

from dataclasses import replace

import numpy as np

from tests.support.synthetic import NOON, build_pattern, collect_outputs, make_path_pings, merge_pings, split_batches
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.streams.inference import NetworkInference
from unbunch.transit.network.geometry import has_shape
from unbunch.transit.network.model import METRES_PER_DEGREE, Network, PatternSchedule, Stop
from unbunch.transit.tracking.records import OFF_ROUTE

STOP_OFFSETS = {"A": 0, "B": 2000, "C": 4000}


def build_network():
    times = 43_200 + np.array([[0.0, 300, 600]])
    schedule = PatternSchedule(("t1",), times, np.zeros(1, int), (np.array([int(NOON // 86_400)]),))
    straight = build_pattern([(x, 0) for x in STOP_OFFSETS.values()], list(STOP_OFFSETS.items()), schedule=schedule)
    stops = tuple(Stop(name, name, 0, x / METRES_PER_DEGREE) for name, x in STOP_OFFSETS.items())
    return Network((replace(straight, stops=stops),))


def run_live(road, trip_count):
    pings = merge_pings(*(make_path_pings(road, 600 * trip, vehicle=f"bus{trip}") for trip in range(trip_count)))
    engine, inference = Engine(build_network()), NetworkInference(build_network())
    results = [
        engine.process_batch(batch) for batch in inference.process_batches([*split_batches(pings, []), END_OF_FEED])
    ]
    return np.concatenate([result.tracking.fixes for result in results]), collect_outputs(results), inference.network


def test_a_curved_road_is_on_route_from_the_first_ping():
    fixes, run, _ = run_live([(0, 0), (1000, 400), (2000, 0), (3000, -900), (4000, 0), (4100, 0)], 1)
    assert not (fixes["phase"] == OFF_ROUTE).any()
    assert "".join(run.stop_events.stop_id) == "ABC"


def test_a_road_that_leaves_a_stop_sideways_is_learned_and_keeps_its_timetable():
    fixes, run, network = run_live([(0, 0), (0, 800), (2000, 800), (2000, 0), (4000, 0)], 14)
    (current,) = (pattern for pattern in network.patterns if not pattern.is_retired)
    assert has_shape(current) and current.schedule.trips == ("t1",) and len(network.patterns) == 2
    np.testing.assert_allclose(current.offsets, [0, 3600, 5600], atol=80)
    assert not (fixes["phase"][fixes["time"] > NOON + 9 * 600] == OFF_ROUTE).any()
    assert "".join(run.stop_events[run.stop_events.vehicle == "bus13"].stop_id) == "ABC"


def test_a_straight_road_causes_no_revision():
    assert len(run_live([(0, 0), (4000, 0)], 10)[2].patterns) == 1


def test_few_pings_are_stored_for_a_route_with_nothing_to_learn():
    (straight,) = build_network().patterns
    shaped = replace(straight, path=build_pattern([(0, 0), (4000, 0)], []).path)
    random = np.random.default_rng(0)
    trips = [make_path_pings([(0, 0), (4000, 0)], 60 * trip, vehicle=f"bus{trip}") for trip in range(120)]
    pings = merge_pings(*(trip.assign(lat=random.normal(0, 1e-5, len(trip))) for trip in trips))
    sizes = []
    for pattern_variant in (straight, shaped):
        inference = NetworkInference(Network((pattern_variant,)))
        list(inference.process_batches(split_batches(pings, [])))
        sizes.append(inference.create_snapshot()["pings"].nbytes)
    assert sizes[1] < sizes[0] / 3
