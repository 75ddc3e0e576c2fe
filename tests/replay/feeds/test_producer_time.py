import numpy as np
import pyarrow as pa
import pytest

from tests.support.synthetic import NOON
from unbunch.replay.feeds.producer_time import limit_received_times
from unbunch.transit.timestamps import to_seconds, to_timestamps


def limit_times(reports, stream_time=0, now=10**6, batch_size=100):
    """`reports` are pairs of a vehicle and its time. All times are seconds after noon."""
    vehicles, times = zip(*reports, strict=True)
    pings = pa.table({"vehicle": vehicles, "received": to_timestamps(NOON + np.array(times, float))})
    actual = []
    for start in range(0, len(pings), batch_size):
        batch, later = pings.slice(start, batch_size), pings.slice(start + batch_size)
        limited = limit_received_times(batch, NOON + stream_time, NOON + now, 600, lambda later=later: later)
        actual += (to_seconds(limited["received"]) - NOON).tolist()
        stream_time = max(stream_time, *actual)
    return actual


@pytest.mark.parametrize("batch_size", [1, 2, 100])
@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ([("a", 10), ("fast", 3610), ("b", 20), ("a", 40)], [10, 19, 20, 40]),
        ([("a", 10), ("fast", 310), ("b", 20), ("a", 40)], [10, 19, 20, 40]),
        ([("fast", 3600 + n) for n in range(5)] + [("a", 10)], [9] * 5 + [10]),
        ([("a", 20_000), ("a", 20_030), ("b", 20_700), ("c", 20_710)], [20_000, 20_030, 20_700, 20_710]),
        ([("fast", 23_600), ("a", 20_000), ("b", 20_010)], [19_999, 20_000, 20_010]),
        ([("a", 900), ("frozen", 0), ("frozen too", 0)], [900, 0, 0]),
        ([("a", 10), ("slow", -3600), ("b", 20)], [10, -3600, 20]),
    ],
    ids=["an hour", "five minutes", "frequent", "morning", "first in the morning", "frozen majority", "slow"],
)
def test_stream_time_advances_only_with_the_fleet(reports, expected, batch_size):
    assert limit_times(reports, batch_size=batch_size) == expected


def test_no_ping_is_received_after_the_wall_clock_time():
    assert limit_times([("fast", 3600)], now=30) == [30]
