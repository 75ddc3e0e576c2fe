"""The interface of every table file format: headers, and chunks of selected columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class ColumnChunk:
    """Consecutive rows of the selected columns."""

    columns: list[pa.Array]
    row_numbers: np.ndarray  # line numbers, in a text file
    get_lines: Callable[[np.ndarray], pa.Array] | None = None  # the source text of the given row numbers
    malformed_lines: dict[int, str] = field(default_factory=dict)  # by line number


class TableFile(Protocol):
    format: str
    headers: list[str]
    decimal_mark: str | None

    def iter_chunks(self, column_indexes: Sequence[int]) -> Iterator[ColumnChunk]: ...
