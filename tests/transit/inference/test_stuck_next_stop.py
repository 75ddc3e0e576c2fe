import numpy as np
import pandas as pd
import pytest

from tests.support.fleets import drop_positions, infer_patterns, join_stop_ids, make_stop_row, simulate_buses

STOPS = "ABCDEFGHIJKL"


@pytest.mark.parametrize("columns", [[], ["distance_to_stop"]], ids=["distance", "no distance"])
@pytest.mark.parametrize("stuck_count", [1, 3])
def test_trips_with_a_stuck_next_stop_do_not_change_the_pattern(columns, stuck_count):
    fleet = (
        simulate_buses(make_stop_row(STOPS), 10, noise=3, direction="0").drop(columns=columns).reset_index(drop=True)
    )
    is_stuck = fleet.vehicle.isin([f"bus{index}" for index in range(stuck_count)]) & (fleet.next_stop > "B")
    (expected,) = infer_patterns(fleet)
    (actual,) = infer_patterns(fleet.assign(next_stop=fleet.next_stop.mask(is_stuck, "B")))
    assert join_stop_ids([actual]) == [STOPS]
    np.testing.assert_allclose(actual.offsets, expected.offsets, atol=60)


def test_a_next_stop_that_is_stuck_for_an_hour_does_not_lengthen_a_link_without_positions():
    fleet = drop_positions(simulate_buses(make_stop_row(STOPS), 10, direction="0")).drop(columns="distance_to_stop")
    stuck = pd.DataFrame({"time": np.arange(0, 3600, 20), "vehicle": "stuck", "next_stop": "D"})
    (expected,), (actual,) = infer_patterns(fleet), infer_patterns(fleet, stuck.assign(route="1", direction="0"))
    np.testing.assert_allclose(actual.offsets, expected.offsets, atol=60)
