"""The latest ETAs of every bus, in an append-only buffer, so that an update copies only the new rows."""

from typing import NamedTuple

import numpy as np

from ...transit.forecast.records import TripEtas
from ...transit.jit import compile_kernel
from ...transit.records import Float32, Int8, Int32, Int64, Record, Rows

CAPACITY_RATIO = 4  # of a new buffer, to the rows in use


class StopEta(Record):
    """One row of a TripEtas. Times are seconds after the vehicle's fix."""

    trip: Int64
    stop: Int32
    seconds: Float32
    low: Float32
    high: Float32
    departure: Float32
    source: Int8
    trips_ahead: Int8


@compile_kernel
def _append_rows(
    etas: TripEtas, fix_indexes: np.ndarray, buffer: Rows[StopEta], end: int, first_rows: np.ndarray, counts: np.ndarray
) -> int:
    """Write the ETAs of each slot's fix to `buffer` from `end` on, and return the new end. Excess rows are omitted."""
    for slot, index in enumerate(fix_indexes):
        if index < 0:
            continue
        first_rows[slot], counts[slot] = end, etas.offsets[index + 1] - etas.offsets[index]
        for row in range(etas.offsets[index], etas.offsets[index + 1]):
            if end < len(buffer):
                eta = buffer[end]
                eta.trip, eta.stop, eta.trips_ahead = etas.trip[row], etas.stop[row], etas.trips_ahead[row]
                eta.seconds, eta.low, eta.high = etas.seconds[row], etas.low[row], etas.high[row]
                eta.departure, eta.source = etas.departure[row], etas.source[row]
            end += 1
    return end


class EtaStore(NamedTuple):
    """An immutable version of the ETAs. Later versions share `buffer`, and write only beyond `row_count`.

    Threads that derive a version from the same results write equal values to the same rows, so they need no lock.
    """

    buffer: Rows[StopEta] = StopEta.create_rows(0)
    row_count: int = 0
    first_rows: np.ndarray = np.zeros(0, np.int64)  # by vehicle slot
    counts: np.ndarray = np.zeros(0, np.int64)  # by vehicle slot

    def get_row_indexes(self, slots: np.ndarray) -> np.ndarray:
        """Return the indexes in `buffer` of the ETAs of each of `slots` in turn, nearest stop first."""
        counts = self.counts[slots]
        return np.arange(counts.sum()) + (self.first_rows[slots] + counts - counts.cumsum()).repeat(counts)

    def get_rows(self, slots: np.ndarray) -> Rows[StopEta]:
        """Return a copy of the ETAs of each of `slots` in turn."""
        return StopEta.cast_rows(self.buffer.take(self.get_row_indexes(slots)))

    def replace_rows(self, etas: TripEtas, fix_indexes: np.ndarray) -> "EtaStore":
        """Return a version in which each slot has the `etas` of its entry in `fix_indexes`, unless that is -1."""
        slot_count, buffer = len(self.counts), self.buffer
        first_rows, counts = np.zeros(len(fix_indexes), np.int64), np.zeros(len(fix_indexes), np.int64)
        first_rows[:slot_count], counts[:slot_count] = self.first_rows, self.counts
        end = _append_rows(etas, fix_indexes, buffer, self.row_count, first_rows, counts)
        if end > len(buffer):
            kept_counts = np.where(fix_indexes < 0, counts, 0)
            kept_rows = self.get_row_indexes(np.flatnonzero(kept_counts))
            buffer = StopEta.cast_rows(np.empty(CAPACITY_RATIO * counts.sum(), StopEta.dtype))
            self.buffer.take(kept_rows, out=buffer[: len(kept_rows)], mode="clip")
            first_rows = kept_counts.cumsum() - kept_counts
            end = _append_rows(etas, fix_indexes, buffer, len(kept_rows), first_rows, counts)
        first_rows.flags.writeable = counts.flags.writeable = False
        return EtaStore(buffer, end, first_rows, counts)
