"""Replay of batches at a multiple of real time."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..transit.pings import Batch, split_batch
from ..transit.timestamps import to_seconds

TICK_S = 0.25  # wall-clock interval between batches
MAX_IDLE_STREAM_S = 600.0  # stream time without pings, after which the rest of the gap is skipped
MAX_IDLE_WALL_S = 60.0  # the same limit in wall-clock time, for slow replays


def pace_batches(
    batches: Iterable[Batch],
    speed: float | None,
    sleep: Callable[[float], None] = time.sleep,
    now: Callable[[], float] = time.monotonic,
) -> Iterator[Batch]:
    """Yield each ping when it is due at `speed` times real time, with empty batches in between.

    A `speed` of None yields `batches` without delay.
    """
    if not speed:
        yield from batches
        return
    max_idle_s = min(MAX_IDLE_STREAM_S, MAX_IDLE_WALL_S * speed)
    origin = None  # the stream time at which `now()` is 0
    last_ping_at = stream_time = -np.inf
    for batch in batches:
        while True:
            next_ping_at = to_seconds(batch.pings["received"][:1])[0] if len(batch.pings) else batch.stream_time
            if origin is None or (stream_time - last_ping_at >= max_idle_s and next_ping_at > origin + now() * speed):
                origin, last_ping_at = next_ping_at - now() * speed, next_ping_at
                stream_time = next_ping_at
            else:
                stream_time = max(stream_time, origin + now() * speed)
            if stream_time >= batch.stream_time:
                last_ping_at = batch.stream_time if len(batch.pings) else last_ping_at
                stream_time = batch.stream_time
                yield batch
                break
            due_batch, batch = _split_with_rejected(batch, stream_time)
            last_ping_at = stream_time if len(due_batch.pings) else last_ping_at
            yield due_batch
            sleep(max(0.0, (stream_time - origin) / speed + TICK_S - now()))


def _split_with_rejected(batch: Batch, stream_time: float) -> tuple[Batch, Batch]:
    """Split `batch`, dividing its rejected rows in proportion to the pings.

    Rejected rows have no time, and all of them in one batch would look like mass rejection.
    """
    earlier, later = split_batch(batch, stream_time)
    row_count = len(batch.rejected) * len(earlier.pings) // max(len(batch.pings), 1)
    return (
        replace(earlier, rejected=batch.rejected.slice(0, row_count)),
        replace(later, rejected=batch.rejected.slice(row_count)),
    )
