"""Stateless baselines: the feed's ETA, the timetable, and each route's mean."""

import numpy as np

from ...transit.prediction.etas import SOURCE_BASELINE, Etas, set_next_stop_etas
from ...transit.state import CompositeState
from ...transit.tracking.tracker import TrackingResult
from ..evaluation.scheduled import compute_delays, compute_scheduled_seconds


def _set_finite_etas(etas: Etas, seconds: np.ndarray) -> None:
    fixes = np.flatnonzero(np.isfinite(seconds) & (np.diff(etas.offsets) > 0))
    set_next_stop_etas(etas, fixes, seconds[fixes], SOURCE_BASELINE)


class FeedEtaBaseline:
    """Uses the feed's ETA for the next stop, and link times for later stops."""

    state = CompositeState()

    def predict_etas(self, tracking: TrackingResult, etas: Etas) -> None:
        _set_finite_etas(etas, tracking.fixes["feed_eta"] - tracking.fixes["time"])


class RouteMeanBaseline:
    """Predicts the route's mean time to the next stop in training, regardless of the bus's position."""

    state = CompositeState()

    def __init__(self, mean_s: np.ndarray) -> None:
        self._mean_s = np.append(mean_s, np.nan)

    def predict_etas(self, tracking: TrackingResult, etas: Etas) -> None:
        _set_finite_etas(etas, self._mean_s[tracking.fixes["route"]])


class TimetableBaseline:
    """Adds the bus's current delay to the scheduled times."""

    state = CompositeState()

    def predict_etas(self, tracking: TrackingResult, etas: Etas) -> None:
        seconds = compute_scheduled_seconds(tracking, etas) + compute_delays(tracking)[etas.get_fix_indexes()]
        is_scheduled = np.isfinite(seconds)
        etas.seconds[is_scheduled], etas.source[is_scheduled] = seconds[is_scheduled], SOURCE_BASELINE
