"""Throughput through Kafka with the LSTM on every ping, against baselines on the same cores.

Each variant starts with its input in Kafka, and is timed until Kafka has its last advice.
"""

import argparse
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import pyarrow as pa
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.datasets import iter_batches
from benchmarks.kafka_city import (
    BenchmarkCity,
    encode_json_pings,
    load_toronto,
    measure_cpu_seconds,
    replicate_city,
    select_pings,
    wait_for_group,
)
from tests.broker import Broker
from tests.support.deployment import Deployment, wait_until
from unbunch.messaging.routing import RoutePartitioner
from unbunch.replay.archive import BATCH_ROWS
from unbunch.replay.kafka.publisher import coalesce_batches, publish
from unbunch.transit.pings import Batch

PARTITIONS = 8
ONE_BY_ONE_PINGS = 20_000  # a million would take that baseline 15 minutes


class Throughput(NamedTuple):
    pings_per_s: float
    cpu_us: dict[str, float]  # for each ping
    stop_event_digest: int | None


def measure_frames(
    broker: Broker, city: BenchmarkCity, directory: Path, worker_count: int, is_publishing: bool = False
) -> Throughput:
    """Measure unbunch on frames. With `is_publishing`, the publisher is timed too, on the same cores."""
    with Deployment(broker.address, directory, PARTITIONS) as deployment:
        group = [deployment.start_worker(*city.options) for _ in range(worker_count)]
        wait_for_group(deployment, "workers", worker_count)
        # A first, short run, so that no process is still loading its compiled code.
        control = deployment.start_control("--exit")
        publish(iter_batches(city.pings[:20_000]), city.network, deployment.cluster, "warming up")
        control.assert_success()
        control = deployment.start_control("--exit", "--json")
        control.expect_output("Controlling")
        start_offsets = deployment.fetch_end_offsets("stop-events")
        pids = {"publisher": [os.getpid()], "workers": [worker.pid for worker in group], "broker": [broker.process.pid]}
        pids["control"], cpu_s = [control.pid], {}

        def is_finished() -> bool:
            if is_done := "accepted" in control.output:
                return is_done
            cpu_s.update(_measure_cpu_by_role(pids))
            return False

        send = partial(publish, _make_archive_batches(city.pings), city.network, deployment.cluster, "timed")
        if not is_publishing:
            for worker in group:
                worker.send_signal(signal.SIGSTOP)
            send()
            del pids["publisher"]
        start_cpu_s, started_at = _measure_cpu_by_role(pids), time.perf_counter()
        for worker in group:
            worker.send_signal(signal.SIGCONT)
        with ThreadPoolExecutor(1) as executor:
            if is_publishing:
                executor.submit(send)
            wait_until(is_finished, "the run", 600)
            seconds, ping_count = time.perf_counter() - started_at, len(city.pings)
        control.assert_success()
        cpu_us = _compute_cpu_us(start_cpu_s, cpu_s, ping_count)
        return Throughput(ping_count / seconds, cpu_us, _hash_stop_events(deployment, start_offsets))


def measure_json_pings(broker: Broker, city: BenchmarkCity, directory: Path) -> Throughput:
    """Measure unbunch on JSON pings. Control exposes its count at checkpoints, which adds a second or two."""
    with Deployment(broker.address, directory, PARTITIONS) as deployment:
        _send_json(deployment, "pings", [city.pings])
        control = deployment.start_control()
        control.expect_output("Controlling")
        worker = deployment.start_worker(*city.options)
        worker.expect_output("Working on")
        pids = {"workers": [worker.pid], "broker": [broker.process.pid], "control": [control.pid]}
        start_cpu_s, started_at = _measure_cpu_by_role(pids), time.perf_counter()
        ping_count = len(city.pings)
        wait_until(lambda: time.sleep(1) or control.read_metric("unbunch_pings_total") == ping_count, "the run", 600)
        cpu_us = _compute_cpu_us(start_cpu_s, _measure_cpu_by_role(pids), ping_count)
        return Throughput(ping_count / (time.perf_counter() - started_at), cpu_us, None)


def measure_baseline(broker: Broker, city: BenchmarkCity, directory: Path, name: str, process_count: int) -> Throughput:
    from benchmarks import kafka_baselines

    pings = city.pings[:ONE_BY_ONE_PINGS] if name == "faust_one_by_one" else city.pings
    tables = RoutePartitioner(city.network, PARTITIONS).partition_pings(pings)
    spawn_context = multiprocessing.get_context("spawn")
    with Deployment(broker.address, directory, PARTITIONS) as deployment:
        counts = list(map(len, tables))
        job = kafka_baselines.BaselineJob(
            deployment.cluster, city.model, counts, spawn_context.Event(), spawn_context.Value("q")
        )
        group = [
            spawn_context.Process(target=getattr(kafka_baselines, f"run_{name}"), args=(job,))
            for _ in range(process_count)
        ]
        try:
            for process in group:
                process.start()
            wait_for_group(deployment, "baseline", process_count)
            if name == "quix_on_frames":
                publish(_make_archive_batches(pings), city.network, deployment.cluster, "timed")
            else:
                _send_json(deployment, "frames", tables)
            pids = {"workers": [process.pid for process in group], "broker": [broker.process.pid]}
            start_cpu_s, started_at = _measure_cpu_by_role(pids), time.perf_counter()
            job.start_event.set()
            wait_until(lambda: job.done_count.value >= len(pings) or not group[0].is_alive(), name, 600)
            assert job.done_count.value >= len(pings), f"{name} stopped early"
            seconds = time.perf_counter() - started_at
            cpu_us = _compute_cpu_us(start_cpu_s, _measure_cpu_by_role(pids), len(pings))
        finally:
            for process in group:
                process.kill()
        stop_events = _hash_stop_events(deployment, [0] * PARTITIONS) if pings is city.pings else None
        return Throughput(len(pings) / seconds, cpu_us, stop_events)


def _measure_cpu_by_role(pids: dict[str, list[int]]) -> dict[str, float]:
    return {role: measure_cpu_seconds(*role_pids) for role, role_pids in pids.items()}


def _compute_cpu_us(start_cpu_s: dict[str, float], end_cpu_s: dict[str, float], ping_count: int) -> dict[str, float]:
    return {role: (end_cpu_s[role] - start_s) / ping_count * 1e6 for role, start_s in start_cpu_s.items()}


def _make_archive_batches(pings: pa.Table) -> Iterator[Batch]:
    """Return `pings` in the batches that `unbunch replay --kafka` sends."""
    return coalesce_batches(iter_batches(pings, BATCH_ROWS), PARTITIONS)


def _send_json(deployment: Deployment, topic: str, tables: list[pa.Table]) -> None:
    producer = Producer({"bootstrap.servers": deployment.cluster.address, "linger.ms": 50})
    for partition, table in enumerate(tables):
        for start in range(0, len(table), 50_000):
            for ping in encode_json_pings(table.slice(start, 50_000)):
                producer.produce(deployment.cluster.add_prefix(topic), ping, partition=partition)
            producer.flush()


def _hash_stop_events(deployment: Deployment, start_offsets: list[int]) -> int:
    topic = deployment.cluster.add_prefix("stop-events")
    expected_count = sum(deployment.fetch_end_offsets("stop-events")) - sum(start_offsets)
    consumer = Consumer({"bootstrap.servers": deployment.cluster.address, "group.id": f"{topic}.check"})
    consumer.assign([TopicPartition(topic, *partition_offset) for partition_offset in enumerate(start_offsets)])
    events = []
    while len(events) < expected_count:
        events += (message.value().rpartition(b',"run"')[0] for message in consumer.consume(50_000, 0.2))
    consumer.close()
    return hash(frozenset(events))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pings", type=int, default=1_000_000, help="at least this many")
    parser.add_argument("--toronto", action="store_true", help="real pings, not simulated ones")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="variants, such as ours_2 or quix_on_json")
    options, cores = parser.parse_args(), len(os.sched_getaffinity(0))
    os.environ["OMP_NUM_THREADS"] = "1"
    variants: dict[str, Callable[..., Throughput]] = {
        **{f"ours_{worker_count}": partial(measure_frames, worker_count=worker_count) for worker_count in (1, 2, 4)},
        "ours_2_publishing": partial(measure_frames, worker_count=2, is_publishing=True),
        "ours_on_json": measure_json_pings,
        **{
            name: partial(measure_baseline, name=name, process_count=min(cores, 4))
            for name in ("quix_on_json", "quix_on_frames", "faust_one_by_one")
        },
    }
    runs: dict[str, list[Throughput]] = {name: [] for name in options.only or variants}
    with tempfile.TemporaryDirectory() as directory, Broker(Path(directory, "broker")) as broker:
        if options.toronto:
            city = load_toronto(options.pings, Path(directory))
        else:
            day = select_pings(0, 24 * 60)
            city = replicate_city(day, -(-options.pings // len(day)), "lstm", Path(directory))
        source, route_count = "real" if options.toronto else "simulated", len(city.pings["route"].unique())
        print(f"{len(city.pings):,} {source} pings on {route_count} routes, {cores} cores")
        for repeat in range(options.repeats):
            for name, results in runs.items():
                results.append(variants[name](broker, city, Path(directory, f"{name}-{repeat}")))
    assert len({run.stop_event_digest for results in runs.values() for run in results} - {None}) <= 1, (
        "stop events differ"
    )
    rates = {name: median(run.pings_per_s for run in results) for name, results in runs.items()}
    reference_rate = rates.get("ours_2", float("nan"))
    for name, results in runs.items():
        cpu = ", ".join(f"{part} {median(run.cpu_us[part] for run in results):.1f}" for part in results[0].cpu_us)
        spread = " ".join(f"{run.pings_per_s:,.0f}" for run in results)
        print(f"{name:18}{rates[name]:>9,.0f} pings/s, of {spread}; ours_2 is {reference_rate / rates[name]:.2f}x")
        print(f"{'':18}CPU µs a ping: {cpu}")


if __name__ == "__main__":
    main()
