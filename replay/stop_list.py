"""Reads a stop list: a table with each stop's position, and optionally its route, direction and order."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..transit.arrow import pc
from ..transit.errors import DataError
from ..transit.inference.stop_table import STOP_LIST_SCHEMA
from ..transit.pings import build_table
from .formats.coordinates import Coordinates, convert_to_wgs84, is_valid_position
from .formats.positions import read_coordinates
from .formats.vocabulary import parse_directions
from .options import ReadOptions
from .tables.annotation_rows import drop_totals, match_cells, move_units_to_headers
from .tables.rows import FieldRows
from .tables.table import read_table, validate_column_counts

HEADER_ALIASES = {
    field: headers.split()
    for field, headers in {
        "route": """route route_short_name route_id rid line line_id route_no line_no
            route_tag route_name line_name 线路 线路编号 线路ID 线路号 线路编码 线路名称""",
        "direction": "direction direction_id dir up_down 上下行 上下行标志 运行方向 线路方向 方向",
        "order": "stop_sequence sequence seq stop_order order list_order station_no 站序 站点序号 序号 顺序",
        "id": """stop_id sid station_id StopPointRef atco_code stop_code stop_tag tag id stop
            站点编号 站点ID 站点编码 站编号 编号""",
        "name": "stop_name stop_title station_name common_name name title address 站点名称 站名 名称",
        "kind": "point_type node_type type kind 类型 站点类型 节点类型",
        "location_type": "location_type",
        "lat": "stop_lat lat latitude stop_latitude northing y 纬度 站点纬度",
        "lon": "stop_lon lon lng long longitude stop_longitude easting x 经度 站点经度",
    }.items()
}
JUNCTION_PATTERN = r"junction|intersection|crossing|waypoint|corner|路口|交叉口|拐点"
COORDINATE_UNIT = r"^\W*(°|º|度|米|deg|dec|grad|dd\b|m\b|met(re|er)|ft\b|feet|wgs|gcj|bd-?09|epsg)"
MAX_STOP_SPREAD_DEGREES = 1.0  # a row that is labelled as totals and is this far from every stop holds sums


def read_stop_list(path: Path, options: ReadOptions, crs: str | None = None) -> pa.Table:
    """Return a STOP_LIST_SCHEMA table in travel order, if the file has an order column, or else in file order."""
    rows = read_table(path, HEADER_ALIASES, replace(options, columns={}), required=("lat", "lon"))
    rows = _drop_annotation_rows(rows, crs)
    if not len(rows):
        raise DataError(f"{path} has no stops")
    validate_column_counts(rows)
    is_stop = ~(rows.read_numbers("location_type") > 0)  # GTFS's stops.txt also lists stations and their entrances
    lat, lon = _read_positions(rows, is_stop, path, crs)
    coordinate_ids = pa.array([f"{north:.5f} {east:.5f}" for north, east in zip(lat, lon, strict=True)], pa.string())
    columns = {
        "route": rows.read_identifiers("route"),
        "direction": parse_directions(rows.read_text("direction")),
        "id": pc.coalesce(rows.read_identifiers("id"), rows.read_text("name"), coordinate_ids),
        "name": rows.read_text("name"),
        "lat": lat,
        "lon": lon,
        "junction": match_cells(rows, "kind", JUNCTION_PATTERN),
    }
    stops, stop_rows = build_table(STOP_LIST_SCHEMA, columns), np.flatnonzero(is_stop)
    order = rows.read_numbers("order")[stop_rows]
    return stops.take(stop_rows[np.argsort(order, kind="stable")] if np.isfinite(order).all() else stop_rows)


def _drop_annotation_rows(rows: FieldRows, crs: str | None) -> FieldRows:
    has_unit = match_cells(rows, "lat", COORDINATE_UNIT) | match_cells(rows, "lon", COORDINATE_UNIT)
    is_unnamed = ~(match_cells(rows, "id", ".") | match_cells(rows, "name", "."))
    has_number = match_cells(rows, "lat", r"\d") | match_cells(rows, "lon", r"\d")
    if (has_unit | is_unnamed & ~has_number)[:1].any():
        rows = move_units_to_headers(rows)
    lat, lon = convert_to_wgs84(*read_coordinates(rows), crs)
    is_invalid = ~is_valid_position(lat, lon)
    if len(rows) > 1:
        distances = np.hypot(lat[:-1] - lat[-1], lon[:-1] - lon[-1])
        is_invalid[-1] |= not (distances <= MAX_STOP_SPREAD_DEGREES).any()
    return drop_totals(rows, is_invalid)


def _read_positions(rows: FieldRows, is_stop: np.ndarray, path: Path, crs: str | None) -> Coordinates:
    """Return positions in WGS-84, or raise DataError for the first row of `is_stop` that has no valid one."""
    north, east = read_coordinates(rows)
    lat, lon = convert_to_wgs84(north, east, crs)
    is_invalid = is_stop & (~is_valid_position(lat, lon) | ((north == 0) & (east == 0)))
    if not is_invalid.any():
        return lat, lon
    row = int(is_invalid.argmax())
    location = f"{path}, line {rows.row_numbers[row]}"
    if not np.isfinite(north[row] + east[row]) or north[row] == east[row] == 0:
        cell = rows.format_cell("lon" if np.isfinite(north[row]) else "lat", row)
        raise DataError(f"{cell}: the stop has no usable position; give it one or remove the line")
    is_swapped = abs(north[row]) <= 180 and abs(east[row]) <= 90
    cause = "latitude and longitude seem to be swapped" if is_swapped else "if they are projected, give --stops-crs"
    raise DataError(f"{location}: {north[row]:g}, {east[row]:g} is not a latitude and longitude; {cause}")
