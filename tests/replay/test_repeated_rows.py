"""Limits on small files that expand to very many pings."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.feeds import EIGHT_AM, read_archive
from unbunch.storage import limits
from unbunch.storage.limits import LimitError


def write_identical_rows(path, row_count, vehicle="7", repeat_count=1):
    indexes = pa.array(np.zeros(row_count, np.int32))
    values = {"time": int(EIGHT_AM), "route": "1", "vehicle": vehicle, "lat": 59.9, "lon": 10.7}
    rows = pa.table({name: pa.DictionaryArray.from_arrays(indexes, [value]) for name, value in values.items()})
    with pq.ParquetWriter(path, rows.schema, store_schema=False) as writer:
        for _ in range(repeat_count):
            writer.write_table(rows)
    return path


@pytest.mark.parametrize(
    ("row_count", "vehicle", "repeat_count"), [(1_000_000, "7", 8), (10_000, "x" * 50_000, 1)], ids=["rows", "text"]
)
def test_parquet_that_expands_past_the_limit_is_refused(tmp_path, row_count, vehicle, repeat_count):
    path = write_identical_rows(tmp_path / "pings.parquet", row_count, vehicle, repeat_count)
    with pytest.raises(LimitError, match="expands past the limit of 500 times its size"):
        read_archive(path)


def test_too_many_pings_at_one_instant_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PINGS_PER_INSTANT", 9000)
    path = write_identical_rows(tmp_path / "first.parquet", 5000)
    assert len(read_archive(path).pings) == 5000
    with pytest.raises(LimitError, match=r"more than 9,000 pings.*2024-03-14T08:00"):
        read_archive(path, write_identical_rows(tmp_path / "second.parquet", 5000))
