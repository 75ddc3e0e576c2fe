"""Trains the graph nets on the stop events from the stream."""

from dataclasses import asdict

import numpy as np

from ...transit.prediction.etas import Etas
from ...transit.tracking.tracker import TrackingResult
from ..names import QualifiedName
from ..trainer import TooFewExamplesError, TrainingContext, TrainingResult, Weights
from ..training_loop import export_weights
from .collector import TimingCollector
from .discrete_features import Vocabulary, build_vocabulary
from .loaded_net import SITE_NAME_GETTERS
from .sampling import build_evaluation_slice, build_training_slices, sample_windows
from .series import GraphTask, PatternSeries
from .timings import get_pattern_sites
from .training_loop import GraphTrainingSettings, fit_forecaster
from .usual_times import UsualTimes

MIN_CELL_COUNT = 50  # for training, and for validation
MIN_BUS_COUNT = 3  # for a link's or a stop's usual time to be used


class GraphTrainer:
    """Fits one net for each GraphTask. A *site* is a link or a stop, and a *cell* is a site at one tick."""

    def __init__(self, context: TrainingContext) -> None:
        self._context, self._settings = context, GraphTrainingSettings.derive_from_config(context.config)
        self._collector = TimingCollector(context.network_index, context.validation_from)

    def observe_batch(self, tracking: TrackingResult, etas: Etas) -> None:
        self._collector.observe_batch(tracking)

    def fit_weights(self) -> TrainingResult:
        series = {task: self._collector.build_series(task) for task in GraphTask}
        if not series[GraphTask.TRAVEL]:
            raise TooFewExamplesError
        conditions = next(iter(series[GraphTask.TRAVEL].values())).conditions  # the same in every series
        vocabulary = build_vocabulary(conditions, self._context.validation_from)
        weights = Weights({}, {"labels": vocabulary, "without": list(self._settings.ablations), "sites": {}})
        for task in GraphTask:
            if series[task]:
                arrays, weights.metadata["sites"][task.value] = self._fit_task(task, series[task], vocabulary)
                weights.arrays.update({f"{task}.{name}": array for name, array in arrays.items()})
        return TrainingResult(held_out=weights, final=weights)  # the nets are not refitted on all days

    def _fit_task(
        self, task: GraphTask, series: dict[int, PatternSeries], vocabulary: Vocabulary
    ) -> tuple[dict[str, np.ndarray], list[QualifiedName]]:
        """Return the trained arrays for `task`, and the names of the sites that its usual times cover."""
        context, settings, split_time = self._context, self._settings, self._context.validation_from
        training_slices = [part for item in series.values() for part in build_training_slices(item, split_time)]
        validation_slices = [
            build_evaluation_slice(item, fitted_until=split_time, start_time=split_time) for item in series.values()
        ]
        training = sample_windows(training_slices, vocabulary, settings.max_cells, settings.seed)
        validation = sample_windows(validation_slices, vocabulary, settings.max_cells / 4, settings.seed)
        if min(sum(map(len, training)), sum(map(len, validation))) < MIN_CELL_COUNT:
            raise TooFewExamplesError
        forecaster = fit_forecaster(task, training, validation, settings, context.progress)

        sites = np.concatenate([get_pattern_sites(context.network_index, pattern, task) for pattern in series])
        bus_counts = np.concatenate([_count_buses(item, split_time) for item in series.values()])
        sites, columns = np.unique(np.where(bus_counts >= MIN_BUS_COUNT, sites, -1), return_index=True)
        usual_times = UsualTimes.concatenate_nodes([usual for _, usual, _ in validation_slices])
        usual_arrays = asdict(usual_times.select_nodes(columns[sites >= 0]))
        names = SITE_NAME_GETTERS[task](context.network_index)
        arrays = export_weights(forecaster) | {f"usual.{name}": array for name, array in usual_arrays.items()}
        return arrays, [names[site] for site in sites[sites >= 0]]


def _count_buses(series: PatternSeries, end_time: float) -> np.ndarray:
    observations = series.observations
    return np.bincount(observations.node[observations.known_at < end_time], minlength=series.node_count)
