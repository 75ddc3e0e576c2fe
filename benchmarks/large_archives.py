"""Generate large archives by repeating real ones at later times."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.datasets import DATA_DIRECTORY

TORONTO = DATA_DIRECTORY / "toronto" / "pings.parquet"
KAGGLE = DATA_DIRECTORY / "mta-kaggle" / "mta_1706_head10k.csv"


def write_shuffled_toronto(path: Path, week_count: int) -> Path:
    """Write Toronto's week `week_count` times, shuffled so that every row group has pings of every week."""
    random, week = np.random.default_rng(0), pq.ParquetFile(TORONTO)
    with pq.ParquetWriter(path, week.schema_arrow) as writer:
        for part in week.iter_batches(50_000):
            rows = random.permutation(len(part) * week_count)
            pings = part.take(rows % len(part))
            times = pings["time_ms"].to_numpy() + rows // len(part) * 8 * 86_400_000
            writer.write_batch(pings.set_column(0, "time_ms", pa.array(times)))
    return path


def write_long_kaggle(path: Path, size_bytes: float) -> Path:
    """Repeat the head of the Kaggle file every 100 minutes from April, until `path` has `size_bytes`."""
    head = pyarrow.csv.read_csv(pa.BufferReader(KAGGLE.read_bytes().replace(b'"', b"")))
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        file.write(",".join(head.column_names).encode() + b"\n")
        shift_s = -61 * 86_400
        while file.tell() < size_bytes:
            shifted = head
            for name in ("RecordedAtTime", "ExpectedArrivalTime"):
                times = pa.array(head[name].to_numpy() + np.timedelta64(shift_s, "s"))
                shifted = shifted.set_column(head.column_names.index(name), name, times)
            pyarrow.csv.write_csv(shifted, file, options)
            shift_s += 6000
    return path
