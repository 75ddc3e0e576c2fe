"""CPU time to read and sort pings, and peak memory for an unsorted archive."""

import argparse
import resource
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import process_time

import numpy as np
import orjson
import pyarrow as pa

from benchmarks.datasets import DATA_DIRECTORY, DATASETS
from benchmarks.large_archives import write_shuffled_toronto
from unbunch.replay.archive import Archive
from unbunch.replay.detection import parse_response
from unbunch.replay.formats.conversion import PingConverter
from unbunch.replay.options import ReadOptions
from unbunch.replay.ordering import get_received_ms
from unbunch.replay.sources import Source
from unbunch.replay.tables.rows import FeedState
from unbunch.streams.network_source import build_network
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.settings import TrackingSettings
from unbunch.transit.tracking.tracker import Tracker

TORONTO = "toronto/pings.parquet"
ARCHIVES = [
    TORONTO,
    "muni-14/route14_week_pings.csv.gz",
    "mta-m1",
    "mta-kaggle",
    "siri-documents/norway",
    "gtfs-realtime/nyc-vehicle-positions.pb.bz2",
]


def measure_cpu_seconds(*functions: Callable[[], object], repeat_count: int) -> list[float]:
    """Return the median CPU time of each of `functions`, after a warm-up. They alternate, so load affects all alike."""

    def measure_call(function: Callable[[], object]) -> float:
        started_at = process_time()
        function()
        return process_time() - started_at

    rounds = [list(map(measure_call, functions)) for _ in range(repeat_count + 1)]
    return [median(timings) for timings in zip(*rounds[1:], strict=True)]


def replay_archive(path: Path, network_index: NetworkIndex | None = None) -> int:
    tracker = Tracker(TrackingSettings())
    with Archive([path]) as archive:
        for batch in archive.iter_batches():
            if network_index:
                tracker.process_batch(batch, network_index)
        return archive.row_count


def benchmark_response() -> None:
    content = (DATA_DIRECTORY / "siri-documents/mta-fleet/vehicle-monitoring-3d9a06.json").read_bytes()

    def parse_pings() -> pa.Table:
        response = parse_response(Source.from_bytes("reply", content), None)
        rows = response.build_rows(response.create_context("reply", ReadOptions(), FeedState()))
        return PingConverter(response.profile)(rows).pings

    json_s, total_s = measure_cpu_seconds(lambda: orjson.loads(content), parse_pings, repeat_count=50)
    print(
        f"{len(parse_pings()):,} buses: orjson.loads {json_s * 1e3:.1f} ms,"
        f" pings {total_s * 1e3:.1f} ms: {total_s / json_s:.2f} times"
    )


def benchmark_archives() -> None:
    for name in ARCHIVES:
        (elapsed_s,) = measure_cpu_seconds(lambda path=DATA_DIRECTORY / name: replay_archive(path), repeat_count=3)
        print(f"{name:45}{replay_archive(DATA_DIRECTORY / name) / elapsed_s:12,.0f} rows/s read and ordered")


def benchmark_matching() -> None:
    dataset = DATASETS["toronto"]
    started_at = process_time()
    with Archive([DATA_DIRECTORY / TORONTO]) as archive:
        network_index = NetworkIndex(build_network(archive.iter_batches, dataset.timezone, stops=dataset.stops))
    print(f"Toronto's network learned in {process_time() - started_at:.1f} s")
    (elapsed_s,) = measure_cpu_seconds(lambda: replay_archive(DATA_DIRECTORY / TORONTO, network_index), repeat_count=3)
    print(f"{archive.row_count / elapsed_s:,.0f} pings/s read, ordered and matched")


def benchmark_memory(week_count: int = 10) -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = write_shuffled_toronto(Path(directory) / "shuffled.parquet", week_count)
        started_at, ping_count, last_received_ms = process_time(), 0, 0
        with Archive([path]) as archive:
            for batch in archive.iter_batches():
                times = get_received_ms(batch.pings)
                assert (np.diff(np.r_[last_received_ms, times]) >= 0).all()
                ping_count, last_received_ms = ping_count + len(times), times[-1]
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{ping_count:,} shuffled pings at {ping_count / (process_time() - started_at):,.0f}/s;"
        f" peak memory {peak_mib:,.0f} MiB"
    )


if __name__ == "__main__":
    parts = {
        "reply": benchmark_response,
        "archives": benchmark_archives,
        "matching": benchmark_matching,
        "memory": benchmark_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
