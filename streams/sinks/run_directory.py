"""A run directory: `run.json` from the start, the tables as they grow, and `summary.json` at the end."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import Any

import orjson

from ...storage.checkpoint import Checkpoint, deserialize_checkpoint, serialize_checkpoint
from ...storage.directories import OutputSpec, validate_output_directory, write_file_atomically
from ...storage.envelope import Arrays, DecodeError
from ...storage.parquet_parts import ROW_GROUP_SIZE, ParquetPartWriter
from ...storage.staging import (
    STAGING_DIRECTORY,
    commit_staging,
    create_staging,
    discard_staging,
    lock_directory,
    recover_directory,
)
from ...transit.errors import StorageError
from ...transit.network.model import Network
from ...transit.network.serialization import serialize_network
from ...transit.settings import EngineSettings
from ..engine import BatchResult, Sink
from .eta_table import split_etas
from .summary import RunSummary
from .tables import TABLE_BUILDERS

FORMAT_VERSION = 1
MANIFEST_FILE, SUMMARY_FILE, NETWORK_FILE = "run.json", "summary.json", "network.bin"
CHECKPOINT_FILE = ".checkpoint"
FLUSH_INTERVAL_S = 300.0  # wall time: the maximum delay before a long run's rows are readable
# Every name that a run and its report write. Any other file in the directory is the user's.
OUTPUT_NAMES = {MANIFEST_FILE, SUMMARY_FILE, NETWORK_FILE, "report.html", "bunching.csv"}
OUTPUT_NAMES |= {f"{name}.parquet" for name in TABLE_BUILDERS}
RUN_OUTPUT = OutputSpec(
    lambda path: path.name in OUTPUT_NAMES or path.name == CHECKPOINT_FILE,
    SUMMARY_FILE,
    is_replaceable=lambda directory: (directory / MANIFEST_FILE).is_file(),
)
_TABLE_OUTPUT = OutputSpec(lambda path: path.match("part-[0-9]*.parquet"))


def read_manifest(directory: Path) -> dict[str, Any]:
    """Return the content of `run.json` in `directory`."""
    recover_directory(directory)
    try:
        manifest = orjson.loads((directory / MANIFEST_FILE).read_bytes())
        version = manifest["unbunch_run"]
    except (OSError, ValueError, KeyError, TypeError):
        raise StorageError(f"{directory} is not a run directory: it has no valid {MANIFEST_FILE}") from None
    if version > FORMAT_VERSION:
        raise StorageError(f"{directory} was written by a newer unbunch (format {version}): upgrade to open it")
    return manifest


def has_run_kind(directory: Path, kind: str) -> bool:
    """Return whether `directory` has the manifest of a run of `kind`."""
    return (directory / MANIFEST_FILE).is_file() and read_manifest(directory).get("kind") == kind


def _find_resumable_path(directory: Path) -> Path | None:
    """Return the first of the staging directory and `directory` that has a checkpoint."""
    paths = (directory / STAGING_DIRECTORY, directory)
    return next((path for path in paths if (path / CHECKPOINT_FILE).is_file()), None)


def _load_checkpoint(directory: Path) -> Checkpoint:
    read_manifest(directory)
    try:
        return deserialize_checkpoint((directory / CHECKPOINT_FILE).read_bytes())
    except DecodeError as error:
        raise StorageError(f"the run in {directory} cannot resume from {CHECKPOINT_FILE}: {error}") from None


def read_checkpoint(directory: Path) -> Checkpoint | None:
    """Return the checkpoint of the unfinished run in `directory`, or None if there is none."""
    recover_directory(directory)
    path = _find_resumable_path(directory)
    is_finished = path == directory and (directory / SUMMARY_FILE).exists()
    return _load_checkpoint(path) if path and not is_finished else None


def validate_run_directory(directory: Path) -> None:
    """Raise unless `directory` is new, empty or contains only an earlier replay, which is reproducible."""
    validate_output_directory(directory, RUN_OUTPUT)
    for table in filter(Path.is_dir, directory.glob("*.parquet")):
        validate_output_directory(table, _TABLE_OUTPUT)
    if (directory / MANIFEST_FILE).is_file() and (kind := read_manifest(directory)["kind"]) != "replay":
        raise StorageError(
            f"--out {directory} holds a {kind} run, which is never replaced; expected a new or empty directory"
        )


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_file_atomically(path, orjson.dumps(content, option=orjson.OPT_INDENT_2))


class RunDirectory(Sink):
    """A sink that writes the output tables. Closing it keeps them; only `finish_output` marks the run finished.

    A replay over an earlier one is staged, and replaces it in `finish_output`.
    """

    def __init__(
        self,
        directory: Path,
        settings: EngineSettings,
        etas: bool = True,
        kind: str = "replay",
        resume: bool = False,
        summary: RunSummary | None = None,
        **metadata: object,
    ) -> None:
        """Lock `directory`, and write `kind`, `metadata` and `settings` to its manifest.

        With `resume`, append to a run that has a checkpoint, which becomes `resumed_checkpoint`. `summary` is the sink
        whose report becomes `summary.json`; without one, the run stays unfinished.
        """
        self.path, self._summary, self.reads_every_eta = directory, summary, etas
        self.resumed_checkpoint: Checkpoint | None = None
        recover_directory(directory)
        resumable_path = _find_resumable_path(directory) if resume else None
        if resumable_path is None:
            validate_run_directory(directory)
        manifest = {"unbunch_run": FORMAT_VERSION, "kind": kind, **metadata, "settings": asdict(settings)}
        with ExitStack() as cleanup:
            cleanup.enter_context(lock_directory(directory))
            cleanup.callback(self._discard_unresumable_staging)
            if resumable_path:
                self.resumed_checkpoint = _load_checkpoint(resumable_path)
                self._resume_run(resumable_path, manifest)
            self._write_path = resumable_path or self._begin_run(manifest)
            self._cleanup = cleanup.pop_all()
        self._table_writers = {
            name: ParquetPartWriter(self._write_path / f"{name}.parquet")
            for name in TABLE_BUILDERS
            if etas or name != "etas"
        }
        self._network: Network | None = None
        self._next_flush_at = monotonic() + FLUSH_INTERVAL_S
        # Writes run on another thread, one batch behind the engine.
        self._executor = ThreadPoolExecutor(1, "run-directory")
        self._pending_write: Future[None] | None = None

    def write_result(self, result: BatchResult, full_network: Network | None = None) -> None:
        """Append the rows of `result`. Pass `full_network` if the result's network is only one partition's shard."""
        self._submit_write(lambda: self._write_tables(result, full_network or result.tracking.network_index.network))
        if monotonic() > self._next_flush_at:
            self._flush_tables()

    def finish_output(self) -> None:
        """Write `summary.json`, and replace any earlier replay. A checkpoint is kept, so a live run can resume."""
        if self._summary is None:
            return
        self._flush_tables()
        _write_json(self._write_path / SUMMARY_FILE, self._summary.build_report())
        if self._write_path != self.path:
            commit_staging(self.path, RUN_OUTPUT)
            self._write_path = self.path

    def close_output(self) -> None:
        with self._cleanup, self._executor:
            self._flush_tables()

    def write_checkpoint(self, arrays: Arrays, **metadata: object) -> None:
        """Flush the tables, which ends a part, and store the matching state `arrays` and `metadata`."""
        self._flush_tables()
        part_counts = {name: table.part_count for name, table in self._table_writers.items()}
        content = serialize_checkpoint(arrays, **metadata, parts=part_counts)
        write_file_atomically(self._write_path / CHECKPOINT_FILE, content)

    def truncate_to_checkpoint(self) -> None:
        """Delete the parts written after the checkpoint, for a run that will process that input again."""
        assert self.resumed_checkpoint is not None
        for name, table in self._table_writers.items():
            table.truncate_parts(self.resumed_checkpoint.metadata["parts"].get(name, 0))

    def delete_checkpoint(self) -> None:
        """Delete the checkpoint, so that the run cannot be resumed."""
        (self._write_path / CHECKPOINT_FILE).unlink(missing_ok=True)

    def _begin_run(self, manifest: Mapping[str, Any]) -> Path:
        """Return the directory to write to."""
        is_replay = manifest["kind"] == "replay"
        if not is_replay and (self.path / SUMMARY_FILE).exists():
            raise StorageError(
                f"--out {self.path} holds a finished replay, which a {manifest['kind']} run does not replace; "
                "delete it, or use another directory"
            )
        staging = create_staging(self.path)
        _write_json(staging / MANIFEST_FILE, manifest)
        if is_replay and (self.path / MANIFEST_FILE).exists():
            return staging
        commit_staging(self.path, RUN_OUTPUT)
        return self.path

    def _resume_run(self, directory: Path, manifest: Mapping[str, Any]) -> None:
        """Mark the run unfinished, and merge `manifest` into the stored one, which keeps its `earlier_settings`."""
        stored = read_manifest(directory)
        if stored["kind"] != manifest["kind"]:
            raise StorageError(
                f"--out {self.path} holds an unfinished {stored['kind']} run; "
                f"expected a {manifest['kind']} run or a new directory"
            )
        (directory / SUMMARY_FILE).unlink(missing_ok=True)
        merged = stored | orjson.loads(orjson.dumps(manifest))
        if merged["settings"] != stored["settings"]:
            merged["earlier_settings"] = [*stored.get("earlier_settings", ()), stored["settings"]]
        if merged != stored:
            _write_json(directory / MANIFEST_FILE, merged)

    def _discard_unresumable_staging(self) -> None:
        if _find_resumable_path(self.path) != self.path / STAGING_DIRECTORY:
            discard_staging(self.path)

    def _flush_tables(self) -> None:
        """Make all rows written so far readable."""
        for table in self._table_writers.values():
            self._submit_write(table.finish_part)
        self._wait_for_write()
        self._next_flush_at = monotonic() + FLUSH_INTERVAL_S

    def _submit_write(self, write: Callable[[], None]) -> None:
        self._wait_for_write()
        self._pending_write = self._executor.submit(write)

    def _wait_for_write(self) -> None:
        # A failed write is raised again on every call, so a run with missing rows is never completed.
        if self._pending_write:
            self._pending_write.result()

    def _write_tables(self, result: BatchResult, network: Network) -> None:
        if network is not self._network:
            write_file_atomically(self._write_path / NETWORK_FILE, serialize_network(network))
            self._network = network
        for name, table in self._table_writers.items():
            # The ETAs of a whole batch would take hundreds of megabytes as one table.
            for part in split_etas(result, ROW_GROUP_SIZE // 4) if name == "etas" else [result]:
                table.append_rows(TABLE_BUILDERS[name](part))
