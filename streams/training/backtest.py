"""Trains on the earlier days, streams the later ones, and scores every predictor on the same rows."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from ...models.baselines.trainer import BaselineTrainer
from ...models.evaluation.labels import EtaLabeller
from ...models.evaluation.scores import build_report, build_stop_table, format_iso_time
from ...models.trainer import Recipe
from ...storage.directories import OutputSpec, validate_output_directory
from ...storage.staging import replace_directory
from ...transit.errors import DataError
from ...transit.prediction.etas import Predictor
from ..sinks.run_directory import FORMAT_VERSION, MANIFEST_FILE, has_run_kind
from .passes import ArchivePasses, slice_batches
from .pipeline import train

SCORES_FILE, STOPS_FILE = "backtest.json", "stops.parquet"
BACKTEST_FILES = {MANIFEST_FILE, SCORES_FILE, STOPS_FILE, "report.html", "bunching.csv"}
BACKTEST_OUTPUT = OutputSpec(
    lambda path: path.name in BACKTEST_FILES, SCORES_FILE, is_replaceable=partial(has_run_kind, kind="backtest")
)


@dataclass(frozen=True)
class BacktestResult:
    scores: dict[str, Any]
    stops: pa.Table | None = None


def run_backtest(
    passes: ArchivePasses, test_from: float, config: Recipe, labeller: EtaLabeller | None = None
) -> BacktestResult:
    """Train on the pings before `test_from`, and score the models and baselines on the rest.

    The network of `passes` must not be inferred from the test days. `labeller` can supply other arrivals as the truth.
    """
    network, training_batches = passes.network_index.network, slice_batches(passes.batches, end=test_from)
    model = train(training_batches, network, config, passes.settings, passes.progress)
    baselines = _fit_baselines(passes, test_from)
    models = {name: model.create_predictor(name, config.device) for name in model.weights}
    accumulator = passes.score_predictors("Testing", models | baselines, test_from, labeller=labeller)
    if not accumulator.journey_sums.any():
        raise DataError("no ping from --test-from on is followed by an arrival on a route of the earlier days")
    # A new instance, since a predictor's state has already seen the test days.
    default = {model.default: model.create_predictor(model.default, config.device)} if model.default else {}
    scores = {
        "protocol": "causal",
        "test_from": format_iso_time(test_from, network.timezone),
        "timezone": network.timezone,
        "default": model.default,
        **build_report(accumulator, models),
        "rider_view": passes.score_rider_view("Testing the rider's view", default, test_from),
    }
    return BacktestResult(scores, build_stop_table(accumulator, models))


def _fit_baselines(passes: ArchivePasses, test_from: float) -> dict[str, Predictor]:
    trainer = BaselineTrainer(passes.network_index)
    for tracking, etas in passes.iter_predictions("Timing the baselines", end=test_from):
        trainer.observe_batch(tracking, etas)
    return trainer.create_baselines()


def write_backtest(result: BacktestResult, directory: Path) -> None:
    """Write `result` to `directory`. An earlier backtest is replaced only once this one is complete."""
    validate_output_directory(directory, BACKTEST_OUTPUT)
    with replace_directory(directory, BACKTEST_OUTPUT) as staging:
        (staging / MANIFEST_FILE).write_bytes(orjson.dumps({"unbunch_run": FORMAT_VERSION, "kind": "backtest"}))
        if result.stops is not None:
            pq.write_table(result.stops, staging / STOPS_FILE)
        (staging / SCORES_FILE).write_bytes(orjson.dumps(result.scores, option=orjson.OPT_INDENT_2))
