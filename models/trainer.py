"""The interface of a predictor's trainer: its configuration, its inputs and its results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..transit.errors import ConfigError
from ..transit.network.index import NetworkIndex
from ..transit.prediction.etas import Etas
from ..transit.tracking.tracker import TrackingResult
from .link_statistics import LinkStatistics

PREDICTOR_NAMES = ("route", "lstm", "graph")  # registry/predictors.py maps each to its implementation

ProgressCallback = Callable[[str, float], None]  # receives the stage name and its completed fraction


def validate_predictor_name(name: str) -> None:
    if name not in PREDICTOR_NAMES:
        raise ConfigError(f"--predictor takes {', '.join(PREDICTOR_NAMES[:-1])} or {PREDICTOR_NAMES[-1]}, not {name!r}")


@dataclass(frozen=True)
class Recipe:
    """Training configuration."""

    predictors: tuple[str, ...] = ("route", "lstm")
    seed: int = 0
    device: str = "cpu"
    effort: float = 1.0  # scales the number of examples and the training time
    feed_eta: bool = False  # whether the route model may read the feed's ETA
    ablations: tuple[str, ...] = ()  # parts of the graph nets to leave out

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**32:
            raise ConfigError(f"--seed must be between 0 and {2**32 - 1}, not {self.seed}")
        for name in self.predictors:
            validate_predictor_name(name)
        if not 0 < self.effort <= 100:
            raise ConfigError(f"--effort must be above 0 and at most 100, not {self.effort}")


@dataclass(frozen=True)
class TrainingContext:
    """The inputs that the trainers of all predictors have in common."""

    network_index: NetworkIndex
    config: Recipe
    ping_count: int  # in the archive
    validation_from: float
    link_statistics: LinkStatistics
    progress: ProgressCallback

    def sample_pings(self, count: int, target_count: float, generator: np.random.Generator) -> np.ndarray:
        """Return random indices below `count`, at the rate that samples about `target_count` pings from the archive."""
        return np.flatnonzero(generator.random(count) < target_count * self.config.effort / self.ping_count)


@dataclass(frozen=True)
class Weights:
    """One predictor's trained arrays and metadata."""

    arrays: dict[str, np.ndarray]
    metadata: dict[str, Any] = field(default_factory=dict)  # stored as JSON


class TrainingResult(NamedTuple):
    held_out: Weights  # fitted without the validation days, and scored on them
    final: Weights  # stored in the model


class TooFewExamplesError(Exception):
    """The archive has too few examples to fit or to validate this predictor."""


class Trainer(Protocol):
    """Collects examples from an archive, then fits one predictor."""

    def observe_batch(self, tracking: TrackingResult, etas: Etas) -> None:
        """Collect examples from the next batch of the archive. `etas` come from link times."""

    def fit_weights(self) -> TrainingResult: ...
