"""Receipt times for JSON pings on a topic with CreateTime, where no timestamp is the broker's."""

from collections.abc import Callable
from functools import cache
from math import inf

import numpy as np
import pyarrow as pa

from ...transit.fleet_time import estimate_fleet_time
from ...transit.timestamps import to_seconds, to_timestamps
from ...transit.tracking.validation import MAX_CLOCK_SKEW_S

LOOKAHEAD_COUNT = 8192  # pings; about one report from each bus of the largest fleets


def limit_received_times(
    pings: pa.Table, stream_time: float, now: float, stale_s: float, read_ahead: Callable[[], pa.Table]
) -> pa.Table:
    """Return `pings` with each `received` that a fast clock gave lowered to the fleet's time.

    The wall-clock time `now` is an upper bound, but no help under a backlog. So a jump past `stream_time`
    must also be confirmed by the vehicles that report next. `read_ahead` returns the pings after `pings`.
    """
    load_extended = cache(lambda: pa.concat_tables([pings, read_ahead()]))
    times = np.minimum(to_seconds(pings["received"]), now)
    fleet_start = fleet_end = -inf
    for index, time in enumerate(times.tolist()):
        if time > stream_time + MAX_CLOCK_SKEW_S:
            if stream_time >= fleet_end:
                source = pings if index + LOOKAHEAD_COUNT <= len(pings) else load_extended()
                following = source.slice(index, LOOKAHEAD_COUNT)
                fleet_start, fleet_end = _estimate_fleet_interval(following, stream_time, now, stale_s)
            if time > fleet_end:
                # Earlier than the fleet's next fix, which must still count as new in the next vote.
                time = times[index] = max(stream_time, fleet_start - 1)
        stream_time = max(stream_time, time)
    return pings.set_column(pings.column_names.index("received"), "received", to_timestamps(times))


def _estimate_fleet_interval(pings: pa.Table, stream_time: float, now: float, stale_s: float) -> tuple[float, float]:
    """Return the range of times in which most vehicles first report after `stream_time`."""
    times = np.minimum(to_seconds(pings["received"]), now)
    vehicles = pings["vehicle"].combine_chunks().dictionary_encode().indices.to_numpy()
    is_new = times > stream_time  # a repeated fix says nothing about the time
    first_times = times[is_new][np.unique(vehicles[is_new], return_index=True)[1]]
    end = estimate_fleet_time(first_times, stale_s)
    return float(first_times[first_times >= end - stale_s].min()), end
