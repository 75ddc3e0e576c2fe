"""Validation and locking of output directories, and atomic file writes."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from ..transit.errors import ConfigError, InputError, StorageError

_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class OutputSpec:
    """Describes the entries that one command writes to its output directory."""

    is_output: Callable[[Path], bool]  # true for the entries that a new output makes obsolete
    marker: str | None = None  # the file that marks the output as complete, which is moved last
    content_addressed: bool = False  # new files never change old ones, so the old marker stays valid
    # For file names that several commands use: whether a directory's content was written by this command.
    is_replaceable: Callable[[Path], bool] = lambda _: True


def validate_output_directory(output_directory: Path, output_spec: OutputSpec) -> None:
    """Raise unless `output_directory` is writable, and is new, empty, or contains only earlier output.

    `output_spec` identifies the earlier output of the same command. Hidden entries are ignored.
    """
    if output_directory.exists() and not output_directory.is_dir():
        raise ConfigError(f"--out {output_directory} is a file; expected a directory")
    absolute_path = output_directory.absolute()
    existing_ancestor = next(path for path in (absolute_path, *absolute_path.parents) if path.exists())
    try:
        TemporaryFile(dir=existing_ancestor).close()  # fail now, rather than after the work
    except OSError as error:
        raise StorageError(f"--out {output_directory} cannot be written: {error.strerror}") from None
    is_replaceable = output_spec.is_replaceable(output_directory)
    for path in sorted(output_directory.iterdir()) if output_directory.exists() else ():
        if not path.name.startswith(".") and not (is_replaceable and output_spec.is_output(path)):
            raise ConfigError(
                f"--out {output_directory} contains unexpected file {path.name!r}; expected a new or empty directory"
            )


@contextmanager
def attach_path_to_errors(path: Path | str) -> Iterator[None]:
    """Set `path` as the filename of an out-of-space error. A failed write, unlike a failed open, has none."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_SPACE_ERRNOS and error.filename is None:
            error.filename, error.strerror = str(path), os.strerror(error.errno)
        raise


@contextmanager
def hold_file_lock(path: Path, conflict_error: InputError) -> Iterator[None]:
    """Lock `path` for the block. Raise `conflict_error` at once if it is already locked."""
    import filelock  # slow to import, and only writers need it

    lock = filelock.FileLock(path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise conflict_error from None
    try:
        yield
    finally:
        lock.release()


def close_temporary_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing retries a failed write, whose error was already raised
        file.close()


def write_file_atomically(path: Path, content: bytes) -> None:
    """Replace the file at `path` with `content` atomically."""
    temporary_path = path.with_name(f".{path.name}")
    try:
        with attach_path_to_errors(path), temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        raise
