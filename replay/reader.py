"""Reads all input files as pings, and collects their formats and notices for the user."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..transit.errors import DataError, InputError
from .formats.conversion import ParsedPings
from .formats.errors import SKIPPABLE_ERRORS, CorruptFileError, NotPingsError
from .options import ReadOptions
from .ping_files import PingFile, TablePingFile, open_ping_file, reject_unreadable
from .sources import Source, list_files, open_sources
from .tables.rows import FeedState

MAX_FILE_NOTICES = 5  # further notices are only counted


@dataclass
class FileFormat:
    """A group of files that were parsed alike. The field names are JSON keys of `unbunch inspect`."""

    format: str
    encoding: str | None
    columns: dict[str, str]  # field -> header
    unused: list[str]
    example: str = field(compare=False)
    files: int = field(default=1, compare=False)


class PingReader:
    """An iterable of the pings of all files at `paths`, in stored order."""

    def __init__(
        self,
        paths: Sequence[Path | str],
        options: ReadOptions,
        on_file_read: Callable[[PingFile], None] = lambda _: None,
        lenient: bool = False,
    ) -> None:
        """Configure the reader.

        `on_file_read` is called after each file. With `lenient`, an unusable file in `paths` is skipped, like one found
        in a directory.
        """
        self.paths = paths
        self.files, self.options, self.on_file_read = list_files(paths), options, on_file_read
        if lenient and len(self.files) > 1:
            self.files = dict.fromkeys(self.files, True)
        self.formats: list[FileFormat] = []
        self.progress_ratio = 0.0  # of the total bytes
        self.timezone: str | None = None
        self.has_zoneless_times = False
        self.current_file: PingFile | None = None
        self._general_notices: dict[str, None] = {}
        self._file_notices: list[str] = []
        self._skipped_files: dict[str, DataError] = {}
        self._read_file_count = 0
        self._feed_state = FeedState()

    @property
    def notices(self) -> list[str]:
        file_notices = [*self._file_notices, *(f"passed over: {error}" for error in _group_errors(self._skipped_files))]
        if (omitted_count := len(file_notices) - MAX_FILE_NOTICES) > 0:
            file_notices[MAX_FILE_NOTICES:] = [f"and {omitted_count} more such notices"]
        return [*self._general_notices, *file_notices]

    def __iter__(self) -> Iterator[ParsedPings]:
        sizes = [max(path.stat().st_size, 1) for path in self.files]
        total_bytes, read_bytes = sum(sizes), 0
        run_directories = {path.parent for path in self.files if path.name == "run.json"}
        for (path, is_member), size in zip(self.files.items(), sizes, strict=True):
            # A run's ETAs and headways have a time, a vehicle and a stop, and would be misread as pings.
            run = next(filter(run_directories.__contains__, path.parents), None) if run_directories else None
            if is_member and run:
                self._skipped_files[str(run)] = NotPingsError(f"{run} holds the results of a run, not pings")
                continue
            previous_count = self._read_file_count
            for source in open_sources(path, is_member):
                source_bytes = max(source.stream.seek(0, io.SEEK_END), 1)
                for parsed in self._read_source(source):
                    if source.name == str(path):
                        position = read_bytes + size * source.stream.tell() / source_bytes
                        self.progress_ratio = max(self.progress_ratio, position / total_bytes)
                    yield parsed
            if not is_member and self._read_file_count == previous_count:
                raise _build_no_pings_error(path, self._skipped_files)
            read_bytes += size
            self.progress_ratio = read_bytes / total_bytes
        if not self._read_file_count:
            raise _build_no_pings_error(Path(self.paths[0]), self._skipped_files)

    def detect_date_order(self) -> str | None:
        """Return "dmy" or "mdy" from the first file whose dates are unambiguous, or None."""
        for path in self.files:
            for source in open_sources(path):
                with suppress(InputError):
                    file = open_ping_file(source, replace(self.options, start=None, end=None))
                    next(iter(file), None)
                    if file.context.date_order:
                        return file.context.date_order
        return None

    def _read_source(self, source: Source) -> Iterator[ParsedPings]:
        try:
            file = self.current_file = open_ping_file(source, self.options, self._feed_state)
            yield from file
        except SKIPPABLE_ERRORS as error:
            if not source.is_member:
                raise
            self._skipped_files[source.name] = error
            if isinstance(error, CorruptFileError):
                yield reject_unreadable(source.name, error)
            return
        if source.truncation_error:
            notice = f"{source.name} is damaged, and was read up to the damage: {source.truncation_error}"
            self._file_notices.append(notice)
            yield reject_unreadable(source.name, CorruptFileError(notice), row=0)
        self._read_file_count += 1
        if self.timezone in (None, "UTC"):  # a recording is in UTC until its feed shows a zone
            self.timezone = file.context.timezone or self.timezone
        self.has_zoneless_times |= file.context.has_local_times
        self._general_notices |= dict.fromkeys(file.converter.iter_notices(file.context))
        self._file_notices += file.problems
        self._record_format(file)
        self.on_file_read(file)

    def _record_format(self, file: PingFile) -> None:
        columns = dict(file.context.headers)
        headers = file.table.headers if isinstance(file, TablePingFile) else []
        unused = [header for header in headers if header and header not in columns.values()]
        file_format = FileFormat(file.format, file.encoding, columns, unused, file.context.source_name)
        if file_format in self.formats:
            self.formats[self.formats.index(file_format)].files += 1
        else:
            self.formats.append(file_format)


def _group_errors(errors: dict[str, DataError]) -> list[DataError]:
    """Return one error for each skipped file, but only one for all the files of a GTFS timetable."""
    candidates = {Path(name).parent for name in errors if name.endswith("stop_times.txt")}
    timetables = {directory for directory in candidates if str(directory / "stops.txt") in errors}
    return [
        *(NotPingsError(f"{path} is a GTFS timetable (for --gtfs), not a vehicle feed") for path in sorted(timetables)),
        *(error for name, error in errors.items() if Path(name).parent not in timetables or not name.endswith(".txt")),
    ]


def _build_no_pings_error(path: Path, errors: dict[str, DataError]) -> DataError:
    causes = _group_errors({name: error for name, error in errors.items() if Path(name).is_relative_to(path)})
    if len(causes) == 1:
        return causes[0]
    return NotPingsError(f"{path} holds no pings" + (f"; for one, {causes[0]}" if causes else ""))
