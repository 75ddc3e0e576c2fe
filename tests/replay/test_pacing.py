import numpy as np
import pytest

from unbunch.replay.pacing import TICK_S, pace_batches
from unbunch.transit.pings import REJECTED_SCHEMA, Batch, build_ping_table, build_table
from unbunch.transit.timestamps import to_seconds


def run_paced_replay(times, speed, work_s=0.0, size=3):
    """Return each output batch with its time on a fake wall clock, which only `sleep` and `work_s` advance."""
    wall_times = [1000.0]
    pings = build_ping_table(time=np.array(times) * 1000)
    batches = [
        Batch(pings.slice(offset, size), times[offset : offset + size][-1]) for offset in range(0, len(times), size)
    ]
    result = []
    for batch in pace_batches(
        batches, speed, lambda pause: wall_times.append(wall_times[-1] + pause), lambda: wall_times[-1]
    ):
        result.append((wall_times[-1] - 1000, batch))
        wall_times.append(wall_times[-1] + work_s)
    assert [time for _, batch in result for time in to_seconds(batch.pings["received"])] == times
    assert (np.diff([batch.stream_time for _, batch in result]) >= 0).all()
    return result


def list_delivery_times(result):
    return [wall_time for wall_time, batch in result for _ in range(len(batch.pings))]


def test_pings_are_delivered_on_time_and_stream_time_advances():
    times = [0, 30, 60, 300, 330, 360, 600]
    result = run_paced_replay(times, speed=60)
    delays_s = np.array(list_delivery_times(result)) - np.array(times) / 60
    assert delays_s.min() >= -1e-6 and delays_s.max() <= TICK_S + 1e-6
    assert np.diff([batch.stream_time for _, batch in result]).max() <= 60 * TICK_S + 1e-6


@pytest.mark.parametrize("gap_s", [8 * 3600, 70 * 31_557_600])
def test_long_gap_is_skipped(gap_s):
    wall_times = list_delivery_times(run_paced_replay([0, 60, 60 + gap_s, 120 + gap_s], speed=60))
    assert 10 <= wall_times[2] - wall_times[1] <= 11
    assert wall_times[3] - wall_times[2] == pytest.approx(1, abs=TICK_S)


def test_slow_consumer_does_not_accumulate_delay():
    assert (
        list_delivery_times(run_paced_replay(list(range(0, 601, 10)), speed=60, work_s=0.1, size=100))[-1]
        <= 10 + TICK_S
    )


def test_rejected_rows_are_spread_in_proportion_to_the_pings():
    wall_times = [0.0]
    rejected = build_table(REJECTED_SCHEMA, {"row": np.arange(10)})
    batch = Batch(build_ping_table(time=np.arange(100) * 1000), 99, rejected)
    parts = list(
        pace_batches([batch], 40, lambda pause: wall_times.append(wall_times[-1] + pause), lambda: wall_times[-1])
    )
    assert [row for part in parts for row in part.rejected["row"].to_pylist()] == list(range(10))
    assert max(len(part.rejected) for part in parts) <= 2
