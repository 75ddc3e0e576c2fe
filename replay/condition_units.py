"""Unit conversion for the numeric columns of weather and traffic reports."""

import re
import unicodedata
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..transit.arrow import pc
from ..transit.errors import DataError
from .formats.speeds import METRES_PER_SECOND, parse_speed_unit
from .tables.rows import FieldRows

METRES_PER_UNIT = {r"km|公里|千米": 1000.0, r"\bmi(les?)?\b": 1609.344, r"\bm\b|met(re|er)s|米": 1.0}
TRAILING_UNIT = r"^(?P<number>.*\d)\s*(?P<unit>[°%℃℉]?[\pL/%℃℉]*)$"
MAX_VISIBILITY_KM = 100.0  # a larger visibility with no unit is in metres


def read_measurements(rows: FieldRows, name: str) -> np.ndarray:
    """Return the column `name` in the unit of the conditions table, with NaN for empty cells.

    The source unit comes from the cells or, failing that, from the header.
    """
    if name not in rows:
        return rows.read_numbers(name)
    header = rows.context.headers[name]
    rows, cell_unit = _strip_units(rows, name)
    values = rows.read_numbers(name)
    if (is_unreadable := rows.find_unreadable_cells(name, values)).any():
        raise DataError(f"{rows.format_cell(name, is_unreadable.argmax())} is not a number")
    unit = unicodedata.normalize("NFKC", cell_unit or header).lower().replace("_", " ")
    if name == "temperature":
        return (values - 32) / 1.8 if re.search(r"\bf\b|fahrenheit", unit) else values
    if name in ("wind_speed", "traffic_speed"):
        return values * METRES_PER_SECOND[parse_speed_unit(unit) or _get_default_speed_unit(rows, name)]
    if name in ("visibility", "congested_length"):
        metres = next((size for pattern, size in METRES_PER_UNIT.items() if re.search(pattern, unit)), None)
        if name == "visibility":
            return values * (metres or (1 if np.any(values > MAX_VISIBILITY_KM) else 1000)) / 1000
        return values * (metres or (1000 if re.search("里程|mileage", unit) else 1))
    return values


def _strip_units(rows: FieldRows, name: str) -> tuple[FieldRows, str]:
    """Return `rows` with cells such as `12℃` and `45 %` reduced to numbers, and the unit that they had."""
    if pa.types.is_integer(rows.cells[name].type) or pa.types.is_floating(rows.cells[name].type):
        return rows, ""
    text = rows.read_text(name)
    text = pc.if_else(pc.match_substring_regex(text, r"^[-—–/]+$"), None, text)
    parts = pc.extract_regex(text, TRAILING_UNIT)
    units = sorted(filter(None, pc.unique(pc.struct_field(parts, "unit")).to_pylist()))
    if len(units) > 1:
        raise DataError(f"{rows.context.format_location(name)} mixes the units {units[0]} and {units[1]}")
    numbers = pc.coalesce(pc.struct_field(parts, "number"), text)
    return replace(rows, cells={**rows.cells, name: numbers}), "".join(units)


def _get_default_speed_unit(rows: FieldRows, name: str) -> str:
    header = rows.context.headers[name]
    if name == "wind_speed" or re.fullmatch(r"\W*traffic.?speed\W*", header, re.IGNORECASE):
        return "m/s"
    if re.search("速", header):
        return "km/h"
    location = rows.context.format_location(name)
    raise DataError(f"{location} has no unit: write it in the header, as in '{header} (km/h)'")
