"""Writes an archive's metrics at their stream times, as OpenMetrics files that promtool converts to blocks."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import cycle, repeat
from math import inf
from pathlib import Path

from prometheus_client.core import Metric

from ...storage.directories import OutputSpec
from ...transit.pings import Batch, split_batch
from ...transit.settings import EngineSettings
from ...transit.timestamps import to_seconds
from ..engine import BatchResult, Sink
from ..views.read_model import ReadModel

DAY_S = 86_400
MAX_IDLE_S = 3600.0  # a longer gap in the feed gets no further samples
FILE_NAME_PATTERN = re.compile(r"unbunch-\d{4}-\d\d-\d\d\.om")
HISTORY_OUTPUT = OutputSpec(lambda path: bool(FILE_NAME_PATTERN.fullmatch(path.name)))
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def split_at_steps(batches: Iterable[Batch], step_s: int) -> Iterator[Batch]:
    """Split `batches` so that a batch ends at each multiple of `step_s`."""
    tick = last_ping_at = -inf
    for batch in batches:
        while len(batch.pings) or -inf < tick <= last_ping_at + MAX_IDLE_S:
            if tick == -inf or tick > last_ping_at + MAX_IDLE_S:
                tick = max(tick, -(-float(to_seconds(batch.pings["received"][:1])[0]) // step_s) * step_s)
            if tick >= batch.stream_time:
                break
            head, batch = split_batch(batch, tick)
            last_ping_at = tick if len(head.pings) else last_ping_at
            tick += step_s
            yield head
        last_ping_at = batch.stream_time if len(batch.pings) else last_ping_at
        yield batch


class _TimeSeries:
    """The points of one set of labels. A histogram's point is several samples."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.times, self.values = array("q"), array("d")

    def format_lines(self) -> Iterator[str]:
        times = (time for point_time in self.times for time in repeat(point_time, len(self.names)))
        return (f"{name} {value} {time}\n" for name, value, time in zip(cycle(self.names), self.values, times))


class OpenMetricsWriter(Sink):
    """A sink for batches from `split_at_steps`. It writes one file per UTC day, which bounds its memory."""

    def __init__(self, directory: Path, settings: EngineSettings, step_s: int) -> None:
        self.files: list[Path] = []
        self._directory, self._step_s = directory, step_s
        self._read_model = ReadModel(settings, wall_clock=lambda: 0.0)
        self._families: dict[str, dict[tuple[str, ...], _TimeSeries]] = defaultdict(lambda: defaultdict(_TimeSeries))
        self._sampled_at = 0

    def write_result(self, result: BatchResult) -> None:
        self._read_model.write_result(result)
        stream_time = result.tracking.stream_time
        if stream_time == inf:
            return
        if stream_time // DAY_S != self._sampled_at // DAY_S:
            self._write_day()
        if stream_time % self._step_s == 0 and stream_time > self._sampled_at:
            self._sampled_at = int(stream_time)
            self._read_model.evict_inactive_routes()
            for family in self._read_model.registry.collect():
                if family.name != "unbunch_stage_duration_seconds":  # measures this machine, not the archive
                    self._sample_family(family)

    def finish_output(self) -> None:
        self._write_day()

    def _sample_family(self, family: Metric) -> None:
        header = f"# HELP {family.name} {family.documentation}\n# TYPE {family.name} {family.type}\n"
        series_by_labels = self._families[header]
        for name, labels, value, *_ in family.samples:
            series = series_by_labels[tuple(text for label, text in labels.items() if label != "le")]
            if not series.times or series.times[-1] != self._sampled_at:
                series.times.append(self._sampled_at)
            if len(series.times) == 1:
                pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items() if text)
                series.names.append(f"{name}{{{pairs}}}" if pairs else name)
            series.values.append(value)

    def _write_day(self) -> None:
        if not self._families:
            return
        path = self._directory / f"unbunch-{datetime.fromtimestamp(self._sampled_at, UTC):%Y-%m-%d}.om"
        with path.open("w", encoding="utf-8", newline="\n") as file:
            for header, series_by_labels in self._families.items():
                file.write(header)
                for series in series_by_labels.values():
                    file.writelines(series.format_lines())
            file.write("# EOF\n")  # promtool rejects a file without this line
        self.files.append(path)
        self._families.clear()
