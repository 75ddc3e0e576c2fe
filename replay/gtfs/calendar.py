"""GTFS dates and times: the days on which each service runs, and seconds since the start of a service day."""

from collections import defaultdict
from datetime import date

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ...transit.schedule.service_day import EPOCH_DATE
from .defects import DefectLog
from .files import WEEKDAYS, GtfsFeed, iterate_rows

MAX_SERVICE_DAYS = 20 * 366  # some feeds have an end_date in 9999


def read_service_days(feed: GtfsFeed) -> dict[str, np.ndarray]:
    """Return the sorted days since 1970 on which each service runs, by service_id."""
    days: dict[str, set[int]] = defaultdict(set)
    start_days, end_days = (_parse_days(feed, "calendar", column) for column in ("start_date", "end_date"))
    for row, start_day, end_day in zip(feed.tables["calendar"].to_pylist(), start_days, end_days, strict=True):
        if start_day is not None and end_day is not None:
            day_range = np.arange(start_day, min(end_day, max(start_day, 20_000) + MAX_SERVICE_DAYS) + 1)
            is_active = np.array([row[weekday] == "1" for weekday in WEEKDAYS])
            days[row["service_id"]].update(day_range[is_active[(day_range + EPOCH_DATE.weekday()) % 7]].tolist())
    exceptions = iterate_rows(feed.tables["calendar_dates"], "service_id", "exception_type")
    for (service, exception_type), day in zip(exceptions, _parse_days(feed, "calendar_dates", "date"), strict=True):
        if day is not None:
            (days[service].add if exception_type == "1" else days[service].discard)(day)
    if not days:
        raise feed.defects.create_error("no service days in calendar.txt or calendar_dates.txt")
    return {service: np.array(sorted(service_days), np.int64) for service, service_days in days.items()}


def parse_seconds(table: pa.Table, table_name: str, column: str, defects: DefectLog) -> np.ndarray:
    """Parse an H:MM:SS `column` into seconds. Hours may exceed 24. An empty or invalid cell gives NaN."""
    encoded = table[column].combine_chunks().dictionary_encode()
    parts = pc.extract_regex(encoded.dictionary, r"^(?P<h>\d{1,3}):(?P<m>[0-5]\d)(?P<s>:[0-5]\d)?$")
    if parts.null_count:
        invalid = table.filter(parts.is_null().take(encoded.indices))
        problem = f"{column} is {invalid[column][0].as_py()!r}, where H:MM:SS is expected"
        defects.add_defect(table_name, invalid["line"].to_numpy(), problem, "it is read as empty")
    seconds = [int(p["h"]) * 3600 + int(p["m"]) * 60 + int(p["s"][1:] or 0) if p else np.nan for p in parts.to_pylist()]
    return np.array([*seconds, np.nan])[encoded.indices.fill_null(-1).to_numpy()]


def _parse_days(feed: GtfsFeed, table_name: str, column: str) -> list[int | None]:
    """Parse a YYYYMMDD `column` into days since 1970, with None for an invalid cell."""
    days, invalid = [], {}
    for text, line in iterate_rows(feed.tables[table_name], column, "line"):
        try:
            days.append((date.fromisoformat(text or "") - EPOCH_DATE).days)
        except ValueError:
            days.append(None)
            invalid[line] = f"{column} is {text!r}, where YYYYMMDD is expected"
    feed.defects.add_defect(table_name, list(invalid), next(iter(invalid.values()), ""), "the row is left out")
    return days
