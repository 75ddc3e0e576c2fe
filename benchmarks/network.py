"""CPU seconds to infer each data set's network, and to read, order and match Toronto's archive."""

from statistics import median
from time import process_time

from benchmarks.datasets import DATA_DIRECTORY, DATASETS, iter_batches
from unbunch.replay.archive import Archive
from unbunch.replay.options import ReadOptions
from unbunch.streams.network_source import build_network
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.settings import TrackingSettings
from unbunch.transit.tracking.tracker import Tracker

REPEAT_COUNT = 3  # the median excludes the first repeat, which loads the compiled code


def measure_inference(name: str) -> str:
    dataset = DATASETS[name]
    pings, seconds = dataset.load_pings(), []
    for _ in range(REPEAT_COUNT):
        started_at = process_time()
        network = build_network(lambda: iter_batches(pings), dataset.timezone, None, dataset.gtfs, dataset.stops)
        seconds.append(process_time() - started_at)
    return f"{name:14} {len(pings):>10,} pings {len(network.patterns):>4} patterns {median(seconds):6.2f} s"


def measure_toronto() -> tuple[int, float, float, float]:
    """Return the ping count, and the seconds to read and order the pings, to infer the network, and to match them."""
    started_at = process_time()
    with Archive([DATA_DIRECTORY / "toronto" / "pings.parquet"], ReadOptions()) as archive:
        read_at = process_time()
        network = build_network(archive.iter_batches, archive.timezone, stops=DATASETS["toronto"].stops)
        network_index = NetworkIndex(network)
        inferred_at, tracker = process_time(), Tracker(TrackingSettings())
        for batch in archive.iter_batches():
            tracker.process_batch(batch, network_index)
        return archive.row_count, read_at - started_at, inferred_at - read_at, process_time() - inferred_at


if __name__ == "__main__":
    for name in DATASETS:
        print(measure_inference(name))
    measurements = [measure_toronto() for _ in range(REPEAT_COUNT)]
    ping_count, read_s, infer_s, match_s = map(median, zip(*measurements, strict=True))
    print(f"Toronto: reading {read_s:.2f} s, learning {infer_s:.2f} s, matching {match_s:.2f} s")
    print(f"{ping_count / (read_s + match_s):,.0f} pings/s with a network, ", end="")
    print(f"{ping_count / (read_s + infer_s + match_s):,.0f} with learning it")
