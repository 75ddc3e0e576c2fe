"""Weather and traffic for a live run, from files that another program updates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path

from ...transit.errors import InputError
from ...transit.pings import Batch
from ..conditions import attach_conditions, read_conditions
from ..options import ReadOptions
from ..sources import list_files


class ConditionsLoader:
    """Adds weather and traffic reports to batches, reloading the files when they change."""

    def __init__(
        self,
        weather: Sequence[Path] | None,
        traffic: Sequence[Path] | None,
        options: ReadOptions,
        notify: Callable[[str], None],
    ) -> None:
        self._weather, self._traffic, self._options, self._notify = weather, traffic, options, notify
        self._table = read_conditions(weather, traffic, options)  # validates the files before the first poll
        self._loaded_key: object = None  # the files' versions and the time zone
        self._stream_time = -inf
        self._pending_batches: list[Batch] = []
        self._merged_batches: Iterator[Batch] = iter(())

    def add_conditions(self, batch: Batch, timezone: str) -> Batch:
        """Return `batch` with its reports. After a reload or a step back in time, resend all that are valid."""
        if (key := (self._get_file_versions(), timezone)) != self._loaded_key or batch.stream_time < self._stream_time:
            options = replace(self._options, default_timezone=timezone)
            try:
                self._table = read_conditions(self._weather, self._traffic, options)
            except (InputError, OSError) as error:
                self._notify(f"keeping the earlier weather and traffic: {error}")
            self._merged_batches = attach_conditions(iter(self._pending_batches.pop, None), self._table)
        self._loaded_key, self._stream_time = key, batch.stream_time
        self._pending_batches.append(batch)
        return next(self._merged_batches)

    def _get_file_versions(self) -> list[tuple[Path, int, int]]:
        try:
            files = list_files([*(self._weather or ()), *(self._traffic or ())])
            return [(path, (stat := path.stat()).st_mtime_ns, stat.st_size) for path in files]
        except (InputError, OSError):
            return []
