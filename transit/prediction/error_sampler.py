"""Measures the error of a sample of the live ETAs as buses arrive."""

import numpy as np

from ..jit import compile_kernel, compile_step
from ..network.index import NetworkArrays
from ..records import Bool, Float32, Int8, Int32, Record, Rows
from ..state import State
from ..tracking.records import Fix, StopEvent
from ..tracking.tracker import TrackingResult
from .etas import BAND_NAMES, Etas
from .pending_etas import DEFAULT_PENDING_ETAS, PendingEta, resolve_pending_eta, sample_pending_etas


class EtaScore(Record):
    """The error of one sampled ETA. `error_s` is actual minus predicted."""

    direction: Int32
    horizon_s: Float32
    error_s: Float32
    band: Int8
    source: Int8
    is_in_interval: Bool


@compile_step
def _score_arrival(
    arrays: NetworkArrays, pending_etas: Rows[PendingEta], arrival: StopEvent, scores: Rows[EtaScore], count: int
) -> int:
    """Append a row to `scores[:count]` for each pending ETA that `arrival` resolves, and return the new count."""
    for band in range(len(pending_etas)):
        pending = pending_etas[band]
        actual_s = resolve_pending_eta(arrays, pending, arrival)
        if not np.isnan(actual_s):
            score = scores[count]
            score.direction, score.band = arrays.nodes[pending.node].direction, band
            score.horizon_s, score.error_s = pending.seconds, actual_s - pending.seconds
            score.source, score.is_in_interval = pending.source, pending.low <= actual_s <= pending.high
            count += 1
    return count


@compile_kernel
def _score_pending_etas(
    arrays: NetworkArrays,
    pending_etas: Rows[Rows[PendingEta]],
    fixes: Rows[Fix],
    arrivals: Rows[StopEvent],
    etas: Etas,
    scores: Rows[EtaScore],
) -> int:
    arrival_index = count = 0
    for index in range(len(fixes)):
        while arrival_index < len(arrivals) and arrivals[arrival_index].fix <= index:
            arrival = arrivals[arrival_index]
            count = _score_arrival(arrays, pending_etas[arrival.vehicle], arrival, scores, count)
            arrival_index += 1
        sample_pending_etas(arrays, pending_etas[fixes[index].vehicle], fixes[index], etas, index, etas.seconds)
    return count


class EtaErrorSampler:
    """Keeps a sample of ETAs for each vehicle, and scores them against later arrivals."""

    def __init__(self) -> None:
        self.state = State(pending_etas=DEFAULT_PENDING_ETAS).declare_changes(stored_as={"pending_etas": "promises"})

    def score_etas(self, tracking: TrackingResult, etas: Etas) -> Rows[EtaScore]:
        """Return an EtaScore row for each sampled ETA that the arrivals in `tracking` resolve, and sample `etas`."""
        pending_etas = self.state.get_rows("pending_etas", len(tracking.vehicle_ids))
        scores = EtaScore.create_rows(len(tracking.arrivals) * len(BAND_NAMES))
        arrays = tracking.network_index.arrays
        count = _score_pending_etas(arrays, pending_etas, tracking.fixes, tracking.arrivals, etas, scores)
        return scores[:count]
