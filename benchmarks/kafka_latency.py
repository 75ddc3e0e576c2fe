"""Latency from publishing a ping to its advice being in Kafka, at a steady rate, checkpoints included."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
import orjson
import psutil
from confluent_kafka import Producer

from benchmarks.datasets import iter_batches
from benchmarks.kafka_city import (
    POLL_MS,
    BenchmarkCity,
    encode_json_pings,
    measure_cpu_seconds,
    replicate_city,
    select_pings,
    wait_for_group,
)
from tests.broker import Broker
from tests.support.deployment import Deployment, wait_until
from unbunch.messaging.admin import open_admin_client
from unbunch.messaging.latest_run import read_latest_run
from unbunch.replay.kafka.publisher import publish
from unbunch.streams.kafka.ingest_processor import FEED
from unbunch.streams.kafka.prediction_frames import decode_prediction_frame
from unbunch.transit.pings import Batch, split_batch
from unbunch.transit.timestamps import to_seconds

WARM_UP_MIN = 6  # published at full speed, so that every bus is on a journey
STABILIZATION_S = 10
TIME_FIELDS = {"advice": "time", "stop-events": "known_at"}

# Maps the `received` times of pings to the wall-clock times at which they were due to be sent.
DueTimeFunction = Callable[[np.ndarray], np.ndarray]


def send_frames(
    deployment: Deployment, city: BenchmarkCity, remaining: Batch, start: float, tick_s: float
) -> DueTimeFunction:
    """Publish as `replay --speed` and `live` do. The latency of a late batch counts from when it was due."""
    ticks, stream_times, origin = [], np.arange(start + tick_s, remaining.stream_time + tick_s, tick_s), 0.0
    for stream_time in stream_times:
        tick, remaining = split_batch(remaining, stream_time)
        ticks.append(tick)

    def generate_batches() -> Iterator[Batch]:
        nonlocal origin
        origin = time.time() - start
        for tick in ticks:
            time.sleep(max(0.0, origin + tick.stream_time - time.time()))
            yield tick

    publish(generate_batches(), city.network, deployment.cluster, FEED, live=True)
    return lambda received: origin + stream_times[np.searchsorted(stream_times, received - 1e-4)]


def send_json_pings(deployment: Deployment, remaining: Batch, start: float) -> DueTimeFunction:
    """Publish as an external producer would: one JSON message for each ping, at its `received` time."""
    producer = Producer({"bootstrap.servers": deployment.cluster.address})
    pings = list(zip(to_seconds(remaining.pings["received"]).tolist(), encode_json_pings(remaining.pings), strict=True))
    topic, origin = deployment.cluster.add_prefix("pings"), time.time() - start
    for received, ping in pings:
        if (early_s := origin + received - time.time()) > 0:
            time.sleep(early_s)
        producer.produce(topic, ping)
        producer.poll(0)
    producer.flush()
    return lambda received: origin + received


def _wait_for_control(deployment: Deployment) -> None:
    """Wait by comparing offsets, since scraping the metrics of thousands of routes would delay control."""
    group = deployment.cluster.add_prefix("control")

    def is_caught_up() -> bool:
        time.sleep(1)
        latest = read_latest_run(deployment.reader, deployment.topics.partition_count)
        assert latest is not None
        for partition, tail in latest.tails.items():
            header = deployment.reader.find_latest(
                ("forecasts", partition), lambda payload: decode_prediction_frame(payload.value)[0]
            )
            if not header or header.stream_time < tail.header.stream_time:
                return False
        commits = admin.list_group_offsets(group)[group]
        return sum(commit.offset for commit in commits.values()) == sum(deployment.fetch_end_offsets("forecasts"))

    with open_admin_client(deployment.cluster) as admin:
        wait_until(is_caught_up, "control to catch up", 900)


def _print_latency(
    deployment: Deployment,
    name: str,
    start_offsets: list[int],
    get_due_times: DueTimeFunction,
    span: tuple[float, float],
) -> None:
    timestamps = [
        (datetime.fromisoformat(orjson.loads(message.value)[TIME_FIELDS[name]]).timestamp(), message.timestamp)
        for partition, offset_range in enumerate(zip(start_offsets, deployment.fetch_end_offsets(name), strict=True))
        for message in deployment.reader.read_messages((name, partition), *offset_range)
    ]
    known_at, stored_at = np.array([pair for pair in timestamps if span[0] < pair[0] <= span[1]]).T
    median, p99, maximum = np.percentile(1000 * (stored_at - get_due_times(known_at)), [50, 99, 100])
    print(f"{name:12}{len(known_at):,} messages: median {median:.0f} ms, p99 {p99:.0f} ms, max {maximum:.0f} ms")


def measure_latency(deployment: Deployment, city: BenchmarkCity, options: argparse.Namespace) -> None:
    groups = {
        "workers": [deployment.start_worker(*city.options) for _ in range(options.workers)],
        "control": [deployment.start_control()],
    }
    received = to_seconds(city.pings["received"])
    start = received[0] + 60 * WARM_UP_MIN
    warm_up, remaining = split_batch(Batch(city.pings, received[-1]), start)
    remaining = split_batch(remaining, start + STABILIZATION_S + options.seconds)[0]
    wait_for_group(deployment, "workers", options.workers)
    publish(iter_batches(warm_up.pings), city.network, deployment.cluster, FEED, live=True)
    _wait_for_control(deployment)

    start_offsets = {name: deployment.fetch_end_offsets(name) for name in TIME_FIELDS}
    start_cpu_s = {name: measure_cpu_seconds(*(process.pid for process in group)) for name, group in groups.items()}
    if options.json:
        get_due_times = send_json_pings(deployment, remaining, start)
    else:
        get_due_times = send_frames(deployment, city, remaining, start, options.tick)
    print(
        f"{len(remaining.pings) / (remaining.stream_time - start):,.0f} simulated pings/s"
        f" from {len(remaining.pings['vehicle'].unique()):,} buses on {len(remaining.pings['route'].unique()):,} routes"
    )
    usage = {
        name: (
            (measure_cpu_seconds(*(process.pid for process in group)) - start_cpu_s[name])
            / (remaining.stream_time - start),
            sum(psutil.Process(process.pid).memory_info().rss for process in group) / 1e9,
        )
        for name, group in groups.items()
    }
    _wait_for_control(deployment)
    for name, (cores, gigabytes) in usage.items():
        checkpoint_mb = sum(process.read_metric("unbunch_checkpoint_bytes") for process in groups[name]) / 1e6
        print(f"{name:12}{cores:.2f} cores, {gigabytes:.2f} GB, checkpoints of {checkpoint_mb:.0f} MB")
    for name in TIME_FIELDS:
        _print_latency(
            deployment, name, start_offsets[name], get_due_times, (start + STABILIZATION_S, remaining.stream_time)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=2000, help="pings a second; a bus reports every 30 s")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--tick", type=float, default=0.25, help="seconds between batches")
    parser.add_argument("--json", action="store_true", help="send a JSON message for each ping instead")
    parser.add_argument("--partitions", type=int, default=8)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    minutes = WARM_UP_MIN + (STABILIZATION_S + options.seconds + POLL_MS / 1000) / 60
    pings = select_pings(120, minutes)
    with (
        tempfile.TemporaryDirectory() as directory,
        Broker(Path(directory, "broker"), properties={"log.message.timestamp.type": "LogAppendTime"}) as broker,
        Deployment(broker.address, directory, options.partitions) as deployment,
    ):
        copies = -(-options.rate * minutes * 60 // len(pings))
        measure_latency(deployment, replicate_city(pings, int(copies), "route", Path(directory)), options)


if __name__ == "__main__":
    main()
