"""Read the tables of one GTFS feed from its zip file or directory."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from math import isfinite
from pathlib import Path, PurePosixPath

import pyarrow as pa

from ...transit.arrow import pc
from ...transit.errors import DataError
from ..feeds.rows import TypedRows
from ..options import ReadOptions
from ..sources import Source, list_files, open_sources
from ..tables.cells import map_distinct
from ..tables.table import TableReader
from .defects import DefectLog

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# Each table's required columns, then its optional ones.
COLUMNS = {
    "agency": ("agency_timezone", "agency_id agency_name agency_url"),
    "routes": ("route_id", "route_short_name agency_id"),
    "trips": ("trip_id route_id service_id", "direction_id shape_id block_id trip_headsign"),
    "stops": ("stop_id stop_lat stop_lon", "stop_name"),
    "stop_times": ("trip_id stop_sequence stop_id", "arrival_time departure_time timepoint pickup_type drop_off_type"),
    "shapes": ("shape_id shape_pt_sequence shape_pt_lat shape_pt_lon", ""),
    "frequencies": ("trip_id start_time end_time headway_secs", "exact_times"),
    "calendar": (f"service_id start_date end_date {' '.join(WEEKDAYS)}", ""),
    "calendar_dates": ("service_id date exception_type", ""),
}
REQUIRED_TABLES = ("agency", "routes", "trips", "stops", "stop_times")
TEXT_COLUMNS = {"stop_name", "route_short_name", "trip_headsign"}
ENUM_COLUMNS = {"timepoint", "pickup_type", "drop_off_type", "exact_times", "exception_type", "direction_id", *WEEKDAYS}
NUMERIC_COLUMNS = {"stop_lat", "stop_lon", "stop_sequence", "headway_secs"} | set(COLUMNS["shapes"][0].split()[1:])


class GtfsFeed:
    """One feed's small tables. Stop times and shapes are read later, for the routes that are needed."""

    def __init__(self, path: Path) -> None:
        self.path, self.defects = path, DefectLog(path)
        self.tables = read_tables(path, COLUMNS.keys() - {"stop_times", "shapes"}, defects=self.defects)

    @cached_property
    def route_trips(self) -> dict[str, set[str]]:
        """The trip ids of each route_id that has any."""
        trips = defaultdict(set)
        for route_id, trip_id in iterate_rows(self.tables["trips"], "route_id", "trip_id"):
            if route_id and trip_id:
                trips[route_id].add(trip_id)
        return dict(trips)

    def has_same_area(self, other: "GtfsFeed") -> bool:
        """Return whether over half of the smaller feed's stop cells are in the other, as in two versions."""
        cell_counts = len(self._stop_cells), len(other._stop_cells)
        return len(self._stop_cells & other._stop_cells) > min(cell_counts) / 2

    @cached_property
    def _stop_cells(self) -> set[tuple[float, float]]:
        """The grid cells, about 1 km wide, that contain a stop."""
        positions = iterate_rows(self.tables["stops"], "stop_lat", "stop_lon")
        return {(round(lat, 2), round(lon, 2)) for lat, lon in positions if isfinite(lat + lon)}


def iterate_rows(table: pa.Table, *columns: str) -> Iterator[tuple]:
    return zip(*(table[column].to_pylist() for column in columns), strict=True)


def read_tables(
    path: Path, names: set[str], filters: dict[str, pa.Array] | None = None, defects: DefectLog | None = None
) -> dict[str, pa.Table]:
    """Return the tables `names`, each with its COLUMNS and `line`. A missing optional table is empty.

    `filters` gives the values to keep by column, so that a national feed is never fully in memory.
    """
    tables: dict[str, pa.Table] = {}
    for source in (source for file in list_files([path]) for source in open_sources(file)):
        if source.truncation_error:
            raise DataError(f"{source.name} is damaged: {source.truncation_error}")
        name = PurePosixPath(source.name).stem.lower()
        if name in names and source.read_head(1024).strip(b"\xef\xbb\xbf \r\n"):
            if name in tables:
                raise DataError(f"{path} contains more than one {name}.txt: pass each feed as a separate --gtfs")
            chunks = _read_chunks(source, name, filters or {}, defects or DefectLog(path))
            tables[name] = pa.concat_tables([_create_empty_table(name), *chunks]).combine_chunks()
    if missing := [name for name in REQUIRED_TABLES if name in names and name not in tables]:
        raise DataError(f"{path} is not a GTFS feed: it has no {missing[0]}.txt")
    return tables | {name: _create_empty_table(name) for name in names - tables.keys()}


def _create_empty_table(name: str) -> pa.Table:
    types = {c: pa.float64() if c in NUMERIC_COLUMNS else pa.string() for c in " ".join(COLUMNS[name]).split()}
    return pa.schema(types | {"line": pa.int64()}).empty_table()


def _read_chunks(source: Source, name: str, filters: dict[str, pa.Array], defects: DefectLog) -> Iterator[pa.Table]:
    schema = _create_empty_table(name).schema
    columns = schema.names[:-1]
    table = TableReader(source, {column: [column] for column in columns}, ReadOptions(), row_type=TypedRows)
    table.require_fields(*COLUMNS[name][0].split())
    for rows in table.iter_rows():
        defects.add_defect(name, sorted(rows.malformed_lines), "the row does not have its header's columns")
        readers = dict.fromkeys(NUMERIC_COLUMNS, rows.read_numbers) | dict.fromkeys(TEXT_COLUMNS, rows.read_text)
        values = [readers.get(column, rows.read_identifiers)(column) for column in columns]
        chunk = pa.table([*values, rows.row_numbers], schema=schema)
        for column in filters.keys() & columns:
            chunk = chunk.filter(pc.is_in(chunk[column], filters[column]))
        for column in sorted(ENUM_COLUMNS.intersection(columns)):
            chunk = chunk.set_column(columns.index(column), column, _parse_enumeration(chunk, name, column, defects))
        yield chunk


def _parse_enumeration(table: pa.Table, table_name: str, column: str, defects: DefectLog) -> pa.Array:
    """Return `column` as single digits. A program that held it as floats, for its empty cells, writes 1 as 1.0."""
    cells = map_distinct(
        table[column].combine_chunks(), lambda text: pc.replace_substring_regex(text, r"^0*(\d)([.,]0*)?$", r"\1")
    )
    is_invalid = map_distinct(cells, lambda text: pc.invert(pc.match_substring_regex(text, r"^\d$")))
    if is_invalid.true_count and column != "direction_id":  # any text can name a direction
        invalid = table.filter(is_invalid)
        problem = f"{column} is {invalid[column][0].as_py()!r}, where a digit is expected"
        defects.add_defect(table_name, invalid["line"].to_numpy(), problem, "it is read as empty")
    return cells
