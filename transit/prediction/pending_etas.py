"""A sample of ETAs that await their arrival: at most one for each vehicle and horizon band."""

import numpy as np

from ..jit import compile_step
from ..network.index import NetworkArrays
from ..records import Float32, Float64, Int8, Int32, Int64, Record, Rows
from ..state import create_default_row
from ..tracking.records import Fix, StopEvent
from .arrival_join import is_valid_arrival
from .etas import BAND_EDGES_S, BAND_NAMES, Etas


class PendingEta(Record):
    """A sampled ETA, identified by `journey` and `visit`. `journey` is -1 in an unused row."""

    journey: Int64
    time: Float64
    received: Float64
    visit: Int32
    node: Int32
    seconds: Float32
    low: Float32
    high: Float32
    source: Int8


# One vehicle's row.
DEFAULT_PENDING_ETAS = np.tile(create_default_row(PendingEta.dtype, journey=-1), (1, len(BAND_NAMES)))

_is_valid_arrival = compile_step(is_valid_arrival)


@compile_step
def sample_pending_etas(
    arrays: NetworkArrays, pending_etas: Rows[PendingEta], fix: Fix, etas: Etas, fix_index: int, horizons: np.ndarray
) -> None:
    """Fill the unused bands of one vehicle's `pending_etas` from the ETAs of fix `fix_index`.

    `horizons` (seconds, one per ETA row) selects each row's band.
    """
    first_row, end_row = etas.offsets[fix_index], etas.offsets[fix_index + 1]
    end: int = first_row
    for band in range(len(pending_etas)):
        start, pending = end, pending_etas[band]
        while end < end_row and horizons[end] < BAND_EDGES_S[band + 1]:
            end += 1
        if start == end or (pending.journey == fix.journey and pending.visit >= fix.visit):
            continue
        row = start + int(fix.time) % (end - start)  # an arbitrary stop in the band, deterministic for this ping
        pending.journey, pending.visit = fix.journey, fix.visit + row - first_row
        stop: int = etas.stop[row]
        pending.node, pending.source = arrays.stops[stop].node, etas.source[row]
        pending.time, pending.received = fix.time, fix.received
        pending.seconds, pending.low, pending.high = etas.seconds[row], etas.low[row], etas.high[row]


@compile_step
def resolve_pending_eta(arrays: NetworkArrays, pending: PendingEta, arrival: StopEvent) -> float:
    """If `pending` predicts `arrival`, clear it and return the actual travel time in seconds. Otherwise return NaN."""
    if pending.journey != arrival.journey or pending.visit != arrival.visit:
        return np.nan
    pending.journey = -1
    is_valid = _is_valid_arrival(arrival.method, arrival.arrival, pending.received)
    return arrival.arrival - pending.time if is_valid and pending.node == arrays.stops[arrival.stop].node else np.nan
