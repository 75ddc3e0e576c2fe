"""Helpers for the fixtures that a released version wrote. See tests/stored/README.md."""

import gzip
import json
import os
from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from tests.support.assertions import assert_same_rows, read_sorted_table
from tests.support.formats import STORED_DIRECTORY

RELEASED = STORED_DIRECTORY / "11a69ae"
TRIP_COLUMNS = (
    *("trip_id", "service_date", "block_id", "departure_eta"),
    *("stop_sequence", "scheduled_arrival", "scheduled_departure", "is_timepoint"),
)
DATA_KEYED_PATHS = (".phases", ".sources", "totals.trips", ".route_last_seen_at")


def read_gzip_json(name):
    return json.loads(gzip.decompress((RELEASED / name).read_bytes()))


def assert_resumed_tables(output_directory, expected_directory, first_eta_known_at):
    """Compare every table. The fixtures have no ETAs, so those start at `first_eta_known_at`.

    The release stored nothing about trips, so the trip columns and the ETAs of later trips are not compared.
    With a timetable, how buses recover from delay is learned afresh, so only the next stop's ETAs are.
    """
    has_timetable = read_sorted_table(expected_directory, "stop_events")["service_date"].drop_null().length() > 0
    is_compared = pc.field("trips_ahead") == 0
    is_compared &= pc.field("stops_ahead") == 1 if has_timetable else pc.scalar(True)
    for name in ("stop_events", "headways", "advice", "etas"):
        rows, expected = read_sorted_table(output_directory, name), read_sorted_table(expected_directory, name)
        if name == "etas":
            known_at = expected["known_at"].cast("int64")
            expected = expected.filter(pc.greater_equal(known_at, round(first_eta_known_at * 1000)))
            rows, expected = rows.filter(is_compared), expected.filter(is_compared)
        trip_columns = [column for column in TRIP_COLUMNS if column in expected.column_names]
        rows, expected = rows.drop_columns(trip_columns), expected.drop_columns(trip_columns)
        if name == "advice":  # rows that the released version wrote keep its wording
            rows, expected = rows.drop_columns("reason"), expected.drop_columns("reason")
        assert len(expected) > 10, name
        assert_same_rows(name, rows, expected)


def list_json_names(value, path):
    """Yield the path of every key in `value`, except the keys that are data."""
    if isinstance(value, dict) and not path.endswith(DATA_KEYED_PATHS):
        for key, item in value.items():
            yield from list_json_names(item, f"{path}.{key}")
    elif isinstance(value, list) and value:
        for item in value:
            yield from list_json_names(item, path)
    else:
        yield path


def list_stored_names(metadata, arrays):
    """Yield a line for each metadata key, array and record field, and each key or column inside an array."""
    yield from list_json_names(metadata, "metadata")
    for name, array in arrays.items():
        row_shape = "".join(f"[{size}]" for size in array.shape[1:])
        for field in array.dtype.names or ():
            dtype = array.dtype[field]
            yield f"{name}{row_shape}.{field}: {dtype.base}{''.join(f'[{size}]' for size in dtype.shape)}"
        if array.dtype == np.uint8 and array.ndim == 1:
            yield f"{name}: bytes"
            with suppress(ValueError):
                yield from set(list_json_names(json.loads(array.tobytes()), name)) - {name}
        elif not array.dtype.names:
            yield f"{name}{row_shape}: {array.dtype}"


def assert_pinned_names(kind, names):
    """Compare `names` with the list that is pinned for `kind`. UPDATE_STORED_NAMES=1 adds new names to it."""
    path, names = STORED_DIRECTORY / "names" / f"{kind}.txt", set(names)
    pinned = set(path.read_text().splitlines()) if path.exists() else set()
    assert not pinned - names, f"names in {path} are no longer stored: see tests/stored/README.md"
    if os.environ.get("UPDATE_STORED_NAMES"):
        path.write_text("".join(f"{name}\n" for name in sorted(names)))
    else:
        assert not names - pinned, f"new stored names: run with UPDATE_STORED_NAMES=1 to add them to {path}"
