import numpy as np
import pytest

from unbunch.transit.fleet_time import count_usable_fixes, estimate_fleet_time


@pytest.mark.parametrize(
    ("fix_times", "expected"),
    [
        ([-40, -30, -12], -12),
        ([-40, -30, -12, 300], -12),
        ([-40, -30, -12, 3600, 3610], -12),
        ([-9000, -7000, -5000, -3000, -30, -12], -12),
        ([-12, 3600], -12),
        ([np.nan], np.nan),
    ],
    ids=["healthy", "one fast bus", "a fast minority", "a parked majority", "a tie", "no fixes"],
)
def test_fleet_time_is_the_newest_fix_of_the_largest_group(fix_times, expected):
    np.testing.assert_equal(estimate_fleet_time(np.array(fix_times, float), stale_s=600), expected)


def test_usable_fixes_are_neither_stale_nor_future():
    assert count_usable_fixes(np.array([-601.0, -600, 0, 120, 121]), 0, stale_s=600) == 3
