"""Conversion of local times to instants, including across daylight saving time (DST) transitions."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable
from functools import cache
from statistics import median
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ...transit.errors import ConfigError
from ...transit.timestamps import to_local_seconds, to_seconds, to_timestamps

HOUR_S = 3600.0

# Maps the earlier instants, the later instants and the choice by row order to the final times.
DstResolver = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@cache
def resolve_timezone(name: str) -> str:
    """Return the IANA key for the user's time zone `name`, ignoring case and spaces."""
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        zones_by_name = {zone.lower(): zone for zone in available_timezones()}
        if (normalized_name := name.strip().replace(" ", "_").lower()) in zones_by_name:
            return zones_by_name[normalized_name]
        raise ConfigError(f"unknown time zone {name!r}: expected an IANA name such as America/New_York") from None


def compute_candidate_instants(local_times: np.ndarray, zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the earlier and the later instant of each of `local_times`, with NaN in the hour that DST skips."""
    if zone == "UTC":
        return local_times, local_times
    finite_times = local_times[np.isfinite(local_times)]
    if len(finite_times) and np.ptp(finite_times) < 400 * 24 * HOUR_S:
        # Nearly every chunk has a constant UTC offset, and then a subtraction is enough.
        probe_times = np.arange(finite_times.min() - 24 * HOUR_S, finite_times.max() + 48 * HOUR_S, 12 * HOUR_S).round()
        offsets = to_local_seconds(probe_times, zone) - probe_times
        if np.ptp(offsets) == 0:
            return (instants := local_times - offsets[0]), instants
    naive = to_timestamps(local_times).cast(pa.timestamp("ms"))
    earlier, later = (
        to_seconds(pc.assume_timezone(naive, zone, ambiguous=choice, nonexistent=choice))
        for choice in ("earliest", "latest")
    )
    is_skipped = sum(np.abs(to_local_seconds(times, zone) - local_times) for times in (later, earlier)) > 5e-4
    return np.where(is_skipped, np.nan, earlier), np.where(is_skipped, np.nan, later)


class RowOrderDstResolver:
    """Disambiguates the repeated hour at the end of DST, using the times of the preceding rows."""

    def __init__(self) -> None:
        self._recent_times: dict[object, deque[float]] = defaultdict(lambda: deque(maxlen=5))

    def choose_instants(self, earlier: np.ndarray, later: np.ndarray, series_keys: pa.Array | None) -> np.ndarray:
        """Return `earlier` or `later` for each row, whichever is nearer to the preceding times of its series."""
        is_ambiguous = later > earlier
        window_start, window_end = earlier[is_ambiguous].min() - HOUR_S, later[is_ambiguous].max() + HOUR_S
        rows = np.flatnonzero((earlier >= window_start) & (earlier <= window_end))
        keys = [None] * len(rows) if series_keys is None else series_keys.take(rows).to_pylist()
        # A file sorted by time is one series for the whole fleet. A file grouped by vehicle has one for each.
        if sum(a == b for a, b in itertools.pairwise(keys)) < len(keys) / 2:
            keys = [None] * len(rows)
        instants = earlier.copy()
        for row, key in zip(rows, keys, strict=True):
            recent_times = self._recent_times[key]
            if recent_times and later[row] - earlier[row] > 0:
                reference_time = median(recent_times)
                if abs(later[row] - reference_time) < min(abs(earlier[row] - reference_time), 2 * HOUR_S):
                    instants[row] = later[row]
            recent_times.append(instants[row])
        return instants
