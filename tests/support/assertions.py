"""Assertions that two runs have the same results, in any row order."""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

ETA_COLUMNS = ("eta", "low", "high", "departure_eta")
TABLE_NAMES = ("stop_events", "headways", "advice", "rejected", "etas", "trips")


def read_summary(directory):
    return orjson.loads((directory / "summary.json").read_bytes())


def read_sorted_table(directory, name):
    table = pq.read_table(directory / f"{name}.parquet")
    plain_fields = [(f.name, pa.string() if pa.types.is_dictionary(f.type) else f.type) for f in table.schema]
    keys = [(column, "ascending") for column in table.column_names if column not in ETA_COLUMNS]
    return table.cast(pa.schema(plain_fields)).sort_by(keys)


def assert_same_rows(name, rows, expected):
    """Assert equal tables. ETAs may differ by a second, as they may between two batch sizes."""
    assert len(rows) == len(expected), f"{name} has {len(rows):,} rows, not {len(expected):,}"
    assert rows.column_names == expected.column_names, f"{name} differ in their columns"
    for column in expected.column_names:
        if column in ETA_COLUMNS:
            times_ms, expected_ms = (table[column].cast(pa.int64()).fill_null(0) for table in (rows, expected))
            difference_ms = times_ms.to_numpy() - expected_ms.to_numpy()
            assert np.abs(difference_ms).max(initial=0) <= 1000, f"{name} differ in {column}"
        else:
            assert rows[column].equals(expected[column]), f"{name} differ in {column}"


def assert_same_runs(directory, expected):
    """Assert equal tables and summaries. Both run directories must have every table."""
    for name in TABLE_NAMES:
        assert_same_rows(name, read_sorted_table(directory, name), read_sorted_table(expected, name))
    summary, expected_summary = read_summary(directory), read_summary(expected)
    for name in ("read", "accepted", "duplicate", "rejected", "phases", "eta_sources", "trips"):
        assert summary[name] == expected_summary[name], f"the summaries differ in {name}"


def deduplicate_by_id(messages):
    """Return JSON `messages` by id, and assert that duplicates have the same content."""
    distinct = {}
    for message in messages:
        content = {name: value for name, value in message.items() if name != "run"}
        assert distinct.setdefault(message["id"], content) == content, f"two versions of {message['id']}"
    return distinct
