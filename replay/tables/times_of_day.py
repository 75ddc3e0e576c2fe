"""Times of day as dispatch systems export them: as numbers, and relative to the service date."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ...transit.errors import DataError
from .cells import map_labels, parse_numbers, parse_text
from .headers import normalize_header
from .rows import FieldRows
from .times import DAY_S

MAX_HHMMSS = 475_959  # in a service day that continues past 24:00
BEFORE_3_AM = re.compile(r"(0?[0-2](?=:[\d:.]+\s*(?:am)?$)|12(?=:[\d:.]+\s*am$))", re.IGNORECASE)
BARE_DATE = r"^\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}$|^\d{1,6}$"  # or a count of days, or of seconds since midnight
MAX_BARE_DATE_ROWS = 20  # a few bare dates are a spreadsheet's format for midnight


class TimeOfDayNormalizer:
    """Rewrites times that take their day from the date column as H:MM:SS since that date's midnight."""

    def __init__(self) -> None:
        self.has_rolled_over = False
        self._units: dict[str, str | None] = {}

    def __call__(self, rows: FieldRows) -> FieldRows:
        if "date" not in rows:
            return rows
        context, cells = rows.context, dict(rows.cells)
        is_service_date = normalize_header(context.headers["date"]) == "servicedate"
        for name in cells.keys() & {"time", "received", "feed_eta"}:
            if name not in self._units and cells[name].null_count < len(rows):
                self._units[name] = _detect_time_unit(cells[name])
            if unit := self._units.get(name):
                numbers = parse_numbers(cells[name], context.decimal_mark, allow_thousands=False)
                cells[name] = _format_times_of_day(numbers, unit)
            is_time_of_day = replace(rows, cells=cells).is_time_of_day(name)
            if is_time_of_day and is_service_date and "date" not in context.options.columns:
                cells[name] = map_labels(cells[name].cast(pa.string()), self._shift_to_next_day, pa.string())
        return replace(rows, cells=cells)

    def _shift_to_next_day(self, time: str) -> str:
        if not (hour := BEFORE_3_AM.match(time)):
            return time
        self.has_rolled_over = True
        return f"{int(hour[0]) % 12 + 24}{time[hour.end() :].rstrip('amAM ')}"


def validate_time_column(rows: FieldRows) -> None:
    """Raise DataError if the `time` field has only dates, or only times of day with no `date` field."""
    cells = rows.cells["time"]
    sample = parse_text(cells.drop_null()[:: max(len(rows) // 100, 1)])
    if pc.match_substring_regex(sample, BARE_DATE).true_count == len(sample) > MAX_BARE_DATE_ROWS:
        problem = "dates or times of day, but not both; pass --column date=HEADER --column time=HEADER"
    elif "date" not in rows and rows.is_time_of_day("time"):
        problem = "times of day but no dates; name the date column with --column date=HEADER"
    else:
        return
    raise DataError(f"{rows.format_cell('time', pc.index(cells.is_valid(), True).as_py())}: the column has {problem}")


def _detect_time_unit(cells: pa.Array) -> str | None:
    """Return "days", "seconds" or "digits" (HHMMSS) if `cells` are numbers too small to hold a date, else None."""
    if pa.types.is_temporal(cells.type):
        return None
    text = parse_text(pc.unique(cells)).drop_null()
    numbers = parse_numbers(text, allow_thousands=False)
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) <= len(text) / 2 or np.median(numbers) > MAX_HHMMSS:
        return None
    if (numbers % 1).any():
        # With a fraction, a number of this size is a spreadsheet's date and time.
        return "days" if numbers.max() < 2 else None
    return "seconds" if np.mean((numbers % 100 >= 60) | (numbers // 100 % 100 >= 60)) > 0.1 else "digits"


def _format_times_of_day(numbers: np.ndarray, unit: str) -> pa.Array:
    if unit == "digits":
        numbers = numbers // 10_000 * 3600 + numbers // 100 % 100 * 60 + numbers % 100
    seconds = np.rint(numbers * DAY_S) if unit == "days" else numbers
    seconds = np.where((seconds >= 0) & (seconds < 2 * DAY_S), seconds, -1)
    distinct_seconds, indexes = np.unique(seconds, return_inverse=True)
    labels = [
        f"{time_s // 3600}:{time_s // 60 % 60:02}:{time_s % 60:02}" if time_s >= 0 else None
        for time_s in map(int, distinct_seconds)
    ]
    return pa.array(labels, pa.string()).take(indexes)
