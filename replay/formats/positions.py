"""Reads positions as WGS-84, and diagnoses swapped or projected coordinates."""

import re

import numpy as np

from ...transit.arrow import pc
from ...transit.errors import DataError
from ...transit.network.model import METRES_PER_DEGREE
from ...transit.timestamps import to_local_seconds
from ..tables.cells import parse_numbers, parse_text
from ..tables.rows import FieldRows
from .coordinates import Coordinates, convert_to_wgs84, is_valid_position

COORDINATE_PAIR = r"(?P<first>-?\d+\.?\d*)[,; ]+(?P<second>-?\d+\.?\d*)"
MIN_CHECKED_ROWS = 3  # one bad position is no evidence about the file
MAX_SPEED_MPS = 40.0
POSITION_TOLERANCE_M = 300.0  # covers a GPS outlier, and a bus that is also listed at its previous position


class PositionReader:
    """Validates a file's coordinate system on its first rows. A later bad position rejects only its row."""

    def __init__(self, check_first_rows: bool) -> None:
        self.notice: str | None = None
        self._is_checked = not check_first_rows

    def __call__(self, rows: FieldRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return latitude and longitude, with NaN where absent or invalid, and a mask of the invalid rows."""
        lat, lon = read_coordinates(rows)
        is_present = np.isfinite(lat) & np.isfinite(lon) & ((lat != 0) | (lon != 0))  # 0, 0 means no GPS position
        north, east = convert_to_wgs84(lat, lon, rows.context.options.crs)
        is_valid = is_present & is_valid_position(north, east)
        if not self._is_checked and is_present.sum() >= MIN_CHECKED_ROWS:
            if is_valid.sum() < is_present.sum() / 2:
                index = int((is_present & ~is_valid).argmax())
                raise _build_range_error(rows, rows.row_numbers[index], lat[index], lon[index])
            self._is_checked = True
            self.notice = _detect_swap_by_timezone(rows, np.median(north[is_valid]), np.median(east[is_valid]))
        if is_valid.all():
            return north, east, ~is_valid
        is_unreadable = rows.find_unreadable_cells("lat", lat) | rows.find_unreadable_cells("lon", lon)
        is_invalid = is_unreadable | (is_present & ~is_valid)
        return np.where(is_valid, north, np.nan), np.where(is_valid, east, np.nan), is_invalid


def is_impossible_move(
    elapsed_s: np.ndarray, lat: np.ndarray, lon: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Return for which pairs of rows, `first` and `second`, no bus could be at both positions within `elapsed_s`."""
    east = (lon[second] - lon[first]) * np.cos(np.radians(lat[first]))
    distance_m = METRES_PER_DEGREE * np.hypot(lat[second] - lat[first], east)
    return distance_m > POSITION_TOLERANCE_M + MAX_SPEED_MPS * np.abs(elapsed_s)


def read_coordinates(rows: FieldRows) -> Coordinates:
    """Return the two coordinates as written, from separate columns or from one column of pairs."""
    pair_field = next((name for name in ("lonlat", "latlon") if name in rows), None)
    if "lat" in rows or pair_field is None:
        return rows.read_numbers("lat", allow_thousands=False), rows.read_numbers("lon", allow_thousands=False)
    pair = pc.extract_regex(rows.read_text(pair_field), COORDINATE_PAIR)
    first, second = (parse_numbers(pc.struct_field(pair, part)) for part in ("first", "second"))
    return (second, first) if pair_field == "lonlat" else (first, second)


def _format_swap_hint(rows: FieldRows) -> str:
    headers = rows.context.headers
    if "lat" not in headers:
        return "use --column lonlat= for longitude first, and --column latlon= for latitude first"
    return f"if they are, pass --column 'lat={headers['lon']}' --column 'lon={headers['lat']}'"


def _build_range_error(rows: FieldRows, row: int, lat: float, lon: float) -> DataError:
    description = f"{rows.context.source_name}, row {row}: latitude {lat:.10g} and longitude {lon:.10g}"
    if abs(lon) <= 90 and abs(lat) <= 180:
        return DataError(f"{description} look swapped; {_format_swap_hint(rows)}")
    return DataError(f"{description} are not degrees; name their system with --crs EPSG:CODE or --crs microdegrees")


def _detect_swap_by_timezone(rows: FieldRows, lat: float, lon: float) -> str | None:
    """Return a notice if `lat`, but not `lon`, fits the file's UTC offset as a longitude.

    Civil time is within about two hours of solar time, so the offset gives an approximate longitude.
    """
    if "lat" in rows.context.options.columns or abs(lon) > 90:
        return None
    first_times = parse_text(rows.cells["time"].drop_null().slice(0, 1)).to_pylist()
    offset = re.search(r":\d\d(?:\.\d+)?([-+]\d\d):?\d\d$", "".join(filter(None, first_times)))
    zone = rows.context.timezone
    hours = int(offset[1]) if offset else 0
    if not hours and zone and zone != "UTC":
        hours = (to_local_seconds(np.array([1.7e9]), zone)[0] - 1.7e9) / 3600
    elif not hours:
        return None
    if abs(lon - 15 * hours) > 37 and abs(lat - 15 * hours) < 25:
        description = f"latitude {lat:.0f} and longitude {lon:.0f} are far from where clocks read UTC{hours:+g}"
        return f"{description}, and look swapped; {_format_swap_hint(rows)}"
    return None
