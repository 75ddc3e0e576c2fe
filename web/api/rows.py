"""Converts columns to the objects of a JSON response."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

JsonObject = dict[str, Any]


def build_rows(**columns: np.ndarray | list[Any]) -> list[JsonObject]:
    """Return one object per row of the equally long `columns`."""
    values = (column.tolist() if isinstance(column, np.ndarray) else column for column in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def round_values(values: ArrayLike, digits: int = 0) -> np.ndarray:
    """Round `values` to `digits`, to shorten the JSON. NaN and infinity are serialized as null."""
    return np.asarray(values, float).round(digits)
