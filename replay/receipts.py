"""Correction of receipt times that contradict the fleet's fix times."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa

from ..transit.arrow import pc
from ..transit.fleet_time import MAX_DELAY_S, MIN_FLEET_RATIO
from ..transit.settings import TrackingSettings
from ..transit.timestamps import to_seconds
from ..transit.tracking.validation import MAX_CLOCK_SKEW_S
from .ordering import PingSorter, concat_pings, get_received_ms
from .tables.cells import encode_values

STALE_S = TrackingSettings.stale_s
MINUTE_MS, HOUR_MS = 60_000, 3_600_000


class ReceiptCorrector:
    """Buffers the pings that would be rejected as stale or future, and evaluates them across the fleet.

    If many vehicles keep reporting new fixes with the same delay, `received` comes from a wrong clock, and is replaced
    with `time`. A parked bus, a frozen feed and a single bus with a wrong clock are left to be rejected. The result
    does not depend on the order of the rows.
    """

    def __init__(self, memory_bytes: int) -> None:
        self.corrected_count = 0
        self._suspects = PingSorter(memory_bytes)
        self._on_time_counts: Counter[int] = Counter()  # by minute of receipt

    def buffer_suspects(self, pings: pa.Table) -> pa.Table:
        """Return the pings that arrived on time. `release_suspects` yields the others."""
        delay_s = _compute_delays(pings)
        if not delay_s.any():
            return pings
        is_suspect = (delay_s > STALE_S) | (delay_s < -MAX_CLOCK_SKEW_S)
        minutes, counts = np.unique(get_received_ms(pings)[~is_suspect] // MINUTE_MS, return_counts=True)
        self._on_time_counts.update(dict(zip(minutes.tolist(), counts.tolist(), strict=True)))
        if not is_suspect.any():
            return pings
        self._suspects.add_pings(pings.filter(is_suspect))
        return pings.filter(~is_suspect)

    def release_suspects(self) -> Iterator[pa.Table]:
        """Yield the buffered pings an hour at a time, with wrong receipt times corrected."""
        for _, hour_parts in groupby(self._split_by_hour(), key=itemgetter(0)):
            pings = concat_pings([part for _, part in hour_parts])
            delay_s = _compute_delays(pings)
            # Backdating a fix that really was delivered late would use it before it was known.
            is_wrong = self._find_wrong_receipts(pings) & ((delay_s < 0) | (delay_s > MAX_DELAY_S))
            self.corrected_count += int(is_wrong.sum())
            corrected = pc.if_else(is_wrong, pings["time"], pings["received"])
            yield pings.set_column(pings.column_names.index("received"), "received", corrected)
        self.close()

    def close(self) -> None:
        self._suspects.close()

    def _split_by_hour(self) -> Iterator[tuple[int, pa.Table]]:
        for table in self._suspects:
            hours, starts, counts = np.unique(get_received_ms(table) // HOUR_MS, return_index=True, return_counts=True)
            yield from zip(hours, map(table.slice, starts, counts), strict=True)

    def _find_wrong_receipts(self, pings: pa.Table) -> np.ndarray:
        """Return a mask of the new fixes whose cohort (equal minute and delay) is a large part of the fleet."""
        vehicle = encode_values(pings["vehicle"])
        minutes, minute = np.unique(get_received_ms(pings) // MINUTE_MS, return_inverse=True)
        delay = np.rint(_compute_delays(pings) / STALE_S)
        fix, cohort = _compute_group_indexes(vehicle, to_seconds(pings["time"])), _compute_group_indexes(minute, delay)
        is_advancing = _count_distinct(fix, _compute_group_indexes(vehicle, delay)) > 1
        # A single response with a wrong timestamp shows no advance, but unlike a frozen feed it does not repeat.
        is_dominant = 2 * np.bincount(cohort)[cohort] > np.bincount(minute)[minute]
        is_new = is_advancing | (is_dominant & (np.bincount(fix)[fix] == 1))
        on_time_count = np.array([self._on_time_counts[key] for key in minutes.tolist()])[minute]
        is_fleet_wide = np.bincount(cohort, is_new)[cohort] >= MIN_FLEET_RATIO * on_time_count
        return is_new & is_fleet_wide & ((_count_distinct(vehicle, cohort) > 1) | (on_time_count == 0))


def _compute_delays(pings: pa.Table) -> np.ndarray:
    return (get_received_ms(pings) - pings["time"].cast(pa.int64()).to_numpy()) / 1000


def _compute_group_indexes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return an index for each row that is equal where both columns are. `first` holds indexes."""
    values, indexes = np.unique(second, return_inverse=True)
    return np.unique(first.astype(np.int64) * len(values) + indexes, return_inverse=True)[1]


def _count_distinct(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each row, the number of distinct `values` in its group."""
    first_rows = np.unique(_compute_group_indexes(groups, values), return_index=True)[1]
    return np.bincount(groups[first_rows])[groups]
