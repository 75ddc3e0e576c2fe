"""Reads weather and traffic reports from files or messages, and merges them into batches by stream time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..transit.arrow import pc
from ..transit.conditions import CONDITION_SCHEMA, LIFETIME_S, SCOPE_COLUMNS, TRAFFIC_COLUMNS, WEATHER_COLUMNS
from ..transit.errors import ConfigError, DataError
from ..transit.pings import Batch, build_table
from ..transit.timestamps import to_seconds, to_timestamps
from .condition_units import read_measurements
from .formats.vocabulary import parse_directions
from .options import ReadOptions
from .sources import Source, list_files, open_sources
from .tables.annotation_rows import drop_totals, match_cells, move_units_to_headers
from .tables.json_lines import build_json_lines, parse_json
from .tables.rows import FieldRows
from .tables.table import read_table, validate_column_counts

HEADER_ALIASES = {
    "time": """time report_time timestamp datetime date_time observed_at observation_time update_time
        时间 发布时间 观测时间 采集时间 更新时间 记录时间 日期时间""",
    "date": "date day 日期",
    "route": "route route_id route_short_name line line_id 线路 线路编号 线路ID 线路号",
    "direction": "direction direction_id up_down 上下行 运行方向 方向",
    "stop_id": "stop_id from_stop_id from_stop stop 站点编号 起点站编号 起始站编号 站点ID",
    "weather": "weather weather_condition condition conditions 天气 天气状况 天气现象",
    "temperature": "temperature temp air_temperature 温度 气温",
    "humidity": "humidity relative_humidity 湿度 相对湿度",
    "wind_speed": "wind_speed wind 风速",
    "wind_direction": "wind_direction wind_dir 风向",
    "visibility": "visibility vis 能见度",
    "traffic_status": """traffic_status congestion_status road_status status 拥堵状态
        路况 路况状态 拥堵状况 道路状态""",
    "traffic_speed": """traffic_speed average_traffic_speed average_speed avg_speed mean_speed speed
        平均速度 平均车速 平均通行速度 通行速度 速度""",
    "congestion_index": "congestion_index traffic_index 拥堵指数 交通指数",
    "congested_length": """congested_length congestion_length congestion_mileage congestion_distance
        拥堵里程 拥堵长度 拥堵距离""",
}
CATEGORY_COLUMNS = {column.name for column in CONDITION_SCHEMA if column.type == pa.string()}
MAX_MESSAGE_BYTES = 1 << 20
LEADING_NUMBER = r"^\W*\d"
DATE_OR_TIME = r"^\W*\d|\d[:/.-]\d|\d,? \d"  # does not match "UTC+8" or "ISO 8601"


def read_conditions(weather: Sequence[Path] | None, traffic: Sequence[Path] | None, options: ReadOptions) -> pa.Table:
    """Return the reports in the `weather` and `traffic` files or directories, sorted by time.

    Local times use the same zone as the pings.
    """
    return _concat_by_time(
        _read_reports(source, columns, options)
        for paths, columns in ((weather, WEATHER_COLUMNS), (traffic, TRAFFIC_COLUMNS))
        for path in list_files(paths or ())
        for source in open_sources(path)
    )


def parse_conditions_json(message: bytes, timezone: str) -> pa.Table:
    """Parse `message`: one report as a JSON object, or an array of them, keyed like a file's columns."""
    if len(message) > MAX_MESSAGE_BYTES:
        raise DataError(f"the message has {len(message):,} bytes, over the limit of {MAX_MESSAGE_BYTES:,}")
    value = parse_json("the message", message)
    objects = value if isinstance(value, list) else [value]
    if not objects or not all(isinstance(report, dict) for report in objects):
        raise DataError("the message is neither a JSON object nor an array of them")
    source, options = build_json_lines("the message", objects), ReadOptions(timezone=timezone, encoding="utf-8")
    return _concat_by_time([_read_reports(source, WEATHER_COLUMNS + TRAFFIC_COLUMNS, options)])


def attach_conditions(batches: Iterable[Batch], conditions: pa.Table) -> Iterator[Batch]:
    """Yield each batch with the reports issued since the previous one.

    Reports that expired before the first batch are omitted.
    """
    times = to_seconds(conditions["time"])
    start_index = None
    for batch in batches:
        if start_index is None:
            start_time = to_seconds(batch.pings["received"][:1]).min(initial=batch.stream_time)
            start_index = int(np.searchsorted(times, start_time - 2 * max(LIFETIME_S.values())))
        end_index = max(start_index, int(np.searchsorted(times, batch.stream_time, "right")))
        if end_index > start_index:
            batch = replace(batch, conditions=_concat_by_time([batch.conditions, conditions[start_index:end_index]]))
        yield batch
        start_index = end_index


def _concat_by_time(tables: Iterable[pa.Table]) -> pa.Table:
    table = pa.concat_tables([CONDITION_SCHEMA.empty_table(), *tables])
    return table.sort_by("time") if len(table) else table


def _read_reports(source: Source, columns: tuple[str, ...], options: ReadOptions) -> pa.Table:
    fields = {name: HEADER_ALIASES[name].split() for name in ("time", "date", *SCOPE_COLUMNS, *columns)}
    if columns == WEATHER_COLUMNS:
        # In a weather file a bare "direction" is the wind direction, so that field is matched first.
        fields = {"wind_direction": [*fields.pop("wind_direction"), "direction"], **fields}
    rows = _drop_annotation_rows(read_table(source, fields, replace(options, columns={})), columns)
    validate_column_counts(rows)
    if not any(name in rows for name in columns):
        raise DataError(f"{source.name} has none of the columns {', '.join(columns)}")
    scope = {name: rows.read_identifiers(name) for name in SCOPE_COLUMNS}
    scope["direction"] = parse_directions(rows.read_text("direction"))
    values = {
        name: (_read_categories if name in CATEGORY_COLUMNS else read_measurements)(rows, name) for name in columns
    }
    times = _read_report_times(rows, pc.binary_join_element_wise(*scope.values(), "\t", null_handling="replace"))
    table = build_table(CONDITION_SCHEMA, {"time": to_timestamps(times), **scope, **values})
    _validate_unique_reports(table, rows, columns)
    return table


def _drop_annotation_rows(rows: FieldRows, columns: tuple[str, ...]) -> FieldRows:
    def find_untimed_rows(rows: FieldRows) -> np.ndarray:
        return ~(match_cells(rows, "time", DATE_OR_TIME) | match_cells(rows, "date", DATE_OR_TIME))

    if "time" not in rows and "date" not in rows:
        return rows
    if len(rows) > 1 and find_untimed_rows(rows)[0]:
        measures = [name for name in columns if name in rows and name not in CATEGORY_COLUMNS]
        has_number = any(match_cells(rows, name, LEADING_NUMBER)[0] for name in measures)
        has_text = any(match_cells(rows, name, ".")[0] for name in ("time", "date", *measures))
        if has_text and not has_number:
            rows = move_units_to_headers(rows)
    return drop_totals(rows, find_untimed_rows(rows))


def _read_categories(rows: FieldRows, name: str) -> pa.Array:
    """Return normalized labels: a model embeds each distinct one, so "Rain." or full-width letters must not add any."""
    return pc.utf8_rtrim(pc.utf8_normalize(rows.read_identifiers(name), "NFKC"), ".\u3002")


def _read_report_times(rows: FieldRows, scope_keys: pa.Array) -> np.ndarray:
    name = "time" if "time" in rows else "date"
    if name not in rows:
        raise DataError(f"{rows.context.source_name} has no time column")
    times = rows.read_times(name, date_field="date", series_keys=scope_keys)
    if np.isnan(times).any():
        raise DataError(f"{rows.format_cell(name, np.isnan(times).argmax())} is not a date and time")
    if rows.context.has_local_times and not rows.context.timezone:
        raise ConfigError(f"{rows.context.source_name} has times without a UTC offset; pass --timezone")
    return times


def _validate_unique_reports(table: pa.Table, rows: FieldRows, columns: tuple[str, ...]) -> None:
    """Raise DataError if reports with the same time and location differ.

    Otherwise a file of several roads or cities would be read as if its last row applied everywhere.
    """
    table = table.append_column("line", pa.array(rows.row_numbers))
    aggregations = [*((name, "count_distinct") for name in columns), ("line", "min"), ("line", "max")]
    groups = table.group_by(["time", *SCOPE_COLUMNS], use_threads=False).aggregate(aggregations)
    is_conflicting = np.any([groups[f"{name}_count_distinct"].to_numpy() > 1 for name in columns], axis=0)
    if is_conflicting.any():
        group = groups.slice(is_conflicting.argmax(), 1).to_pylist()[0]
        raise DataError(
            f"{rows.context.source_name}, lines {group['line_min']} and {group['line_max']}: different reports for"
            f" {group['time']} and one location; distinguish locations with route, direction and stop_id columns"
        )
