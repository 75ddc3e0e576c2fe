"""The passes over an archive that make up training and the backtest. Each runs the production stages."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from ...models.evaluation.accumulator import ErrorAccumulator
from ...models.evaluation.labels import EtaLabeller
from ...models.evaluation.rider_scores import RiderScorer
from ...models.evaluation.scores import FALLBACK_NAME
from ...models.trainer import ProgressCallback
from ...transit.assignment.assigner import TripAssigner
from ...transit.forecast.forecaster import TripForecaster
from ...transit.forecast.records import TripEtas
from ...transit.network.index import NetworkIndex
from ...transit.pings import Batch, split_batch
from ...transit.prediction.etas import Etas, Predictor, clamp_etas
from ...transit.prediction.link_times import LinkTimeEstimator
from ...transit.settings import EngineSettings
from ...transit.timestamps import to_seconds
from ...transit.tracking.tracker import Tracker, TrackingResult
from ..engine import END_OF_FEED, PredictionPipeline
from ..fallback import PredictorFallback

WARM_UP_S = 7200.0
FORECAST_WARM_UP_S = 7 * 86_400.0  # layovers and pull-ins are learned over days
SCORING_CHUNK_PINGS = 12_500  # bounds memory, since each predictor has a copy of the ETAs

BatchSource = Callable[[], Iterable[Batch]]


def slice_batches(batches: BatchSource, start: float = -np.inf, end: float = np.inf) -> BatchSource:
    """Restrict `batches` to the pings received from `start` and before `end`."""

    def iter_batches() -> Iterator[Batch]:
        for batch in batches():
            first, last = np.searchsorted(to_seconds(batch.pings["received"]), (start, end))
            if batch.stream_time >= start:
                conditions = batch.conditions.filter(to_seconds(batch.conditions["time"]) < end)
                yield Batch(batch.pings.slice(first, last - first), min(batch.stream_time, end), conditions=conditions)
            if batch.stream_time >= end:
                return

    return iter_batches


def _split_into_chunks(batch: Batch) -> Iterator[Batch]:
    for stream_time in to_seconds(batch.pings["received"])[SCORING_CHUNK_PINGS - 1 : -1 : SCORING_CHUNK_PINGS].tolist():
        chunk, batch = split_batch(batch, stream_time)
        yield chunk
    yield batch


class _ScoringStages:
    """The stages of a PredictionPipeline, with one tracker for any number of predictors."""

    def __init__(self, network_index: NetworkIndex, settings: EngineSettings) -> None:
        self._network_index, self._link_times = network_index, LinkTimeEstimator()
        self._tracker, self._assigner = Tracker(settings.tracking), TripAssigner(settings.tracking)
        self._fallbacks: dict[str, PredictorFallback] = {}
        self.failed_pings: Counter[str] = Counter()  # by predictor

    def add_predictors(self, predictors: Mapping[str, Predictor]) -> None:
        self._fallbacks |= {name: PredictorFallback(predictor) for name, predictor in predictors.items()}

    def process_batch(self, batch: Batch) -> tuple[TrackingResult, dict[str, Etas]]:
        """Return the tracking result, and the ETAs of each predictor and of plain link times."""
        tracking = self._tracker.process_batch(batch, self._network_index)
        self._assigner.assign_trips(tracking)
        forecasts = {FALLBACK_NAME: self._link_times.estimate_etas(tracking)}
        for name, fallback in self._fallbacks.items():
            forecasts[name] = forecasts[FALLBACK_NAME].copy_estimates()
            self.failed_pings[name] += fallback.predict_etas(tracking, forecasts[name])
        for etas in forecasts.values():
            clamp_etas(tracking.fixes, etas)
        return tracking, forecasts


@dataclass(frozen=True)
class ArchivePasses:
    """An archive, with the network and settings to process it with."""

    batches: BatchSource
    network_index: NetworkIndex
    settings: EngineSettings
    progress: ProgressCallback

    @cached_property
    def pings_per_minute(self) -> tuple[np.ndarray, np.ndarray]:
        """The start of each minute in which pings were received, and its ping count."""
        batch_counts = [
            np.unique(to_seconds(batch.pings["received"]) // 60 * 60, return_counts=True)
            for batch in chain(self.batches(), [END_OF_FEED])
        ]
        minutes, counts = map(np.concatenate, zip(*batch_counts, strict=True))
        return minutes, counts

    def _iter_with_progress(self, stage_name: str, start: float = -np.inf, end: float = np.inf) -> Iterator[Batch]:
        minutes, ping_counts = self.pings_per_minute
        processed_count, total_count = 0, max(ping_counts[(minutes + 60 > start) & (minutes < end)].sum(), 1)
        for batch in chain(slice_batches(self.batches, start, end)(), [END_OF_FEED]):
            self.progress(stage_name, processed_count / total_count)
            yield batch
            processed_count += len(batch.pings)

    def _iter_chunks(self, stage_name: str, start: float, end: float = np.inf) -> Iterator[Batch]:
        return chain.from_iterable(map(_split_into_chunks, self._iter_with_progress(stage_name, start, end)))

    def iter_tracking(self, stage_name: str) -> Iterator[TrackingResult]:
        """Yield the tracking result of each batch."""
        tracker = Tracker(self.settings.tracking)
        return (tracker.process_batch(batch, self.network_index) for batch in self._iter_with_progress(stage_name))

    def iter_predictions(
        self, stage_name: str, predictor: Predictor | None = None, end: float = np.inf
    ) -> Iterator[tuple[TrackingResult, Etas]]:
        """Yield the tracking result and the ETAs of each batch before `end`."""
        pipeline = PredictionPipeline(self.network_index, self.settings, predictor)
        return (pipeline.process_batch(batch)[:2] for batch in self._iter_with_progress(stage_name, end=end))

    def score_predictors(
        self,
        stage_name: str,
        predictors: Mapping[str, Predictor],
        start: float,
        end: float = np.inf,
        labeller: EtaLabeller | None = None,
    ) -> ErrorAccumulator:
        """Score `predictors` and plain link times on the pings from `start` and before `end`.

        Each has a separate copy of the ETAs and a separate fallback, so it is scored on what the engine would serve.
        """
        accumulator = ErrorAccumulator(self.network_index, [*predictors, FALLBACK_NAME], start, labeller)
        stages = _ScoringStages(self.network_index, self.settings)
        stages.add_predictors(predictors)
        for batch in self._iter_chunks(stage_name, start - WARM_UP_S, end):
            accumulator.observe_batch(*stages.process_batch(batch))
        accumulator.failed_pings.update(stages.failed_pings)
        return accumulator

    def iter_trip_etas(
        self, stage_name: str, predictors: Mapping[str, Predictor], start: float
    ) -> Iterator[tuple[TrackingResult, dict[str, Etas], dict[str, TripEtas]]]:
        """Yield each batch from WARM_UP_S before `start`, with the ETAs of `predictors` and of plain link times.

        The trip forecast first learns from the FORECAST_WARM_UP_S before that, as it has in a running service.
        """
        stages = _ScoringStages(self.network_index, self.settings)
        forecasters = {name: TripForecaster(self.settings.tracking) for name in (*predictors, FALLBACK_NAME)}
        if np.isfinite(start):
            for batch in self._iter_chunks("Learning the layovers", start - FORECAST_WARM_UP_S, start - WARM_UP_S):
                if batch is not END_OF_FEED:
                    tracking, etas = stages.process_batch(batch)
                    for forecaster in forecasters.values():
                        forecaster.forecast_trips(tracking, etas[FALLBACK_NAME], every_fix=False)
        stages.add_predictors(predictors)
        for batch in self._iter_chunks(stage_name, start - WARM_UP_S):
            tracking, etas = stages.process_batch(batch)
            yield tracking, etas, {name: forecasters[name].forecast_trips(tracking, etas[name]) for name in etas}

    def score_rider_view(self, stage_name: str, predictors: Mapping[str, Predictor], start: float) -> dict[str, Any]:
        """Return the rider's view, from `start` on, of what `predictors` and plain link times would publish."""
        scorer = RiderScorer(self.network_index, self.settings, [*predictors, FALLBACK_NAME], start)
        for tracking, _, trip_etas in self.iter_trip_etas(stage_name, predictors, start):
            scorer.observe_batch(tracking, trip_etas)
        return scorer.build_report()
