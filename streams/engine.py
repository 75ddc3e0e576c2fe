"""The engine: tracking, trip assignment, prediction, trip forecast and control in sequence.

Every runner, training, the backtest and the simulator use these classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Self

import numpy as np

from ..transit.assignment.assigner import TripAssigner
from ..transit.completion.trip_log import TripLog, TripResult
from ..transit.control.controller import Controller, ControlResult
from ..transit.control.policy import Policy
from ..transit.forecast.forecaster import TripForecaster
from ..transit.forecast.records import TripEtas
from ..transit.network.index import NetworkIndex
from ..transit.network.model import Network
from ..transit.pings import PING_SCHEMA, Batch
from ..transit.prediction.etas import Etas, Predictor, clamp_etas
from ..transit.prediction.link_times import LinkTimeEstimator
from ..transit.settings import EngineSettings
from ..transit.state import CompositeState, Stateful
from ..transit.tracking.tracker import Tracker, TrackingResult
from .fallback import PredictorFallback
from .pipeline_state import PipelineState

# The last batch of a finite feed: every timer fires, each at its own deadline.
END_OF_FEED = Batch(PING_SCHEMA.empty_table(), np.inf)
TRIP_FORECAST_PART, TRIP_LOG_PART = "trip_forecast", "trip_log"  # their stored names


@dataclass(frozen=True)
class BatchResult:
    """The output of all stages for one batch."""

    tracking: TrackingResult
    etas: Etas  # of the current journey, for control
    trip_etas: TripEtas  # the published ones
    control: ControlResult
    completion: TripResult
    stage_durations_s: Mapping[str, float] = field(default_factory=dict)  # by stage name
    fallback_count: int = 0  # pings for which the predictor failed, and which kept their link-time ETAs


class Sink(ABC):
    """A consumer of results.

    The constructor opens the output. A runner calls `write_result` for each batch, and then `finish_output` if the
    feed reached its end. The sink's creator uses it in a `with` block, which calls `close_output` even on an error.
    """

    reads_every_eta = False  # if no sink does, a runner forecasts only each vehicle's last fix of a batch

    @abstractmethod
    def write_result(self, result: BatchResult) -> None: ...

    def finish_output(self) -> None:
        """Write whatever marks the output as complete."""
        return

    def close_output(self) -> None:
        """Release any threads, files and locks."""
        return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_output()


class PredictionPipeline:
    """The tracking, trip assignment and prediction stages: the part of the engine that a Kafka worker runs."""

    def __init__(
        self, network_index: NetworkIndex, settings: EngineSettings, predictor: Predictor | None = None
    ) -> None:
        self.network_index = network_index
        self._tracker = Tracker(settings.tracking)
        self._assigner = TripAssigner(settings.tracking)
        self._link_times = LinkTimeEstimator()
        self._fallback = PredictorFallback(predictor) if predictor else None
        self.fallback_count = 0  # pings of the latest batch for which the predictor failed
        self.state = PipelineState(
            predictor, tracker=self._tracker.state, trips=self._assigner.state, link_times=self._link_times.state
        )
        self.state.declare_changes(added=["trips"])
        self._initial_snapshot = self.state.create_snapshot()

    def set_network_index(self, network_index: NetworkIndex) -> None:
        """Use `network_index` from now on. A new network epoch resets the state."""
        if network_index.network.epoch != self.network_index.network.epoch:
            self.state.restore_snapshot(self._initial_snapshot)
        self.network_index = network_index

    def process_batch(self, batch: Batch) -> tuple[TrackingResult, Etas, dict[str, float]]:
        """Return the tracking result, the ETAs and each stage's duration in seconds."""
        started_at = perf_counter()
        if batch.network is not None:
            self.set_network_index(NetworkIndex(batch.network))
        tracking = self._tracker.process_batch(batch, self.network_index)
        self._assigner.assign_trips(tracking)
        tracked_at = perf_counter()
        etas = self._link_times.estimate_etas(tracking)
        if self._fallback:
            self.fallback_count = self._fallback.predict_etas(tracking, etas)
        clamp_etas(tracking.fixes, etas)
        return tracking, etas, {"track": tracked_at - started_at, "predict": perf_counter() - tracked_at}


class ControlPipeline:
    """The trip forecast, completion and control stages: the part of the engine that a Kafka control consumer runs."""

    def __init__(self, settings: EngineSettings, policy: Policy | None = None) -> None:
        self._forecaster, self._controller = TripForecaster(settings.tracking), Controller(settings, policy)
        self._trip_log = TripLog(settings)
        self.forecasts_every_fix = True  # clear it if only each vehicle's latest ETAs are read, which is faster
        self.states: dict[str, Stateful] = {
            "controller": self._controller.state,
            TRIP_FORECAST_PART: self._forecaster.state,
            TRIP_LOG_PART: self._trip_log.state,
        }
        self.state = CompositeState(**self.states).declare_changes(added=[TRIP_FORECAST_PART, TRIP_LOG_PART])
        self._epoch_state = CompositeState(controller=self._controller.state, forecaster=self._forecaster.state)
        self._initial_snapshot = self._epoch_state.create_snapshot()

    def end_epoch(self, tracking: TrackingResult) -> None:
        """Reset the state for a new network epoch. See `TripLog.end_epoch` for `tracking`."""
        self._trip_log.end_epoch(tracking)
        self._epoch_state.restore_snapshot(self._initial_snapshot)

    def process_batch(
        self, tracking: TrackingResult, etas: Etas, stage_durations_s: Mapping[str, float], fallback_count: int = 0
    ) -> BatchResult:
        """Process the output of a PredictionPipeline, which may be in another process."""
        started_at = perf_counter()
        trip_etas = self._forecaster.forecast_trips(tracking, etas, self.forecasts_every_fix)
        forecast_at = perf_counter()
        control = self._controller.process_batch(tracking, etas)
        completion = self._trip_log.process_batch(tracking)
        durations_s = {
            **stage_durations_s,
            "forecast": forecast_at - started_at,
            "control": perf_counter() - forecast_at,
        }
        return BatchResult(tracking, etas, trip_etas, control, completion, durations_s, fallback_count)


class Engine:
    """All stages."""

    def __init__(
        self,
        network: Network,
        settings: EngineSettings | None = None,
        predictor: Predictor | None = None,
        policy: Policy | None = None,
    ) -> None:
        settings = settings or EngineSettings()
        self.pipeline = PredictionPipeline(NetworkIndex(network), settings, predictor)
        self.control = ControlPipeline(settings, policy)
        self.state = CompositeState(forecaster=self.pipeline.state, **self.control.states)
        self.state.declare_changes(added=[TRIP_FORECAST_PART, TRIP_LOG_PART])

    def process_batch(self, batch: Batch) -> BatchResult:
        if batch.network and batch.network.epoch != self.pipeline.network_index.network.epoch:
            self.control.end_epoch(self.pipeline.process_batch(END_OF_FEED)[0])
        tracking, etas, stage_durations_s = self.pipeline.process_batch(batch)
        return self.control.process_batch(tracking, etas, stage_durations_s, self.pipeline.fallback_count)
