"""Runs the engine on a live feed in this process, with a checkpoint and a journal to resume from."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any, Self

import numpy as np

from ...replay.feeds.recording import RecordingFile, apply_revisions
from ...replay.formats.errors import CorruptFileError
from ...replay.live.recorder import BatchRecorder
from ...replay.options import ReadOptions
from ...replay.sources import open_sources
from ...storage.checkpoint import Checkpoint
from ...transit.errors import StorageError
from ...transit.network.merge import merge_network
from ...transit.network.model import Network
from ...transit.network.serialization import deserialize_network, serialize_network
from ...transit.pings import Batch
from ...transit.prediction.etas import Predictor
from ...transit.settings import EngineSettings
from ...transit.state import CompositeState, restore_state
from ..engine import END_OF_FEED, Engine, Sink
from ..inference import NetworkInference
from ..sinks.run_directory import CHECKPOINT_FILE, RunDirectory, read_manifest, validate_run_directory
from ..sinks.summary import RunSummary

JOURNAL_DIRECTORY = ".journal"
FEED_VERSION = 2


@dataclass(frozen=True)
class LiveOutput:
    """Where and how a live run stores its output."""

    directory: Path
    feed_id: str  # identifies the feed, and contains no credentials
    etas: bool = True
    checkpoint_interval_s: float = 300.0
    feed_id_v1: str | None = None  # `feed_id` as a manifest with no `feed_version` stores it


def validate_live_output(output: LiveOutput) -> bool:
    """Return whether `output.directory` has a run of this feed to resume. If not, raise unless it is unused."""
    directory = output.directory
    manifest = read_manifest(directory) if (directory / CHECKPOINT_FILE).is_file() else {}
    if manifest.get("kind") != "live":
        validate_run_directory(directory)
        return False
    if "feed" not in manifest:
        raise StorageError(
            f"--out {directory} holds a live run of unbunch control;"
            " expected a new or empty directory, or a run of unbunch live"
        )
    accepted_feeds = [output.feed_id] + ([] if "feed_version" in manifest else [output.feed_id_v1])
    if manifest["feed"] not in accepted_feeds:
        raise StorageError(
            f"--out {directory} holds a live run of another feed; expected a new directory or the same feed"
        )
    return True


class LiveRun:
    """One execution of the engine on a live feed. With an `output`, each batch is journaled before it is processed.

    A restart restores the last checkpoint and replays the journal, so the tables equal those of an uninterrupted run,
    however the process ended.
    """

    def __init__(
        self,
        initial_network: Network,
        settings: EngineSettings,
        predictor: Predictor | None = None,
        output: LiveOutput | None = None,
        sinks: Sequence[Sink] = (),
        inference: NetworkInference | None = None,
    ) -> None:
        """`inference` produces the batches. It is checkpointed with the engine, and restored on entry."""
        self._inference = inference or NetworkInference(initial_network)
        self.network = initial_network  # applies to the next batch
        self.stream_time, self.is_resumed = -np.inf, False
        self.summary = RunSummary(settings.headways)
        self._initial_network, self._settings, self._predictor = initial_network, settings, predictor
        self._output, self._sinks = output, sinks
        self._engine = self._create_engine()
        self._resumable_sinks: list[Sink] = [self.summary]
        self._run_directory: RunDirectory | None = None
        self._journal: BatchRecorder | None = None
        self._generation, self._next_checkpoint_at = 0, np.inf
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if output := self._output:
                self.is_resumed = validate_live_output(output)
                self._open_directory(output, stack)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            if self._journal:
                self._journal.close_file()

    def process_batch(self, batch: Batch) -> None:
        if batch.stream_time < self.stream_time:
            self._write_checkpoint()  # a journal is read in time order, so it cannot span a step back
        if batch.network is None and self.network is not self._engine.pipeline.network_index.network:
            batch = replace(batch, network=self.network)
        if self._journal:
            self._journal.write_batch(batch)
        self._run_engine(batch, self._sinks)
        if monotonic() > self._next_checkpoint_at:
            self._write_checkpoint()

    def finish_run(self) -> dict[str, Any]:
        """End every journey, as the end of an archive does, and return the summary. A restart undoes this."""
        self._write_checkpoint()
        self._run_engine(END_OF_FEED, ())
        for sink in (*self._resumable_sinks, *self._sinks):
            sink.finish_output()
        return self.summary.build_report()

    def _create_engine(self) -> Engine:
        engine = Engine(self.network, self._settings, self._predictor)
        engine.control.forecasts_every_fix = bool(self._output and self._output.etas)
        return engine

    def _run_engine(self, batch: Batch, sinks: Sequence[Sink]) -> None:
        """Process `batch`, and write the result to the summary, the run directory and `sinks`."""
        result = self._engine.process_batch(batch)
        for sink in (*self._resumable_sinks, *sinks):
            sink.write_result(result)
        self.stream_time, self.network = batch.stream_time, result.tracking.network_index.network

    def _open_directory(self, output: LiveOutput, stack: ExitStack) -> None:
        self._run_directory = RunDirectory(
            output.directory,
            self._settings,
            output.etas,
            kind="live",
            resume=self.is_resumed,
            summary=self.summary,
            feed=output.feed_id,
            feed_version=FEED_VERSION,
        )
        self._resumable_sinks.append(stack.enter_context(self._run_directory))
        if checkpoint := self._run_directory.resumed_checkpoint:
            self._restore_checkpoint(checkpoint)
            self._run_directory.truncate_to_checkpoint()
            self._replay_journal(output.directory / JOURNAL_DIRECTORY / str(self._generation))
            if checkpoint.metadata["given"] != _hash_network(self._initial_network):
                self.network = merge_network(self.network, self._initial_network, self.stream_time)
            self._inference.network = self.network
        self._write_checkpoint()

    def _replay_journal(self, directory: Path) -> None:
        for batch in _read_journal(directory):
            if batch.network and batch.stream_time < self.stream_time:
                self._inference.reset_state(batch.network)
            self._inference.replay_batch(batch)
            self._run_engine(batch, ())

    def _restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        metadata, arrays = checkpoint
        self.network = self._inference.network = deserialize_network(arrays["network"].tobytes())
        self._engine = self._create_engine()
        restore_state(self._state, {name: arrays[name] for name in arrays.keys() - {"network", "clock"}})
        self.stream_time, self._generation = float(arrays["clock"][0]), metadata["generation"]

    @property
    def _state(self) -> CompositeState:
        parts = CompositeState(engine=self._engine.state, summary=self.summary, inference=self._inference)
        return parts.declare_changes(added=["inference"])

    def _write_checkpoint(self) -> None:
        if not (self._run_directory and self._output):
            return
        if self._journal:
            self._journal.close_file()
        self._generation += 1
        journals = self._output.directory / JOURNAL_DIRECTORY
        shutil.rmtree(journals / str(self._generation), ignore_errors=True)
        network = np.frombuffer(serialize_network(self.network), np.uint8)
        arrays = self._state.create_snapshot() | {"network": network, "clock": np.array([self.stream_time])}
        digest = _hash_network(self._initial_network)
        self._run_directory.write_checkpoint(arrays, generation=self._generation, given=digest)
        shutil.rmtree(journals, ignore_errors=True)
        self._journal = BatchRecorder(journals / str(self._generation), self.network.timezone)
        self._next_checkpoint_at = monotonic() + self._output.checkpoint_interval_s


def _hash_network(network: Network) -> str:
    return hashlib.sha256(serialize_network(network)).hexdigest()


def _read_journal(directory: Path) -> Iterator[Batch]:
    for path in sorted(directory.glob("*")):
        for source in open_sources(path):
            with suppress(CorruptFileError):  # the process was killed while it created this file
                file = RecordingFile(source, ReadOptions())
                batches = list(file.iter_batches())
                yield from apply_revisions(batches, file.revisions)
