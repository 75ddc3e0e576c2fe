"""Caches a value for each combination of a ping's text columns, so that Python resolves each only once."""

from collections.abc import Callable
from typing import Generic, TypeVar, cast

import numpy as np
import pyarrow as pa

from ..jit import compile_kernel

Value = TypeVar("Value")

# FNV-1a. Among a million names, the probability of any collision is one in thirty million.
_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_TERMINATOR = np.uint64(0xFF)  # never occurs in UTF-8


@compile_kernel
def _update_hashes(hashes: np.ndarray, offsets: np.ndarray, text: np.ndarray) -> None:
    """Mix each string of an Arrow array, given as `offsets` into the bytes `text`, into its entry of `hashes`."""
    for row in range(len(hashes)):
        value = hashes[row]
        for index in range(offsets[row], offsets[row + 1]):
            value = (value ^ text[index]) * _FNV_PRIME
        hashes[row] = (value ^ _TERMINATOR) * _FNV_PRIME


def _hash_rows(columns: list[pa.ChunkedArray], groups: np.ndarray | None) -> np.ndarray:
    hashes = np.full(len(columns[0]), _FNV_BASIS)
    if groups is not None:
        hashes = (hashes ^ groups.astype(np.uint64)) * _FNV_PRIME
    for column in columns:
        if column.null_count == len(column):
            hashes = (hashes ^ _TERMINATOR) * _FNV_PRIME
            continue
        start = 0
        for chunk in (column.fill_null("") if column.null_count else column).chunks:
            if not len(chunk):
                continue
            _, offsets, text = chunk.buffers()
            offsets = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset)
            text = np.frombuffer(text or b"", np.uint8)
            offsets.flags.writeable = text.flags.writeable = False  # writable arrays would compile a second signature
            _update_hashes(hashes[start : start + len(chunk)], offsets, text)
            start += len(chunk)
    return hashes


class NameCache(Generic[Value]):
    """Memoises `resolve`, a function of the values of `columns`. An empty value is passed as None."""

    def __init__(self, columns: tuple[str, ...], resolve: Callable[..., Value]) -> None:
        self._columns, self._resolve = columns, resolve
        self._values: dict[int, Value] = {}

    def resolve_rows(
        self, pings: pa.Table, max_size: int, groups: np.ndarray | None = None
    ) -> tuple[list[Value], np.ndarray]:
        """Return the distinct resolved values in order of appearance, and each ping's index into them.

        The cache is cleared when it exceeds `max_size` entries, because the number of trip ids is unbounded. `groups`
        has an integer for each ping, which `resolve` receives as its last argument.
        """
        if len(self._values) > max_size:
            self._values = {}
        columns = [pings[name] for name in self._columns]
        encoded = pa.array(_hash_rows(columns, groups)).dictionary_encode()
        hashes, indexes = encoded.dictionary.to_numpy().tolist(), encoded.indices.to_numpy()
        resolved = list(map(self._values.get, hashes))
        if missing := [index for index, value in enumerate(resolved) if value is None]:
            example_rows = np.empty(len(hashes), np.int64)
            example_rows[indexes] = np.arange(len(indexes))
            rows = pa.array(example_rows[missing])
            arguments = [[text or None for text in column.take(rows).to_pylist()] for column in columns]
            if groups is not None:
                arguments.append(groups[example_rows[missing]].tolist())
            for index, *values in zip(missing, *arguments, strict=True):
                resolved[index] = self._values[hashes[index]] = self._resolve(*values)
        return cast("list[Value]", resolved), indexes
