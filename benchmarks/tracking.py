"""Measures the pings per CPU second of each stage alone, on a million pings or more."""

import argparse
from collections.abc import Callable
from statistics import median
from time import process_time

import pyarrow as pa

from benchmarks.datasets import DATASETS, iter_batches
from unbunch.streams.network_source import build_network
from unbunch.transit.assignment.assigner import TripAssigner
from unbunch.transit.control.controller import Controller
from unbunch.transit.forecast.forecaster import TripForecaster
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.pings import Batch
from unbunch.transit.prediction.link_times import LinkTimeEstimator
from unbunch.transit.settings import EngineSettings
from unbunch.transit.tracking.tracker import Tracker

WEEK_MS = 7 * 86_400_000


def repeat_pings(pings: pa.Table, min_ping_count: int) -> pa.Table:
    """Repeat `pings`, shifted by multiples of a week, until there are at least `min_ping_count`."""
    received = pings["received"].cast(pa.int64()).to_numpy()
    shift_ms = (received[-1] - received[0]) // WEEK_MS * WEEK_MS + WEEK_MS
    copies = []
    for copy in range(-(-min_ping_count // len(pings))):
        shifted = pings
        for name in ("time", "received"):
            times = pa.array(pings[name].cast(pa.int64()).to_numpy() + copy * shift_ms, pings[name].type)
            shifted = shifted.set_column(shifted.column_names.index(name), name, times)
        copies.append(shifted)
    return pa.concat_tables(copies).combine_chunks()


def measure_stages(feed: list[Batch], network_index: NetworkIndex) -> dict[str, float]:
    """Return the CPU seconds that each stage takes to process `feed`."""
    settings = EngineSettings()
    tracker, link_times, controller = Tracker(settings.tracking), LinkTimeEstimator(), Controller(settings)
    assigner, forecaster = TripAssigner(settings.tracking), TripForecaster(settings.tracking)
    seconds = dict.fromkeys(("track", "assign", "plain ETAs", "forecast", "control"), 0.0)

    def measure_call(stage: str, function: Callable, *arguments: object) -> object:
        started = process_time()
        result = function(*arguments)
        seconds[stage] += process_time() - started
        return result

    for batch in feed:
        tracking = measure_call("track", tracker.process_batch, batch, network_index)
        measure_call("assign", assigner.assign_trips, tracking)
        etas = measure_call("plain ETAs", link_times.estimate_etas, tracking)
        measure_call("forecast", forecaster.forecast_trips, tracking, etas)
        measure_call("control", controller.process_batch, tracking, etas)
    return seconds


def measure_throughput(name: str, min_ping_count: int = 1_000_000, repeat_count: int = 3) -> dict[str, float]:
    dataset = DATASETS[name]
    pings = dataset.load_pings()
    network_index = NetworkIndex(
        build_network(lambda: iter_batches(pings), dataset.timezone, None, dataset.gtfs, dataset.stops)
    )
    feed = list(iter_batches(repeat_pings(pings, min_ping_count), 20_000))
    measure_stages(feed[:1], network_index)
    runs = [measure_stages(feed, network_index) for _ in range(repeat_count)]
    ping_count = sum(len(batch.pings) for batch in feed)
    return {"pings": ping_count, **{stage: ping_count / median(run[stage] for run in runs) for stage in runs[0]}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["m1-full-route", "beijing", "muni", "toronto"])
    for name in parser.parse_args().names:
        print(f"{name:14}", *(f"{value:>12,.0f} {label}" for label, value in measure_throughput(name).items()))
