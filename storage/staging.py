"""Replaces the content of an output directory only when the new content is complete.

The new files are written to a hidden staging directory inside the output directory, which may be a mount
point or the working directory. Writing the commit record is the atomic step: before it the earlier output
is untouched, and after it any process can finish moving the files, with `recover_directory`.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson

from ..transit.errors import StorageError
from .directories import OutputSpec, attach_path_to_errors, hold_file_lock, write_file_atomically

STAGING_DIRECTORY, LOCK_FILE = ".staging", ".staging.lock"
COMMIT_FILE, TRASH_DIRECTORY = ".commit", ".trash"  # inside STAGING_DIRECTORY


class DirectoryLockedError(StorageError):
    """Another process is writing to the output directory."""


@contextmanager
def replace_directory(output_directory: Path, output_spec: OutputSpec) -> Iterator[Path]:
    """Yield an empty directory, whose content replaces the earlier output if the block raises nothing."""
    with lock_directory(output_directory), attach_path_to_errors(output_directory):
        try:
            yield create_staging(output_directory)
            commit_staging(output_directory, output_spec)
        finally:
            discard_staging(output_directory)


@contextmanager
def lock_directory(output_directory: Path) -> Iterator[None]:
    """Create and lock `output_directory`, and finish any interrupted commit. The functions below require the lock."""
    output_directory.mkdir(parents=True, exist_ok=True)
    conflict_error = DirectoryLockedError(f"another unbunch process is writing to {output_directory}")
    with hold_file_lock(output_directory / LOCK_FILE, conflict_error):
        try:
            _apply_commit(output_directory)
            yield
        finally:
            with suppress(OSError):
                (output_directory / LOCK_FILE).unlink()


def recover_directory(output_directory: Path) -> None:
    """Finish a commit whose process was killed. Readers call this first."""
    if (output_directory / STAGING_DIRECTORY / COMMIT_FILE).is_file():
        with suppress(DirectoryLockedError), lock_directory(output_directory):
            pass


def create_staging(output_directory: Path) -> Path:
    """Create and return an empty staging directory in `output_directory`."""
    discard_staging(output_directory)
    (output_directory / STAGING_DIRECTORY).mkdir()
    return output_directory / STAGING_DIRECTORY


def discard_staging(output_directory: Path) -> None:
    """Remove the staging directory. One that was committed is applied instead."""
    _apply_commit(output_directory)
    shutil.rmtree(output_directory / STAGING_DIRECTORY, ignore_errors=True)


def commit_staging(output_directory: Path, output_spec: OutputSpec) -> None:
    """Sync the staged files to disk, write the commit record, and move them into `output_directory`."""
    staging = output_directory / STAGING_DIRECTORY
    for path in filter(Path.is_file, staging.rglob("*")):
        with attach_path_to_errors(output_directory), path.open("rb+") as file:
            os.fsync(file.fileno())
    earlier_names = {path.name for path in output_directory.iterdir() if output_spec.is_output(path)}
    record = {
        "obsolete": sorted(earlier_names - {path.name for path in staging.iterdir()}),
        "marker": output_spec.marker,
        "keep_marker": output_spec.content_addressed,
    }
    (staging / TRASH_DIRECTORY).mkdir(exist_ok=True)
    write_file_atomically(staging / COMMIT_FILE, orjson.dumps(record))
    _apply_commit(output_directory)


def _apply_commit(output_directory: Path) -> None:
    """Move the staged entries, if they were committed. Safe to repeat after an interruption at any step."""
    staging = output_directory / STAGING_DIRECTORY
    if not (staging / COMMIT_FILE).is_file():
        return
    record = orjson.loads((staging / COMMIT_FILE).read_bytes())
    staged_paths = [path for path in staging.iterdir() if path.name not in (COMMIT_FILE, TRASH_DIRECTORY)]

    def move_to_trash(names: list[str]) -> None:
        for path in [path for path in output_directory.iterdir() if path.name in names]:
            path.replace(staging / TRASH_DIRECTORY / path.name)

    if staged_paths and not record["keep_marker"]:
        move_to_trash([record["marker"]])
    for path in sorted(staged_paths, key=lambda path: path.name == record["marker"]):
        if path.is_dir():  # a rename cannot replace a directory that has files
            move_to_trash([path.name])
        path.replace(output_directory / path.name)
    move_to_trash(record["obsolete"])
    (staging / COMMIT_FILE).unlink()
    shutil.rmtree(staging, ignore_errors=True)
