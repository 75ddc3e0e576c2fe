"""Sorting of any number of pings by receipt time, in bounded memory."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ..storage.limits import MEBIBYTE, check_simultaneous_pings
from ..storage.spool import TableSpool
from ..transit.arrow import pc
from ..transit.pings import PING_SCHEMA

DEFAULT_MEMORY_BYTES = 512 * MEBIBYTE
BLOCK_ROWS = 4096
MERGE_STEP_ROWS = 1 << 16
# `source` and `row` come last, so they order only pings that are otherwise equal.
TIE_BREAK_COLUMNS = ["time", "feed_eta", *(name for name in PING_SCHEMA.names if name not in ("time", "feed_eta"))]


def get_received_ms(pings: pa.Table) -> np.ndarray:
    """Return the `received` column in milliseconds since the Unix epoch."""
    return pings["received"].cast(pa.int64()).to_numpy()


def concat_pings(tables: list[pa.Table]) -> pa.Table:
    """Concatenate `tables`, filling the columns that some lack with null."""
    return pa.concat_tables(tables, promote_options="default")


def sort_pings(pings: pa.Table) -> pa.Table:
    """Sort by receipt time, then vehicle, then content, so that the result is independent of the input order."""
    if len(pings) < 2:
        return pings
    pings = pings.combine_chunks()
    vehicles = pc.dictionary_encode(pings["vehicle"].chunk(0))
    ranks = pc.rank(vehicles.dictionary).to_numpy().astype(np.int64)
    times_ms = get_received_ms(pings)
    keys = (times_ms - times_ms.min()) * (len(ranks) + 1) + ranks[vehicles.indices.to_numpy()]
    order = np.argsort(keys, kind="stable")
    is_tie = np.diff(keys[order]) == 0
    if is_tie.any():
        tie_indexes = np.flatnonzero(np.r_[is_tie, False] | np.r_[False, is_tie])
        rows = order[tie_indexes]
        columns = ["key", *(name for name in TIE_BREAK_COLUMNS if name in pings.column_names)]
        ties = pings.take(rows).append_column("key", pa.array(keys[rows]))
        order[tie_indexes] = rows[pc.sort_indices(ties, [(name, "ascending") for name in columns]).to_numpy()]
    return pings.take(order)


class PingSorter:
    """An external merge sort. Pings are added in any order, and can then be iterated any number of times."""

    def __init__(self, memory_bytes: int = DEFAULT_MEMORY_BYTES) -> None:
        self._run_bytes = memory_bytes // 4
        self._blocks = TableSpool(memory_bytes - self._run_bytes)
        self._block_start_times: list[int] = []  # in milliseconds
        self._instant_ping_counts: Counter[int] = Counter()  # of the instants at which blocks start
        self._pending_tables: list[pa.Table] = []
        self._pending_bytes = 0
        self._is_merged = False  # if so, the blocks are the sorted output tables

    def add_pings(self, pings: pa.Table) -> None:
        if len(pings):
            self._pending_tables.append(pings)
            self._pending_bytes += pings.nbytes + 4096  # per-table overhead, which dominates for small tables
        if self._pending_bytes >= self._run_bytes:
            self.flush_pending()

    def flush_pending(self) -> None:
        """Sort the pending tables into one run, and spool it in blocks of BLOCK_ROWS."""
        if not self._pending_tables:
            return
        run, self._pending_tables, self._pending_bytes = concat_pings(self._pending_tables), [], 0
        times_ms = get_received_ms(run)
        if (np.diff(times_ms) < 0).any():
            order = np.argsort(times_ms, kind="stable")
            run, times_ms = run.take(order), times_ms[order]
        elif run["received"].num_chunks > len(run) / BLOCK_ROWS:
            run = run.combine_chunks()
        for instant in np.unique(times_ms[::BLOCK_ROWS]).tolist():
            start, end = np.searchsorted(times_ms, [instant, instant + 1]).tolist()
            self._instant_ping_counts[instant] += end - start
            check_simultaneous_pings(np.datetime64(instant, "ms"), self._instant_ping_counts[instant])
        self._blocks.append_blocks(run, BLOCK_ROWS)
        self._block_start_times += times_ms[::BLOCK_ROWS].tolist()

    def __iter__(self) -> Iterator[pa.Table]:
        """Yield sorted tables. Pings with the same receipt time are in the same table."""
        if self._is_merged:
            return iter(self._blocks)
        self.flush_pending()
        return self._merge_runs()

    def spill_to_disk(self) -> None:
        """Merge once into a temporary file. No pings can be added afterwards, and iteration yields the same tables."""
        merged = TableSpool(0)
        try:
            for table in self:
                merged.append_blocks(table, len(table))
        except BaseException:
            merged.close()
            raise
        self._blocks.close()
        self._blocks, self._is_merged = merged, True

    def _merge_runs(self) -> Iterator[pa.Table]:
        block_indexes = np.argsort(self._block_start_times, kind="stable").tolist()
        pending: list[pa.Table] = []
        while block_indexes:
            # Reading at least as many rows as are pending keeps the work linear, however the runs overlap.
            block_count = max(MERGE_STEP_ROWS, sum(map(len, pending))) // BLOCK_ROWS
            step_indexes, block_indexes = block_indexes[:block_count], block_indexes[block_count:]
            merged = sort_pings(concat_pings([*pending, *(self._blocks[index] for index in step_indexes)]))
            ready_count = len(merged)
            if block_indexes:  # only pings that precede every unread block are in their final order
                ready_count = int(np.searchsorted(get_received_ms(merged), self._block_start_times[block_indexes[0]]))
            pending = [merged.slice(ready_count)]
            if ready_count:
                yield merged.slice(0, ready_count)

    def close(self) -> None:
        self._pending_tables = []
        self._blocks.close()
