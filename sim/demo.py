"""The demo's city: its archives, the models trained on them, and a predictor that trains in the background."""

import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Self

from ..models.registry.directory import MODEL_OUTPUT, ModelFolder, write_model
from ..models.trainer import Recipe
from ..replay.archive import Archive
from ..replay.conditions import attach_conditions, read_conditions
from ..replay.options import ReadOptions
from ..replay.stop_list import read_stop_list
from ..storage.directories import OutputSpec, validate_output_directory
from ..storage.staging import replace_directory
from ..streams.network_source import build_network
from ..streams.sinks.run_directory import (
    MANIFEST_FILE,
    OUTPUT_NAMES,
    SUMMARY_FILE,
    read_manifest,
    validate_run_directory,
)
from ..streams.training.passes import BatchSource
from ..streams.training.pipeline import train
from ..transit.errors import DataError
from ..transit.network.model import Network
from ..transit.network.serialization import deserialize_network, serialize_network
from ..transit.prediction.etas import Etas, Predictor
from ..transit.settings import EngineSettings, TrackingSettings
from ..transit.state import CompositeState
from ..transit.tracking.tracker import TrackingResult
from .scenario import load_scenario

DEMO_TIMEZONE = "Asia/Shanghai"
HISTORY_DAYS = 4
# The scenario and the training configuration of each feed.
DEMO_FEEDS = {
    "siri": ("city", Recipe(predictors=("route", "lstm"), effort=0.1)),
    "gps": ("hohhot", Recipe(predictors=("graph",), effort=0.2)),
}
_ARCHIVE_OUTPUT = OutputSpec(lambda path: path.match("simulated-*.csv"))
SUBDIRECTORY_OUTPUTS = {
    "history": _ARCHIVE_OUTPUT,
    "today": _ARCHIVE_OUTPUT,
    **{f"model-{feed}": MODEL_OUTPUT for feed in DEMO_FEEDS},
}
DEMO_OUTPUT = OutputSpec(lambda path: path.name in OUTPUT_NAMES or path.name in SUBDIRECTORY_OUTPUTS, SUMMARY_FILE)

Initializer = Callable[[], None]  # configures the training process, so it must be picklable


def open_output_directory(output_directory: Path) -> AbstractContextManager[Path]:
    """Return a context that yields the directory to write to. Only a complete demo replaces an earlier run."""
    has_earlier_run = (output_directory / MANIFEST_FILE).is_file()
    if has_earlier_run and read_manifest(output_directory).get("demo"):
        validate_output_directory(output_directory, DEMO_OUTPUT)
        for name, output_spec in SUBDIRECTORY_OUTPUTS.items():
            validate_output_directory(output_directory / name, output_spec)
    else:
        validate_run_directory(output_directory)
    return replace_directory(output_directory, DEMO_OUTPUT) if has_earlier_run else nullcontext(output_directory)


def write_demo_archives(directory: Path) -> None:
    """Write the training days to `directory`/history and the following day to `directory`/today."""
    from .archives import write_archives  # keeps Mesa out of the training process
    from .history import simulate_history

    for scenario, _ in DEMO_FEEDS.values():
        write_archives(simulate_history(scenario, HISTORY_DAYS), directory / "history")
        write_archives(simulate_history(scenario, first_day=HISTORY_DAYS), directory / "today")


@contextmanager
def open_demo_archive(directory: Path, *feeds: str) -> Iterator[BatchSource]:
    """Yield the batches of `feeds`, read with the same readers as a user's files."""
    options = ReadOptions(timezone=DEMO_TIMEZONE)
    reports = read_conditions([directory / "simulated-weather.csv"], [directory / "simulated-traffic.csv"], options)
    with Archive([directory / f"simulated-{feed}.csv" for feed in feeds], options) as archive:
        yield lambda: attach_conditions(archive.iter_batches(), reports)


def learn_network(directory: Path, settings: TrackingSettings) -> Network:
    stops = read_stop_list(directory / "history" / "simulated-stops.csv", ReadOptions(), None)
    with open_demo_archive(directory / "history", *DEMO_FEEDS) as batches:
        return build_network(batches, DEMO_TIMEZONE, stops=stops, settings=settings)


def _train_models(directory: Path, network_bytes: bytes, settings: EngineSettings, initializer: Initializer) -> None:
    """Train and write a model for each feed. This is the entry point of the training process."""
    initializer()
    patterns = deserialize_network(network_bytes).patterns
    for feed, (scenario, training_config) in DEMO_FEEDS.items():
        routes = {route.id for route in load_scenario(scenario).routes}
        feed_network = Network(tuple(pattern for pattern in patterns if pattern.route in routes), DEMO_TIMEZONE)
        with open_demo_archive(directory / "history", feed) as batches:
            write_model(train(batches, feed_network, training_config, settings), directory / f"model-{feed}")


class BackgroundTrainer:
    """A predictor that trains in a child process. Until its models are loaded, it leaves ETAs unchanged."""

    def __init__(self, directory: Path, network: Network, settings: EngineSettings, initializer: Initializer) -> None:
        self.directory, self.state = directory, CompositeState()
        self.predictors: list[Predictor] = []
        arguments = directory, serialize_network(network), settings, initializer
        self._process = multiprocessing.get_context("spawn").Process(target=_train_models, args=arguments)

    def __enter__(self) -> Self:
        self._process.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.join()

    def load_models(self, block: bool) -> list[str]:
        """Load the models if training has finished, and return their names. Return [] on every other call."""
        self._process.join(None if block else 0)
        if self.predictors or self._process.exitcode is None:
            return []
        if self._process.exitcode:
            raise DataError(f"the demo's training process failed with exit code {self._process.exitcode}")
        models = [ModelFolder(self.directory / f"model-{feed}") for feed in DEMO_FEEDS]
        names = [model.default or next(iter(model.weights)) for model in models]
        self.predictors = [model.create_predictor(name) for model, name in zip(models, names, strict=True)]
        return names

    def predict_etas(self, tracking: TrackingResult, etas: Etas) -> None:
        for predictor in self.predictors:
            predictor.predict_etas(tracking, etas)
