"""Online calibration of the 10-90% ETA intervals.

Each side has a scale factor per route and horizon band, which grows when arrivals fall outside it and shrinks
otherwise.
"""

import numpy as np

from ..jit import compile_kernel, compile_step
from ..network.index import NetworkArrays
from ..records import Rows
from ..state import State
from ..tracking.records import Fix, StopEvent
from ..tracking.tracker import TrackingResult
from .etas import BAND_EDGES_S, BAND_NAMES, Etas
from .pending_etas import DEFAULT_PENDING_ETAS, PendingEta, resolve_pending_eta, sample_pending_etas

TARGET_MISS_RATIO = 0.1  # on each side
LEARNING_RATES = (0.04, 0.02)  # for the band of the scored ETA, and for the adjacent bands
MIN_SCALE, MAX_SCALE = 0.4, 4.0


@compile_step
def _update_scales(scales: np.ndarray, band: int, error_s: float, half_width_s: float) -> None:
    """Update one side's `scales` (one per band) from an error of `error_s` against a half-width of `half_width_s`."""
    # A ramp and not a step, so that a rounding error in one ETA cannot change the later ones.
    miss = min(max(0.5 + (error_s - half_width_s) / (0.2 * half_width_s + 1), 0.0), 1.0)
    for neighbour in range(max(band - 1, 0), min(band + 2, len(scales))):
        scale = scales[neighbour] * (1 + LEARNING_RATES[abs(neighbour - band)] * (miss - TARGET_MISS_RATIO))
        scales[neighbour] = min(max(scale, MIN_SCALE), MAX_SCALE)


@compile_step
def _learn_from_arrival(
    arrays: NetworkArrays, scales: np.ndarray, pending_etas: Rows[PendingEta], arrival: StopEvent
) -> None:
    route = arrays.patterns[arrays.stops[arrival.stop].pattern].route
    for band in range(len(pending_etas)):
        pending = pending_etas[band]
        error_s = resolve_pending_eta(arrays, pending, arrival) - pending.seconds
        if not np.isnan(error_s):
            _update_scales(scales[route, 0], band, -error_s, pending.seconds - pending.low)
            _update_scales(scales[route, 1], band, error_s, pending.high - pending.seconds)


@compile_kernel
def _calibrate_intervals(
    arrays: NetworkArrays,
    scales: np.ndarray,
    pending_etas: Rows[Rows[PendingEta]],
    fixes: Rows[Fix],
    arrivals: Rows[StopEvent],
    etas: Etas,
    horizons: np.ndarray,
) -> None:
    arrival_index = 0
    for index in range(len(fixes)):
        while arrival_index < len(arrivals) and arrivals[arrival_index].fix <= index:
            _learn_from_arrival(arrays, scales, pending_etas[arrivals[arrival_index].vehicle], arrivals[arrival_index])
            arrival_index += 1
        fix, band = fixes[index], 0
        for row in range(etas.offsets[index], etas.offsets[index + 1]):
            while band + 1 < scales.shape[2] and horizons[row] >= BAND_EDGES_S[band + 1]:
                band += 1
            seconds = etas.seconds[row]
            etas.low[row] = seconds + (etas.low[row] - seconds) * scales[fix.route, 0, band]
            etas.high[row] = seconds + (etas.high[row] - seconds) * scales[fix.route, 1, band]
        sample_pending_etas(arrays, pending_etas[fix.vehicle], fix, etas, index, horizons)


class IntervalCalibrator:
    """Rescales ETA intervals by learned `scales`, whose shape is [route, side, band]."""

    def __init__(self) -> None:
        self.state = State(scales=np.ones((1, 2, len(BAND_NAMES)), np.float32), pending_etas=DEFAULT_PENDING_ETAS)
        self.state.declare_changes(stored_as={"scales": "widths", "pending_etas": "promises"})

    def calibrate_intervals(self, tracking: TrackingResult, etas: Etas, horizons: np.ndarray) -> None:
        """Rescale `etas.low` and `etas.high` in place.

        `horizons` (seconds, one per ETA row) selects each row's band, and must not depend on batching.
        """
        scales = self.state.get_rows("scales", len(tracking.network_index.routes))
        pending_etas = self.state.get_rows("pending_etas", len(tracking.vehicle_ids))
        arrays = tracking.network_index.arrays
        _calibrate_intervals(arrays, scales, pending_etas, tracking.fixes, tracking.arrivals, etas, horizons)
