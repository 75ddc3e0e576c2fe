"""Time conversions. Times are Arrow timestamps in tables, and epoch seconds (NaN when unknown) in arithmetic."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TIMESTAMP = pa.timestamp("ms", "UTC")


def to_seconds(times: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Convert millisecond timestamps to epoch seconds. Null becomes NaN."""
    return times.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1000.0


def to_timestamps(seconds: np.ndarray, timezone: str = "UTC") -> pa.Array:
    """Convert epoch `seconds` to millisecond timestamps in `timezone`. A non-finite value becomes null."""
    is_unknown = ~np.isfinite(seconds)
    if not is_unknown.any():
        return pa.array(np.rint(seconds * 1000).astype(np.int64), pa.timestamp("ms", timezone))
    milliseconds = np.rint(np.where(is_unknown, 0, seconds) * 1000).astype(np.int64)
    return pa.array(milliseconds, pa.timestamp("ms", timezone), mask=is_unknown)


def to_local_seconds(seconds: np.ndarray, timezone: str) -> np.ndarray:
    """Convert epoch `seconds` to wall-clock seconds since 1970 in `timezone`, for the time of day and weekday."""
    return to_seconds(pc.call_function("local_timestamp", [to_timestamps(seconds, timezone)]))


def format_day(day: int) -> str:
    """Return `day`, which counts from 1970, as YYYY-MM-DD."""
    return str(np.datetime64(day, "D"))
