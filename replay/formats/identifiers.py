"""Reads the text columns of a ping: its route, vehicle, direction, trip and next stop."""

import re
from datetime import date

import pyarrow as pa

from ...transit.arrow import pc
from ..tables.cells import map_values, mask_values
from ..tables.rows import FieldRows
from . import vocabulary
from .fields import ColumnProfile

MAX_CACHED_ROUTE_NAMES = 100_000
START_TIME = re.compile(r"([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9])(?:\.0+)?)?")


def read_identifier_columns(rows: FieldRows, profile: ColumnProfile) -> dict[str, pa.Array]:
    """Return the text columns that `rows` has or implies, by ping column name."""
    columns = {name: rows.read_identifiers(name) for name in ("route", "vehicle")}
    columns |= {name: rows.read_identifiers(name) for name in ("operator", "pattern", "trip") if name in rows}
    if "route_id" in rows:
        names, ids = columns["route"], rows.read_identifiers("route_id")
        if not profile.is_literal:
            names = _fill_route_names(rows, names, ids, columns.get("operator"))
        columns["route"], columns["route_id"] = pc.coalesce(names, ids), mask_values(ids, names.is_valid())
    if (routes := rows.context.options.trip_routes) and "trip" in columns and columns["route"].null_count:
        columns["route"] = pc.coalesce(columns["route"], map_values(columns["trip"], routes.get, pa.string()))
    elif "route" not in rows and profile.route_regex and "trip" in columns:
        columns["route"] = pc.struct_field(pc.extract_regex(columns["trip"], profile.route_regex), 0)
    if "pattern" not in rows and "origin" in rows and "destination" in rows:
        columns["pattern"] = pc.binary_join_element_wise(rows.read_text("origin"), rows.read_text("destination"), " > ")
    for name, normalize in (("start_date", _normalize_start_date), ("start_time", _normalize_start_time)):
        if name in rows:
            columns[name] = rows.map_identifiers(name, normalize)
    if "direction" in rows:
        columns["direction"] = rows.map_identifiers("direction", vocabulary.normalize_direction)
    if "next_stop" in rows:
        stops = columns["next_stop"] = rows.read_identifiers("next_stop")
        if profile.null_stop_id:
            columns["next_stop"] = mask_values(stops, pc.not_equal(stops, profile.null_stop_id))
    if "next_stop_name" in rows:
        stop_names = columns["next_stop_name"] = rows.read_text("next_stop_name")
        columns["next_stop"] = pc.coalesce(columns.get("next_stop", stop_names), stop_names)
    return columns


def format_trip_ids(trips: pa.Array) -> pa.Array:
    """Return the vehicle ids that stand for buses known only by `trips`."""
    return pc.binary_join_element_wise("trip:", trips, "")


def _normalize_start_date(text: str) -> str | None:
    """Return a date as YYYYMMDD. Any other text is ignored: SIRI's DataFrameRef need not be a date."""
    try:
        return date.fromisoformat(text[:10]).isoformat().replace("-", "")
    except ValueError:
        return None


def _normalize_start_time(text: str) -> str | None:
    """Return a GTFS time as HH:MM:SS. Any other text is ignored, since the ping is usable without it."""
    match = START_TIME.fullmatch(text)
    return match and f"{match[1]:0>2}:{match[2]}:{match[3] or '00'}"


def _fill_route_names(rows: FieldRows, names: pa.Array, ids: pa.Array, operators: pa.Array | None) -> pa.Array:
    """Fill each null in `names` with the current or last known name of that row's route id."""
    name_cache = rows.context.feed_state.route_names
    route_keys = ids if operators is None else pc.coalesce(pc.binary_join_element_wise(operators, ids, "\n"), ids)
    has_name = pc.and_(names.is_valid(), ids.is_valid())
    valid_names, valid_keys = names.filter(has_name), route_keys.filter(has_name)
    if len(name_cache) > MAX_CACHED_ROUTE_NAMES:
        name_cache.clear()
    distinct_keys = pc.unique(valid_keys)
    first_names = valid_names.take(pc.index_in(distinct_keys, valid_keys))
    name_cache |= zip(distinct_keys.to_pylist(), first_names.to_pylist(), strict=True)
    if not names.null_count:
        return names
    chunk_names = valid_names.take(pc.index_in(ids, ids.filter(has_name)))
    return pc.coalesce(names, chunk_names, map_values(route_keys, name_cache.get, pa.string()))
