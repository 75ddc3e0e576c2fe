"""Trains a model: a pass for link statistics, a pass for examples, the fit, and a pass over the validation days."""

import numpy as np

from ...models.evaluation.scores import FALLBACK_NAME, build_report, format_iso_time
from ...models.link_statistics import LinkStatistics
from ...models.registry.model import Model
from ...models.registry.predictors import create_trainer
from ...models.trainer import ProgressCallback, Recipe, TooFewExamplesError, TrainingContext, TrainingResult
from ...transit.errors import DataError
from ...transit.network.index import NetworkIndex
from ...transit.network.model import Network
from ...transit.schedule.service_day import DAY_S, compute_service_seconds
from ...transit.settings import EngineSettings
from .passes import ArchivePasses, BatchSource

VALIDATION_RATIO = 0.2
WEEK_S = 7 * DAY_S
MIN_VALIDATION_PINGS = 1_000_000  # enough to rank the predictors
TOO_FEW_PINGS_MESSAGE = (
    "too few pings are followed by an arrival to train on: give a longer archive, or replay with no --model"
)


def choose_validation_start(minutes: np.ndarray, ping_counts: np.ndarray, timezone: str) -> float:
    """Return the time after which about VALIDATION_RATIO of the pings lie: the start of a service day, if one is near.

    `ping_counts` has the number of pings in each of `minutes`.
    """
    later_ratio = 1 - (np.cumsum(ping_counts) - ping_counts) / ping_counts.sum()
    deviation = np.abs(later_ratio - VALIDATION_RATIO)
    day_starts = np.flatnonzero(np.diff(compute_service_seconds(minutes, timezone) // DAY_S)) + 1
    day_starts = day_starts[deviation[day_starts] <= 0.75 * VALIDATION_RATIO]
    return float(minutes[day_starts[deviation[day_starts].argmin()] if len(day_starts) else deviation.argmin()])


def choose_validation_end(minutes: np.ndarray, ping_counts: np.ndarray, start: float) -> float:
    """Return the end of the first full week from `start` by which MIN_VALIDATION_PINGS were received, or infinity."""
    reached_at = minutes[np.cumsum(ping_counts * (minutes >= start)) >= MIN_VALIDATION_PINGS].min(initial=np.inf)
    return float(start + WEEK_S * np.ceil((reached_at + 60 - start) / WEEK_S))


def train(
    batches: BatchSource,
    network: Network,
    config: Recipe | None = None,
    settings: EngineSettings | None = None,
    progress: ProgressCallback = lambda stage_name, fraction: None,
) -> Model:
    """Train the predictors in `config`, and make the most accurate one the default.

    `batches` is called once for each pass, and must yield the same batches each time.
    """
    passes = ArchivePasses(batches, NetworkIndex(network), settings or EngineSettings(), progress)
    minutes, ping_counts = passes.pings_per_minute
    if not len(minutes) or not network.patterns:
        raise DataError(TOO_FEW_PINGS_MESSAGE)
    start = choose_validation_start(minutes, ping_counts, network.timezone)
    config, end = config or Recipe(), choose_validation_end(minutes, ping_counts, start)
    results = _fit_predictors(passes, config, start)

    held_out = Model(network, {name: result.held_out for name, result in results.items()}, None, {})
    predictors = {name: held_out.create_predictor(name, config.device) for name in results}
    accumulator = passes.score_predictors("Validating", predictors, start, end)
    if not accumulator.journey_sums.any():
        raise DataError(TOO_FEW_PINGS_MESSAGE)
    scores = build_report(accumulator, results)
    # Reversed, so that plain link times win a tie.
    best = min(scores["predictors"][::-1], key=lambda entry: entry["overall"]["mae_s"])["name"]
    summary = {
        "pings": int(ping_counts.sum()),
        "from": format_iso_time(minutes[0], network.timezone),
        "validation_from": format_iso_time(start, network.timezone),
        "to": format_iso_time(minutes[-1], network.timezone),
        "seed": config.seed,
        "too_few_examples": [name for name in config.predictors if name not in results],
        **scores,
    }
    final = {name: result.final for name, result in results.items()}
    return Model(network, final, None if best == FALLBACK_NAME else best, summary)


def _fit_predictors(passes: ArchivePasses, config: Recipe, validation_from: float) -> dict[str, TrainingResult]:
    statistics = LinkStatistics(passes.network_index, validation_from)
    for tracking in passes.iter_tracking("Timing the links"):
        statistics.observe_arrivals(tracking)
    ping_count = int(passes.pings_per_minute[1].sum())
    context = TrainingContext(passes.network_index, config, ping_count, validation_from, statistics, passes.progress)
    trainers = {name: create_trainer(name, context) for name in config.predictors}
    for tracking, etas in passes.iter_predictions("Gathering examples"):
        for trainer in trainers.values():
            trainer.observe_batch(tracking, etas)
    results = {}
    for name in list(trainers):
        try:
            results[name] = trainers.pop(name).fit_weights()
        except TooFewExamplesError:
            continue
    if not results:
        raise DataError(TOO_FEW_PINGS_MESSAGE)
    return results
