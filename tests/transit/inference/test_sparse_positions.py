import numpy as np
import pyarrow as pa
import pytest

from benchmarks.stop_events import run_tracker
from tests.support.fleets import drop_next_stops, infer_patterns, simulate_buses, to_points
from unbunch.replay.archive import Archive
from unbunch.transit.inference.batch import infer_network
from unbunch.transit.network.geometry import compute_offsets, project_onto_segments
from unbunch.transit.tracking.records import OFF_ROUTE

CORNERS = [(0, 0), (1500, 0), (1500, 1200), (2600, 1200), (2600, -600), (4200, -600), (4200, 900), (6000, 900)]


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_few_sparse_trips_give_both_directions_along_the_road(seed):
    outbound = [(f"s{index}", x, y) for index, (x, y) in enumerate(CORNERS)]
    fleets = [
        drop_next_stops(simulate_buses(stops, 14, interval_s=150, name=name, noise=4, seed=seed, trip=name))
        for name, stops in (("out", outbound), ("back", outbound[::-1]))
    ]
    patterns = infer_patterns(*fleets)
    assert sorted(pattern.direction for pattern in patterns) == ["eastbound", "westbound"]
    road = np.array([complex(*corner) for corner in CORNERS])
    samples = np.interp(np.arange(0, compute_offsets(road)[-1], 50), compute_offsets(road), road)
    for pattern in patterns:
        assert np.mean(np.abs(project_onto_segments(to_points(pattern.path), samples)[1]).min(axis=1) < 75) > 0.9


def test_austin_at_two_minute_polling_has_both_directions(data):
    with Archive([data / "austin-201" / "pings.csv"]) as archive:
        pings = pa.concat_tables(batch.pings for batch in archive.iter_batches())
    fixes, events = run_tracker(pings, infer_network(pings, "UTC"))
    journey_counts = events.groupby("direction").journey.nunique()
    assert journey_counts["southbound"] >= 15 and journey_counts["northbound"] >= 15
    assert (fixes.phase == OFF_ROUTE).mean() < 0.03
