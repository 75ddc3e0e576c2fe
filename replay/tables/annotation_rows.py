"""Detection and removal of annotation rows: a units row under the header, and totals rows."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from .cells import convert_mask
from .rows import FieldRows

# A cell that begins with the label, in a line of delimited text or in JSON.
TOTALS_LABEL = re.compile(
    r"""(^|[,;\t|"])\s*
    (((grand|sub)\W?)?totals?\b|(sum|summe|gesamt|count|average|avg|mean|median|min(imum)?|max(imum)?)\b
    |合计|总计|小计|共计|平均|最大|最小)""",
    re.IGNORECASE | re.VERBOSE,
)


def match_cells(rows: FieldRows, field: str, pattern: str) -> np.ndarray:
    """Return a mask of the rows whose `field` contains the regular expression `pattern`, ignoring case."""
    return convert_mask(pc.match_substring_regex(rows.read_text(field), pattern, ignore_case=True))


def find_annotation_rows(rows: FieldRows, is_suspect: np.ndarray) -> np.ndarray:
    """Return which of `is_suspect` are text lines whose time cell is empty or a label such as "Total"."""
    if not is_suspect.any() or not rows.get_lines:
        return np.zeros(len(rows), bool)
    return is_suspect & ~match_cells(rows, "time", r"\d")


def move_units_to_headers(rows: FieldRows) -> FieldRows:
    """Return `rows` without the first, whose cells are appended to the headers, as in `temp (°F)`."""
    headers = dict(rows.context.headers)
    for field in rows.cells:
        if unit := rows.read_text(field)[0].as_py():
            headers[field] += f" ({unit})"
    return replace(_filter_rows(rows, np.arange(len(rows)) > 0), context=replace(rows.context, headers=headers))


def drop_totals(rows: FieldRows, is_invalid: np.ndarray) -> FieldRows:
    """Return `rows` without those that are labelled as totals and are either `is_invalid` or malformed.

    A valid row is always kept, since a stop can be named Total.
    """
    indexes, is_kept = np.flatnonzero(is_invalid), np.ones(len(rows), bool)
    if len(indexes):
        is_kept[indexes] = [not TOTALS_LABEL.search(line or "") for line in rows.format_records(indexes).to_pylist()]
    malformed_lines = {row: line for row, line in rows.malformed_lines.items() if not TOTALS_LABEL.search(line or "")}
    return replace(_filter_rows(rows, is_kept), malformed_lines=malformed_lines)


def _filter_rows(rows: FieldRows, mask: np.ndarray) -> FieldRows:
    cells = {field: column.filter(pa.array(mask)) for field, column in rows.cells.items()}
    return replace(rows, cells=cells, row_numbers=rows.row_numbers[mask])
