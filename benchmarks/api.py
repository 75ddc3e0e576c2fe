"""API latency with 20 open pages and 6,000 buses, and its cost to the pipeline.

A simulated city is copied until it has that many buses. Its feed plays at five times real time, alternately with and
without clients. The clients run in another process: pages that poll as the real one does, each on a different route, a
Prometheus scrape, and a reader of both GTFS-Realtime feeds.
"""

import argparse
import asyncio
import os
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import aiohttp
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.datasets import iter_batches
from unbunch.cli.process import configure_gil_switching
from unbunch.sim.history import simulate_history
from unbunch.streams.engine import Engine
from unbunch.streams.views.read_model import ReadModel
from unbunch.transit.network.model import Network
from unbunch.transit.pings import Batch, split_batch
from unbunch.transit.settings import EngineSettings
from unbunch.transit.timestamps import to_seconds
from unbunch.web.server import serve_http

COPY_COUNT = 160
WARM_UP_S = 7200  # processed without pacing, to fill the routes and the trails
TICK_S, SPEED = 0.25, 5
PAGE_INTERVAL_S, EXPORT_INTERVAL_S = 2, 15
EXPORT_PATHS = ("/metrics", "/gtfs-rt/trip-updates.pb", "/gtfs-rt/vehicle-positions.pb")


def build_large_city(duration_s: float) -> tuple[pa.Table, Network]:
    city = simulate_history("city")
    received = to_seconds(city.pings["received"])
    pings, parts, patterns = city.pings.filter(received < received[0] + duration_s), [], []
    for copy in range(COPY_COUNT):
        part = pings
        for name in ("route", "vehicle", "next_stop"):
            column = pc.binary_join_element_wise(part[name], str(copy), "/")
            part = part.set_column(part.schema.get_field_index(name), name, column)
        parts.append(part)
        for pattern in city.network.patterns:
            stops = tuple(replace(stop, id=f"{stop.id}/{copy}") for stop in pattern.stops)
            patterns.append(replace(pattern, route=f"{pattern.route}/{copy}", stops=stops))
    return pa.concat_tables(parts).sort_by("received"), replace(city.network, patterns=tuple(patterns))


def run_clients(url: str, views: list[tuple[str, str]], duration_s: float) -> dict[str, list[float]]:
    latencies_s = defaultdict(list)

    async def poll_paths(period_s: float, *requests: tuple[str, dict[str, str]]) -> None:
        end = time.monotonic() + duration_s
        await asyncio.sleep(random.uniform(0, period_s))
        async with aiohttp.ClientSession(url, raise_for_status=True) as session:
            while True:
                for path, query in requests:
                    started_at = time.perf_counter()
                    async with session.get(path, params=query) as response:
                        await response.read()
                    latencies_s[path].append(time.perf_counter() - started_at)
                if time.monotonic() + period_s > end:
                    return
                await asyncio.sleep(period_s * random.uniform(0.75, 1.25))

    async def run_all_clients() -> None:
        pages = (
            poll_paths(
                PAGE_INTERVAL_S,
                ("/api/v1/routes", {}),
                ("/api/v1/route", {"route": route}),
                ("/api/v1/arrivals", {"stop": stop}),
            )
            for route, stop in views
        )
        await asyncio.gather(*pages, *(poll_paths(EXPORT_INTERVAL_S, (path, {})) for path in EXPORT_PATHS))

    asyncio.run(run_all_clients())
    return dict(latencies_s)


def iter_tick_batches(remaining: Batch, stream_time: float) -> Iterator[Batch]:
    while True:
        stream_time += TICK_S * SPEED
        batch, remaining = split_batch(remaining, stream_time)
        yield batch


def play_feed(feed: Iterator[Batch], engine: Engine, read_model: ReadModel, duration_s: float) -> list[float]:
    """Return, for each batch, the seconds from its due time until its results can be served."""
    start, latencies_s = time.perf_counter(), []
    for tick in range(1, int(duration_s / TICK_S) + 1):
        batch, due_at = next(feed), start + tick * TICK_S
        time.sleep(max(0.0, due_at - time.perf_counter()))
        read_model.write_result(engine.process_batch(batch))
        latencies_s.append(time.perf_counter() - due_at)
    return latencies_s


def print_latencies(name: str, latencies_s: list[float]) -> None:
    median, p99, maximum = 1000 * np.percentile(latencies_s, (50, 99, 100))
    print(f"{name:32}{len(latencies_s):7,}{median:9.1f}{p99:9.1f}{maximum:9.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=30, help="of each turn")
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()
    configure_gil_switching()
    pings, network = build_large_city(WARM_UP_S + 2 * options.turns * options.seconds * SPEED + 60)
    received = to_seconds(pings["received"])
    warm_up, remaining = split_batch(Batch(pings, received[-1]), received[0] + WARM_UP_S)
    engine, read_model = Engine(network), ReadModel(EngineSettings())
    engine.control.forecasts_every_fix = False  # as in `unbunch live`
    for batch in iter_batches(warm_up.pings):
        read_model.write_result(engine.process_batch(batch))
    patterns = network.patterns[:: len(network.patterns) // options.pages][: options.pages]
    views = [(pattern.route, pattern.stops[-1].id) for pattern in patterns]

    feed = iter_tick_batches(remaining, warm_up.stream_time)
    latencies_s, idle_latencies_s, loaded_latencies_s = defaultdict(list), [], []
    with serve_http(read_model) as url, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(os.getpid).result()
        for _ in range(options.turns):
            idle_latencies_s += play_feed(feed, engine, read_model, options.seconds)
            client_future = pool.submit(run_clients, url, views, options.seconds)
            loaded_latencies_s += play_feed(feed, engine, read_model, options.seconds)
            for path, times in client_future.result().items():
                latencies_s[path] += times
        bus_count = sum(len(partition.get_in_service_slots()) for partition in read_model.get_snapshot().partitions)

    print(f"{bus_count:,} buses in service, {options.pages} pages, load average {os.getloadavg()[0]:.1f}")
    print(f"{'wall time, ms':32}{'count':>7}{'median':>9}{'p99':>9}{'max':>9}")
    api_latencies_s = [latency for path in latencies_s if path not in EXPORT_PATHS for latency in latencies_s[path]]
    print_latencies("API, all requests", api_latencies_s)
    for path in sorted(latencies_s):
        print_latencies(f"  {path}", latencies_s[path])
    print_latencies("pipeline, alone", idle_latencies_s)
    print_latencies("pipeline, with the clients", loaded_latencies_s)


if __name__ == "__main__":
    main()
