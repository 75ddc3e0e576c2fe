"""Writes a model, a run and a checkpoint in the current formats: `python -m tests.support.formats`.

Run it when a format version changes, and keep the earlier directories for as long as they must open.
"""

import shutil
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.datasets import iter_batches, write_pings
from unbunch.models.registry import directory as model_directory
from unbunch.models.trainer import Recipe
from unbunch.sim.history import simulate_history
from unbunch.sim.scenario import load_scenario
from unbunch.storage import checkpoint
from unbunch.streams.engine import Engine
from unbunch.streams.network_source import build_network
from unbunch.streams.runners.embedded import run_embedded
from unbunch.streams.sinks import run_directory
from unbunch.streams.sinks.summary import RunSummary
from unbunch.streams.training.pipeline import train
from unbunch.transit.pings import PING_SCHEMA, build_table
from unbunch.transit.settings import EngineSettings

STORED_DIRECTORY = Path(__file__).parent.with_name("stored")
CURRENT_VERSIONS = {
    "model": model_directory.FORMAT_VERSION,
    "run": run_directory.FORMAT_VERSION,
    "checkpoint": checkpoint.ENVELOPE.version,
}


def read_stored_pings():
    """Return the simulated pings of the fixtures. The stored checkpoint follows their first half."""
    table = pq.read_table(STORED_DIRECTORY / "simulated-pings.parquet")
    return build_table(PING_SCHEMA, dict(zip(table.column_names, table.columns, strict=True)))


def main():
    STORED_DIRECTORY.mkdir(exist_ok=True)
    if not (STORED_DIRECTORY / "simulated-pings.parquet").exists():
        pings = simulate_history(load_scenario("small")).pings
        write_pings(pings[:1500], STORED_DIRECTORY / "simulated-pings.parquet")
    pings, settings = read_stored_pings(), EngineSettings()
    network = build_network(lambda: iter_batches(pings), "UTC")
    paths = {name: STORED_DIRECTORY / f"{name}-{version}" for name, version in CURRENT_VERSIONS.items()}
    for path in paths.values():
        shutil.rmtree(path, ignore_errors=True)
    model_directory.write_model(train(lambda: iter_batches(pings), network, Recipe(effort=0.05)), paths["model"])

    summary = RunSummary(settings.headways)
    with run_directory.RunDirectory(paths["run"], settings, summary=summary, simulated=True) as sink:
        run_embedded(iter_batches(pings), Engine(network), [summary, sink])

    engine = Engine(network)
    with run_directory.RunDirectory(paths["checkpoint"], settings, etas=False, simulated=True) as sink:
        sink.write_result(engine.process_batch(next(iter_batches(pings, len(pings) // 2))))
        sink.write_checkpoint(engine.state.create_snapshot())


if __name__ == "__main__":
    main()
