"""Models, runs and checkpoints of every stored format version still open."""

import shutil

import pandas as pd
import pytest

from benchmarks.datasets import iter_batches
from tests.support.assertions import read_summary
from tests.support.formats import CURRENT_VERSIONS, STORED_DIRECTORY, read_stored_pings
from unbunch.models.registry.directory import ModelFolder
from unbunch.streams.engine import Engine
from unbunch.streams.sinks.run_directory import read_checkpoint
from unbunch.transit.network.serialization import deserialize_network
from unbunch.transit.prediction.etas import SOURCE_NAMES
from unbunch.transit.tracking.records import RUNNING


def parametrize_versions(kind):
    return pytest.mark.parametrize(
        "directory", [STORED_DIRECTORY / f"{kind}-{n + 1}" for n in range(CURRENT_VERSIONS[kind])], ids=str
    )


@parametrize_versions("model")
def test_a_stored_model_predicts(directory):
    model = ModelFolder(directory)
    assert "lstm" in model.weights
    for name in model.weights:
        result = Engine(model.network, predictor=model.create_predictor(name)).process_batch(
            next(iter_batches(read_stored_pings()))
        )
        assert result.fallback_count == 0 and SOURCE_NAMES.index(name) in result.etas.source


@parametrize_versions("run")
def test_a_stored_run_gives_its_tables_and_a_report(directory, unbunch, tmp_path):
    assert read_summary(directory)["read"] == len(read_stored_pings())
    for name in ("stop_events", "etas", "headways", "advice"):
        assert len(pd.read_parquet(directory / f"{name}.parquet")["vehicle"]) > 0
    shutil.copytree(directory, tmp_path / "run")
    assert not unbunch("report", tmp_path / "run").code
    assert (tmp_path / "run" / "report.html").exists()


@parametrize_versions("checkpoint")
def test_journeys_continue_from_a_stored_checkpoint(directory):
    engine = Engine(deserialize_network((directory / "network.bin").read_bytes()))
    engine.state.restore_snapshot(read_checkpoint(directory).arrays)
    pings = read_stored_pings()
    fixes = engine.process_batch(next(iter_batches(pings[len(pings) // 2 :], 20))).tracking.fixes
    journeys = fixes["journey"][fixes["phase"] == RUNNING]
    earlier = pd.read_parquet(directory / "stop_events.parquet")["journey"]
    assert len(journeys) > 5 and set(journeys) <= set(earlier)
