"""One `--gtfs` feed of a running process: its accepted versions, and the outcome of the latest check."""

import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ...replay.gtfs.versions import (
    FeedVersion,
    get_current_version,
    hash_files,
    prune_versions,
    read_version,
    validate_version,
)
from ...replay.live.gtfs_source import GtfsSource
from ...transit.errors import InputError
from ...transit.network.route_matching import RouteReference
from ...transit.timestamps import format_day
from .copy_directory import CopyDirectory


class WatchedFeed:
    def __init__(
        self,
        source: GtfsSource,
        stored_versions: Sequence[FeedVersion],
        copy_directory: CopyDirectory,
        notify: Callable[[str], None],
    ) -> None:
        """Start from `stored_versions`. With none, fetch the feed now, and raise InputError if it is unusable."""
        self.source, self._copy_directory, self._notify = source, copy_directory, notify
        self.versions = list(stored_versions)  # in order of publication; replaced, never mutated
        self._fetch_error = self._refusal = ""
        if not self.versions:
            path = source.fetch_copy(copy_directory.create_subdirectory())
            assert path
            with self.translate_errors(path):
                self.versions = [read_version(path)]

    @property
    def is_failing(self) -> bool:
        """Whether the source is unreachable, or offers a version that was refused."""
        return bool(self._fetch_error or self._refusal)

    @contextmanager
    def translate_errors(self, path: Path) -> Iterator[None]:
        """Make an InputError name the source instead of its copy at `path`."""
        try:
            yield
        except InputError as error:
            error.args = (self.source.format_error(error, path),)
            raise

    def relocate_versions(self, get_path: Callable[[FeedVersion], Path]) -> None:
        """Switch each version to its existing copy at `get_path(version)`, and delete the temporary copy."""
        for version in self.versions:
            if version.path != get_path(version):
                self._copy_directory.delete_copy(version.path)
        self.versions = [replace(version, path=get_path(version)) for version in self.versions]

    def start_day(self, day: int) -> None:
        self._set_versions(self.versions, day)
        if self._refusal:  # the routes that run may have changed
            self.source.reset_validators()

    def check_source(self, day: int, references: Collection[RouteReference]) -> None:
        """Fetch the feed if it is due and has changed, and accept or refuse it. `references` are the running routes."""
        if not self.source.is_due():
            return
        directory = self._copy_directory.create_subdirectory()
        try:
            path = self.source.fetch_copy(directory)
        except (InputError, OSError) as error:
            self._fetch_error = self._report_failure(self.source.format_error(error), self._fetch_error)
        else:
            self._fetch_error = ""
            if path:
                self._check_copy(path, day, references)
        if all(version.path.parent != directory for version in self.versions):
            shutil.rmtree(directory, ignore_errors=True)

    def _check_copy(self, path: Path, day: int, references: Collection[RouteReference]) -> None:
        if hash_files([path]) == self.versions[-1].file_digests:
            self._refusal = ""
            return
        try:
            version = read_version(path)
            validate_version(version, get_current_version(self.versions, day), day, references)
        except Exception as error:  # no content of a new feed may end a running service
            cause = self.source.format_error(error, path)
            cause = cause if isinstance(error, InputError) else f"{self.source.name}: {type(error).__name__}: {cause}"
            self._refusal = self._report_failure(cause, self._refusal)
            return
        self._refusal = ""
        self._set_versions([*self.versions, version], day)
        start = "now" if version.first_day <= day else f"on {format_day(version.first_day)}"
        self._notify(f"Accepted GTFS {self.source.name} {version}. It takes effect {start}.")

    def _set_versions(self, versions: list[FeedVersion], day: int) -> None:
        self.versions = prune_versions(versions, day)
        for version in set(versions).difference(self.versions):
            self._copy_directory.delete_copy(version.path)

    def _report_failure(self, cause: str, reported_cause: str) -> str:
        if cause != reported_cause:
            self._notify(f"Refused the GTFS update, and the timetable is unchanged: {cause}.")
        return cause
