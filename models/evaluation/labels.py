"""Labels each ETA with the arrival that it predicted, buffering only the most recent batches."""

from collections import deque
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ...transit.prediction.arrival_join import ArrivalIndex, compute_visit_keys
from ...transit.prediction.etas import Etas
from ...transit.tracking.tracker import TrackingResult

Payload = TypeVar("Payload")


class PredictedVisits(NamedTuple):
    """Stop visits, each with the fix at which it was predicted."""

    key: np.ndarray
    fix: np.ndarray
    time: np.ndarray
    received: np.ndarray


def get_predicted_visits(tracking: TrackingResult, etas: Etas, fix: np.ndarray, row: np.ndarray) -> PredictedVisits:
    """Return the visits that the rows `row` of `etas` predict. `fix` is the fix index of each row."""
    fixes, nodes = tracking.fixes, tracking.network_index.arrays.stops["node"]
    visit = fixes["visit"][fix] + (row - etas.offsets[fix])
    key = compute_visit_keys(fixes["journey"][fix], visit, nodes[etas.stop[row]])
    return PredictedVisits(key, fix, fixes["time"][fix], fixes["received"][fix])


class EtaLabeller(Generic[Payload]):
    """Buffers predicted visits for `timeout_s`, then labels them with the arrivals known by then."""

    def __init__(self, timeout_s: float = 7200.0) -> None:
        self._timeout_s = timeout_s
        self._pending: deque[tuple[float, PredictedVisits, Payload]] = deque()  # each batch's, after its stream time
        self._arrivals: deque[list[np.ndarray]] = deque()  # each batch's keys, times, methods and `known_at`

    def label_batch(
        self, tracking: TrackingResult, visits: PredictedVisits, payload: Payload
    ) -> list[tuple[Payload, np.ndarray]]:
        """Buffer `visits` and `payload`, and return earlier payloads with their seconds from ping to arrival.

        The seconds are NaN for a visit with no valid arrival.
        """
        arrivals, nodes = tracking.arrivals, tracking.network_index.arrays.stops["node"]
        keys = compute_visit_keys(arrivals["journey"], arrivals["visit"], nodes[arrivals["stop"]])
        # Copied, because a view would keep all of the batch's records in memory.
        self._arrivals.append([keys, *(arrivals[name].copy() for name in ("arrival", "method", "known_at"))])
        self._pending.append((tracking.stream_time, visits, payload))
        cutoff_time = tracking.stream_time - self._timeout_s
        return self._release_batches(cutoff_time) if self._pending[0][0] <= cutoff_time else []

    def _release_batches(self, cutoff_time: float) -> list[tuple[Payload, np.ndarray]]:
        keys, times, methods, known_at = map(np.concatenate, zip(*self._arrivals, strict=True))
        index, labelled = ArrivalIndex(keys, times, methods), []
        times, known_at = np.append(times, np.nan), np.append(known_at, np.nan)  # for row -1
        while self._pending and self._pending[0][0] <= cutoff_time:
            self._arrivals.popleft()
            _, visits, payload = self._pending.popleft()
            rows = index.find_arrivals(visits.key, visits.time, visits.received)
            seconds = np.where(known_at[rows] <= visits.received + self._timeout_s, times[rows] - visits.time, np.nan)
            labelled.append((payload, seconds.astype(np.float32)))
        return labelled
