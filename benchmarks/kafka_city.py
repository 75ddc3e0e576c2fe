"""A simulated city of any size, made by replicating three routes, and helpers for the Kafka benchmarks."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import orjson
import psutil
import pyarrow as pa
from kafka.errors import KafkaError

from benchmarks.datasets import DATASETS, iter_batches
from tests.support.deployment import Deployment, wait_until
from unbunch.messaging.admin import open_admin_client
from unbunch.models.registry.directory import write_model
from unbunch.models.registry.model import Model
from unbunch.models.trainer import Recipe, Weights
from unbunch.sim.history import simulate_history
from unbunch.streams.network_source import build_network
from unbunch.streams.training.pipeline import train
from unbunch.transit.network.model import Network
from unbunch.transit.timestamps import to_seconds

POLL_MS = 30_000
# By predictor: the array that grows with the network, its axis, and the metadata key that labels that axis.
_PER_ROUTE_WEIGHTS = {"lstm": ("embedding.weight", 0, "routes"), "route": ("profiles", 1, "links")}


@dataclass(frozen=True)
class BenchmarkCity:
    pings: pa.Table
    network: Network
    model: Path

    @property
    def options(self) -> tuple[object, ...]:
        return "--model", self.model, "--device", "cpu"


@cache
def simulate_base_city() -> tuple[pa.Table, Model]:
    history = simulate_history("city")
    network = build_network(lambda: iter_batches(history.pings), history.network.timezone)
    return history.pings, train(lambda: iter_batches(history.pings), network, Recipe(effort=0.05))


def select_pings(start_min: float, minutes: float) -> pa.Table:
    """Return the base city's pings in the `minutes` that follow `start_min`."""
    pings = simulate_base_city()[0]
    elapsed = (to_seconds(pings["received"]) - to_seconds(pings["received"])[0]) / 60
    return pings.filter((elapsed >= start_min) & (elapsed < start_min + minutes))


def replicate_city(pings: pa.Table, copy_count: int, predictor: str, directory: Path) -> BenchmarkCity:
    """Replicate `pings` and the model `copy_count` times. Copies are staggered over the poll interval."""
    model = simulate_base_city()[1]
    copy_indices = np.repeat(np.arange(copy_count), len(pings))
    columns = dict(zip(pings.column_names, pings.take(np.tile(np.arange(len(pings)), copy_count)).columns, strict=True))
    for name in ("route", "vehicle"):
        encoded = pings[name].combine_chunks().dictionary_encode()
        names = [f"{value}-{number}" for number in range(copy_count) for value in encoded.dictionary.to_pylist()]
        columns[name] = pa.array(names).take(
            copy_indices * len(encoded.dictionary) + np.tile(encoded.indices.to_numpy(), copy_count)
        )
    for name in ("time", "received", "feed_eta"):
        columns[name] = pa.compute.add(columns[name], pa.array(copy_indices * POLL_MS // copy_count, pa.duration("ms")))
    table = pa.table(columns, schema=pings.schema).sort_by("received").combine_chunks()

    patterns = [
        replace(pattern, route=f"{pattern.route}-{number}")
        for number in range(copy_count)
        for pattern in model.network.patterns
    ]
    network, weights = replace(model.network, patterns=tuple(patterns)), model.weights[predictor]
    array_name, axis, metadata_key = _PER_ROUTE_WEIGHTS[predictor]
    names = [
        (operator, f"{route}-{number}", *rest)
        for number in range(copy_count)
        for operator, route, *rest in weights.metadata[metadata_key]
    ]
    repeated = np.concatenate([weights.arrays[array_name]] * copy_count, axis)
    weights = Weights({**weights.arrays, array_name: repeated}, {**weights.metadata, metadata_key: names})
    write_model(Model(network, {predictor: weights}, predictor, model.report), directory / "model")
    return BenchmarkCity(table, network, directory / "model")


def load_toronto(ping_count: int, directory: Path) -> BenchmarkCity:
    """Return the first `ping_count` pings of a real archive, with a model trained on them."""
    dataset = DATASETS["toronto"]
    pings = dataset.load_pings()[:ping_count].combine_chunks()
    network = build_network(lambda: iter_batches(pings), dataset.timezone, stops=dataset.stops)
    model = train(lambda: iter_batches(pings), network, Recipe(("lstm",), effort=0.05))
    write_model(Model(network, model.weights, "lstm", model.report), directory / "model")
    return BenchmarkCity(pings, network, directory / "model")


def encode_json_pings(pings: pa.Table) -> list[bytes]:
    """Encode each ping as JSON, with times in milliseconds, which are the fastest to parse."""
    names = [name for name in pings.column_names if pings[name].null_count < len(pings)]
    columns = {
        name: pings[name].cast(pa.int64()) if pa.types.is_timestamp(pings[name].type) else pings[name]
        for name in names
        if name not in ("source", "row")
    }
    rows = pa.table(columns).to_pylist()
    return [orjson.dumps({name: value for name, value in row.items() if value is not None}) for row in rows]


def wait_for_group(deployment: Deployment, name: str, member_count: int) -> None:
    group = deployment.cluster.add_prefix(name)

    def is_stable() -> bool:
        with suppress(KafkaError):  # the broker sets up its coordinator on first use
            (description,) = admin.describe_groups([group]).values()
            return description["group_state"] == "Stable" and len(description["members"]) == member_count
        return False

    with open_admin_client(deployment.cluster) as admin:
        wait_until(lambda: time.sleep(0.5) or is_stable(), f"the group {group}", 300)


def measure_cpu_seconds(*pids: int) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)
