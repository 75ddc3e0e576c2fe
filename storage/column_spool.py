"""A temporary file for training examples, so that only one model's examples are in memory at a time."""

import tempfile
import weakref
from collections.abc import Sequence

import numpy as np

from .directories import attach_path_to_errors, close_temporary_file


class ColumnSpool:
    """Columns that are appended to disk in chunks and read back once. Each keeps the dtype of its first chunk."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="unbunch-")  # noqa: SIM115
        self._close = weakref.finalize(self, close_temporary_file, self._file)
        self._row_dtypes: list[np.dtype] = []
        self._lengths: list[list[int]] = []

    def append_chunk(self, chunk: Sequence[np.ndarray]) -> None:
        self._row_dtypes = self._row_dtypes or [np.dtype((column.dtype, column.shape[1:])) for column in chunk]
        self._lengths.append([len(column) for column in chunk])
        with attach_path_to_errors(tempfile.gettempdir()):
            for column, dtype in zip(chunk, self._row_dtypes, strict=True):
                self._file.write(np.ascontiguousarray(column, dtype.base).data)
            self._file.flush()

    def read_columns(self) -> list[np.ndarray]:
        """Return the complete columns and close the spool."""
        ends = np.cumsum(self._lengths, axis=0)
        columns = [np.empty(row_count, dtype) for row_count, dtype in zip(ends[-1], self._row_dtypes, strict=True)]
        self._file.seek(0)
        for starts, stops in zip(ends - self._lengths, ends, strict=True):
            for column, start, stop in zip(columns, starts, stops, strict=True):
                self._file.readinto(column[start:stop].data)
        self._close()
        return columns
