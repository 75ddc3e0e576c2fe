"""Detection of precision that a spreadsheet discarded when it saved a table: digits of ids, and seconds."""

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ...transit.errors import DataError
from .rows import FieldRows

ROUNDED_ID = r"^\d[.,]\d+E\+\d+$"  # 1.38001E+11
SAMPLE_ROWS = 100


def validate_id_precision(rows: FieldRows, name: str, ids: pa.Array) -> None:
    """Raise DataError if any of the first `ids`, read from the field `name`, is in scientific notation."""
    if (index := pc.index(pc.match_substring_regex(ids.slice(0, SAMPLE_ROWS), ROUNDED_ID), True).as_py()) >= 0:
        cell = rows.format_cell(name, index)
        raise DataError(f"{cell}: a spreadsheet has rounded the ids, so they are not unique; export the column as text")


def has_truncated_seconds(vehicle: pa.Array, time: np.ndarray, lat: np.ndarray) -> bool:
    """Return whether every time is a multiple of 60 s, and vehicles often have two positions in one minute."""
    if (time[:SAMPLE_ROWS] % 60 > 0).any() or (time % 60 > 0).any():  # the first test is only a shortcut
        return False
    fixes = pa.table({"vehicle": vehicle, "time": time, "lat": lat})
    minute_count = len(fixes.group_by(["vehicle", "time"]).aggregate([]))
    return len(fixes.group_by(fixes.column_names).aggregate([])) > 1.1 * minute_count
