"""Trains the LSTM on windows from the stream, each labelled with the arrival at its next stop."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from ...storage.column_spool import ColumnSpool
from ...transit.prediction.etas import Etas
from ...transit.schedule.service_day import DAY_S
from ...transit.timestamps import to_local_seconds
from ...transit.tracking.tracker import TrackingResult
from ..evaluation.labels import EtaLabeller, get_predicted_visits
from ..link_statistics import get_weekdays
from ..names import get_route_names
from ..trainer import ProgressCallback, Recipe, TooFewExamplesError, TrainingContext, TrainingResult, Weights
from ..training_loop import export_weights, fit_net
from .features import HOUR, WEEKDAY, WEEKDAY_ENCODING, LstmWindowBuilder, standardise_windows
from .net import MultiRouteLstm

LEARNING_RATE, BATCH_SIZE, MAX_EPOCHS, EARLY_STOP_EPOCHS = 1e-3, 512, 20, 3
TARGET_EXAMPLE_COUNT = 2_000_000
CPU_EPOCH_SIZE = 30_000  # examples, resampled for each epoch
MAX_PASSES = 4
MIN_EXAMPLES = 100  # for training, and for validation
INTERVAL_LEVELS = 12
CHUNK_SIZE = 65_536  # examples standardised at a time

LossFunction = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class LstmExamples(NamedTuple):
    routes: np.ndarray
    windows: np.ndarray
    time: np.ndarray
    seconds: np.ndarray

    def select_rows(self, rows: np.ndarray) -> "LstmExamples":
        return LstmExamples(*(column[rows] for column in self))


def fit_scaling(windows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the mean and standard deviation of each feature at the last time step of `windows`."""
    finite_columns = (column[np.isfinite(column)].astype(np.float64) for column in windows[:, -1].T)
    moments = [(column.mean(), max(column.std(), 1e-3)) if len(column) else (0.0, 1.0) for column in finite_columns]
    mean, deviation = np.transpose(moments)
    # An archive of mornings, or of one day, must not make other hours and days look extreme.
    deviation[HOUR.start :] = deviation[HOUR.start :].clip(min=0.5)
    return {"mean": mean.astype(np.float32), "deviation": deviation.astype(np.float32)}


def train_lstm(
    training: LstmExamples,
    validation: LstmExamples,
    route_count: int,
    loss: LossFunction,
    config: Recipe,
    progress: ProgressCallback,
) -> MultiRouteLstm:
    """Train a net with the published hyperparameters. The windows must be standardised."""
    torch.manual_seed(config.seed)
    generator = np.random.default_rng(config.seed)
    net = MultiRouteLstm(route_count).to(config.device)
    # Initialising the bias to the median label saves the epochs needed to learn it.
    torch.nn.init.constant_(net.output.bias, float(np.median(training.seconds)) / 60)
    max_examples = round(CPU_EPOCH_SIZE * config.effort) + BATCH_SIZE if config.device == "cpu" else None
    validation_rows = generator.permutation(len(validation.time))[: max_examples and max_examples // 2]
    validation = validation.select_rows(validation_rows)

    def iter_losses(_: int) -> Iterator[torch.Tensor]:
        # One pass over a small archive is too few steps to judge progress by.
        pass_count = np.clip(round(CPU_EPOCH_SIZE * config.effort / len(training.time)), 1, MAX_PASSES)
        rows = generator.permutation(pass_count * len(training.time))[:max_examples] // pass_count
        sample = training.select_rows(rows)
        columns = (sample.routes, sample.windows, sample.seconds / 60)
        chunks = (torch.from_numpy(column).to(config.device).split(BATCH_SIZE) for column in columns)
        return (loss(net(routes, windows), minutes) for routes, windows, minutes in zip(*chunks, strict=True))

    def compute_validation_loss() -> float:
        minutes = net.predict_minutes(validation.routes, validation.windows)
        return float(loss(torch.from_numpy(minutes), torch.from_numpy(validation.seconds / 60)))

    optimiser = torch.optim.Adam(net.parameters(), LEARNING_RATE)
    on_progress = partial(progress, "Training the LSTM")
    fit_net(net, optimiser, iter_losses, compute_validation_loss, MAX_EPOCHS, EARLY_STOP_EPOCHS, on_progress)
    return net


class LstmTrainer:
    def __init__(self, context: TrainingContext) -> None:
        self._context, self._generator = context, np.random.default_rng(context.config.seed)
        self._window_builder = LstmWindowBuilder(context.network_index.network.timezone)
        self._labeller: EtaLabeller[tuple[np.ndarray, np.ndarray, np.ndarray]] = EtaLabeller()
        self._training_spool, self._validation_spool = ColumnSpool(), ColumnSpool()

    def observe_batch(self, tracking: TrackingResult, etas: Etas) -> None:
        fixes, windows = self._window_builder.build_windows(tracking, etas)
        sampled = self._context.sample_pings(len(fixes), TARGET_EXAMPLE_COUNT, self._generator)
        fixes = fixes[sampled]
        visits = get_predicted_visits(tracking, etas, fixes, etas.offsets[fixes])
        payload = tracking.fixes["route"][fixes], windows[sampled], visits.time
        for columns, seconds in self._labeller.label_batch(tracking, visits, payload):
            examples = LstmExamples(*columns, seconds)
            is_labelled, is_validation = np.isfinite(seconds), examples.time >= self._context.validation_from
            self._training_spool.append_chunk(examples.select_rows(is_labelled & ~is_validation))
            self._validation_spool.append_chunk(examples.select_rows(is_labelled & is_validation))

    def fit_weights(self) -> TrainingResult:
        context = self._context
        training = LstmExamples(*self._training_spool.read_columns())
        validation = LstmExamples(*self._validation_spool.read_columns())
        routes = np.unique(training.routes)
        validation = validation.select_rows(np.isin(validation.routes, routes))
        if min(len(training.time), len(validation.time)) < MIN_EXAMPLES:
            raise TooFewExamplesError
        self._resample_weekdays(training)
        scales = fit_scaling(training.windows)
        for examples in (training, validation):
            examples.routes[:] = np.searchsorted(routes, examples.routes)
            for windows in np.split(examples.windows, range(CHUNK_SIZE, len(examples.time), CHUNK_SIZE)):
                windows[:] = standardise_windows(windows, **scales)
        # An ETA is a median, so the loss is the absolute error, where the paper has the squared.
        net = train_lstm(training, validation, len(routes), torch.nn.L1Loss(), context.config, context.progress)
        validation = validation.select_rows(self._generator.permutation(len(validation.time))[:CPU_EPOCH_SIZE])
        interval = _fit_interval(60 * net.predict_minutes(validation.routes, validation.windows), validation.seconds)
        names = get_route_names(context.network_index)
        metadata = {"timezone": context.network_index.network.timezone, "routes": [names[route] for route in routes]}
        weights = Weights({**export_weights(net), **scales, "interval": interval}, metadata)
        return TrainingResult(weights, weights)

    def _resample_weekdays(self, examples: LstmExamples) -> None:
        """Randomise the weekday feature unless each weekday occurs twice, so that single days are not overfitted."""
        local_s = to_local_seconds(examples.time, self._context.network_index.network.timezone)
        days = np.unique(local_s // DAY_S) * DAY_S
        if np.bincount(get_weekdays(days), minlength=7).min() >= 2:
            return
        is_weekend = get_weekdays(local_s) >= 5
        first, last = (np.where(is_weekend, 5, 0), np.where(is_weekend, 7, 5)) if np.ptp(is_weekend * 1) else (0, 7)
        examples.windows[..., WEEKDAY] = WEEKDAY_ENCODING[self._generator.integers(first, last, len(local_s)), None]


def _fit_interval(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return [3, level]: levels of the prediction, and the 10th and 90th percentiles of the error at each."""
    groups = np.array_split(np.argsort(predicted), min(INTERVAL_LEVELS, len(actual) // MIN_EXAMPLES))
    return np.array(
        [(np.median(predicted[rows]), *np.quantile((actual - predicted)[rows], (0.1, 0.9))) for rows in groups]
    ).T
