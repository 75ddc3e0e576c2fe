"""The time range that --from and --to select."""

import re
from functools import cache

import numpy as np
import pyarrow as pa

from ...transit.errors import ConfigError
from ..tables.times import DATE_ORDER_HINT, DAY_S, detect_date_order, find_ambiguous_dates, parse_times
from ..tables.zones import HOUR_S, compute_candidate_instants


class AmbiguousDateOptionError(ConfigError):
    """An option's date such as 03/04/2024, without --date-order. The input files may still show the order."""


@cache
def parse_time_window(
    start: str | None, end: str | None, zone: str, date_order: str | None = None
) -> tuple[float, float]:
    """Return the half-open range from `start` to `end`, in seconds since the Unix epoch."""
    start_time = parse_time_option(start, zone, "--from", date_order) if start else -np.inf
    end_time = parse_time_option(end, zone, "--to", date_order, end_of_day=True) if end else np.inf
    if start_time >= end_time:
        raise ConfigError(f"--from {start} is not before --to {end}")
    return start_time, end_time


def parse_time_option(
    text: str, zone: str, option: str, date_order: str | None = None, end_of_day: bool = False
) -> float:
    """Return the date or time `text`, given as `option`, in seconds since the Unix epoch."""
    cells = pa.array([text.strip()])
    date_order = date_order or detect_date_order(cells)
    if date_order is None and find_ambiguous_dates(cells).any():
        raise AmbiguousDateOptionError(f"{option} {text!r} {DATE_ORDER_HINT}")
    is_date = re.fullmatch(r"\d{8}|[^:]*[^\d:][^:]*", text.strip()) and not re.search(r"[T ]\d\d$", text)
    seconds, is_local = parse_times(pa.array([f"{text.strip()} 00:00"]) if is_date else cells, lambda: date_order)
    if np.isnan(seconds[0]):
        raise ConfigError(f"{option} {text} is not a date or a time such as 2024-03-04 or '2024-03-04 08:30'")
    if not is_local[0]:
        return float(seconds[0])
    seconds = seconds[0] + (DAY_S if is_date and end_of_day else 0)
    # A time that DST skips is interpreted with the UTC offset before the transition.
    instant, hour_before = compute_candidate_instants(np.array([seconds, seconds - HOUR_S]), zone)[0]
    return float(hour_before + HOUR_S if np.isnan(instant) else instant)
