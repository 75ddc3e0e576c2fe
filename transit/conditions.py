"""Weather and traffic reports, the optional side inputs. A row fills either the weather or the traffic columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .timestamps import TIMESTAMP, to_seconds

CONDITION_SCHEMA = pa.schema(
    [
        ("time", TIMESTAMP),
        # Null in these three columns is a wildcard. A link is identified by the stop at which it starts.
        ("route", pa.string()),
        ("direction", pa.string()),
        ("stop_id", pa.string()),
        ("weather", pa.string()),
        ("temperature", pa.float32()),  # °C
        ("humidity", pa.float32()),  # %
        ("wind_speed", pa.float32()),  # m/s
        ("wind_direction", pa.string()),
        ("visibility", pa.float32()),  # km
        ("traffic_status", pa.string()),
        ("traffic_speed", pa.float32()),  # m/s
        ("congestion_index", pa.float32()),
        ("congested_length", pa.float32()),  # m
    ]
)

SCOPE_COLUMNS = ("route", "direction", "stop_id")
WEATHER_COLUMNS = ("weather", "temperature", "humidity", "wind_speed", "wind_direction", "visibility")
TRAFFIC_COLUMNS = ("traffic_status", "traffic_speed", "congestion_index", "congested_length")
# A report is valid for a few update intervals of its feed. After that the conditions are unknown.
LIFETIME_S: dict[str, float] = {**dict.fromkeys(WEATHER_COLUMNS, 3 * 3600.0), **dict.fromkeys(TRAFFIC_COLUMNS, 1800.0)}


def find_latest_reports(
    conditions: pa.Table, column: str, times: np.ndarray, route: str, direction: str, stop_ids: Sequence[str]
) -> np.ndarray:
    """Return, with shape [time, stop], the last valid row that set `column` strictly before each time, or -1.

    `conditions` is in time order. A report for the stop takes precedence over one for only the route or the direction,
    which takes precedence over a network-wide one.
    """
    report_times = to_seconds(conditions["time"])
    is_usable = conditions[column].is_valid().to_numpy()
    is_global = np.ones(len(conditions), bool)
    for name, expected in (("route", route), ("direction", direction)):
        indexes, is_null = _find_indexes(conditions[name], [expected])
        is_usable = is_usable & (is_null | (indexes == 0))
        is_global &= is_null

    def find_latest_rows(mask: np.ndarray, fallback: np.ndarray | int) -> np.ndarray:
        rows = np.flatnonzero(is_usable & mask)
        latest_indexes = np.searchsorted(report_times[rows], times) - 1
        is_valid = times - np.append(report_times[rows], -np.inf)[latest_indexes] <= LIFETIME_S[column]
        return np.where(is_valid, np.append(rows, -1)[latest_indexes], fallback)

    stop_indexes, is_route_wide = _find_indexes(conditions["stop_id"], stop_ids)
    route_rows = find_latest_rows(is_route_wide & ~is_global, find_latest_rows(is_route_wide & is_global, -1))
    if is_route_wide[is_usable].all():
        return np.broadcast_to(route_rows[:, None], (len(times), len(stop_ids)))
    stop_rows = [find_latest_rows(stop_indexes == stop_ids.index(stop_id), route_rows) for stop_id in stop_ids]
    return np.stack(stop_rows, axis=1)


def drop_expired_reports(conditions: pa.Table, time: float) -> pa.Table:
    """Return the rows of `conditions` that had not expired at `time` (epoch seconds)."""
    lifetime_s = np.max([conditions[name].is_valid().to_numpy() * LIFETIME_S[name] for name in LIFETIME_S], axis=0)
    return conditions.filter(to_seconds(conditions["time"]) + lifetime_s >= time)


def has_report_between(conditions: pa.Table, columns: Sequence[str], start: float, end: float) -> bool:
    """Return whether a report that sets one of `columns` is valid at some time from `start` to `end`."""
    current = drop_expired_reports(conditions.filter(to_seconds(conditions["time"]) <= end), start)
    return any(current[name].null_count < len(current) for name in columns)


def _find_indexes(names: pa.ChunkedArray, candidates: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index of each of `names` in `candidates` (-1 if absent), and the null mask of `names`."""
    indexes = pc.call_function("index_in", [names], pc.SetLookupOptions(pa.array(candidates, pa.string())))
    return indexes.fill_null(-1).to_numpy(), names.is_null().to_numpy()
