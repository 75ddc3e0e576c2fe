"""Step 1, sampling: bounds the memory and time of inference on an archive.

Input: any number of ping tables. Output: one table of bounded size, independent of batching.
"""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..network.limits import check_route_count
from ..pings import PING_SCHEMA
from .traces import INFERENCE_COLUMNS

WINDOW_MS = 6 * 3600 * 1000
MAX_ROUTE_PINGS = 60_000
MAX_TOTAL_PINGS = 1_000_000
LABEL_QUOTA_RATIO = 0.2  # of a route's quota, reserved for each label so that rare patterns are sampled too
_MAX_PENDING_PINGS = 200_000


class PingSampler:
    """Retains complete time windows of single vehicles, selected by hash so that batching has no effect."""

    def __init__(self, max_route_pings: int = MAX_ROUTE_PINGS, max_total_pings: int = MAX_TOTAL_PINGS) -> None:
        self._max_route_pings, self._max_total_pings = max_route_pings, max_total_pings
        self._pending: list[pa.Table] = []
        self._pending_count = 0
        self._retained: list[pa.Table] = []
        self._windows = pa.schema(dict.fromkeys(("route", "label", "rank", "pings"), pa.int64())).empty_table()

    def add_pings(self, pings: pa.Table) -> None:
        self._pending.append(pings.select(INFERENCE_COLUMNS))
        self._pending_count += len(pings)
        if self._pending_count >= _MAX_PENDING_PINGS:
            self._flush_pending()

    def get_pings(self) -> pa.Table:
        self._flush_pending()
        self._drop_unselected()
        return pa.concat_tables(self._retained).select(INFERENCE_COLUMNS)

    def _flush_pending(self) -> None:
        pings = pa.concat_tables(self._pending or [PING_SCHEMA.empty_table().select(INFERENCE_COLUMNS)])
        self._pending, self._pending_count = [], 0
        route = _hash_columns(pings, "operator", "route")
        label = _mix_bits(route + _hash_columns(pings, "direction", "pattern"))
        rank = _mix_bits(_hash_columns(pings, "vehicle") + pings["time"].cast(pa.int64()).to_numpy() // WINDOW_MS)
        new_windows = pa.table({"route": route, "label": label, "rank": rank, "pings": np.ones(len(pings), np.int64)})
        windows = pa.concat_tables([self._windows, new_windows]).group_by(["route", "label", "rank"])
        self._windows = windows.aggregate([("pings", "sum")]).rename_columns({"pings_sum": "pings"})
        check_route_count(len(self._windows["route"].unique()))
        self._windows = self._windows.filter(self._select_windows())
        pings = pings.append_column("window", pa.array(label ^ rank))
        self._retained.append(_filter_by_window(pings, self._get_window_keys()))
        if sum(map(len, self._retained)) > 1.5 * self._max_total_pings:
            self._drop_unselected()

    def _get_window_keys(self) -> pa.Array:
        return pa.array(self._windows["label"].to_numpy() ^ self._windows["rank"].to_numpy())

    def _drop_unselected(self) -> None:
        keys = self._get_window_keys()
        for index, part in enumerate(self._retained):
            self._retained[index] = _filter_by_window(part, keys)

    def _select_windows(self) -> np.ndarray:
        """Return a mask of the windows within quota. Counts only grow and quotas only shrink, so a drop is final."""
        route, label, rank, pings = (self._windows[name].to_numpy() for name in ("route", "label", "rank", "pings"))
        quota = min(self._max_route_pings, self._max_total_pings / max(len(np.unique(route)), 1))
        is_selected = np.zeros(len(rank), bool)
        for group, limit in ((route, quota), (label, quota * LABEL_QUOTA_RATIO)):
            order = np.lexsort((label, rank, group))
            prior_counts = np.cumsum(pings[order]) - pings[order]
            is_selected[order] |= prior_counts - prior_counts[np.searchsorted(group[order], group[order])] < limit
        return is_selected


def _filter_by_window(pings: pa.Table, windows: pa.Array) -> pa.Table:
    return pings.filter(pc.call_function("is_in", [pings["window"]], pc.SetLookupOptions(windows)))


def _hash_columns(pings: pa.Table, *columns: str) -> np.ndarray:
    result = np.zeros(len(pings), np.int64)
    for column in columns:
        if pings[column].null_count == len(pings):
            result = _mix_bits(result + zlib.crc32(repr(None).encode()))
            continue
        encoded = pings[column].combine_chunks().dictionary_encode("encode")
        hashes = np.array([zlib.crc32(repr(value).encode()) for value in encoded.dictionary.to_pylist()], np.int64)
        result = _mix_bits(result + hashes[encoded.indices.to_numpy()])
    return result


def _mix_bits(values: np.ndarray) -> np.ndarray:
    values = values * 0x2545F4914F6CDD1D
    return (values ^ (values >> 32) & 0xFFFFFFFF) * 0x2545F4914F6CDD1D
