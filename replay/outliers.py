"""Detection of time outliers: a few pings dated far from all others, by a receiver with a wrong clock."""

from dataclasses import dataclass

import numpy as np

DAY_MS = 86_400_000
MAX_GAP_DAYS = 30  # a longer gap separates two spans
MAX_OUTLIER_PINGS = 100  # a span with more pings is part of the archive, however distant


@dataclass
class TimeSpan:
    """An inclusive range of receipt times, in milliseconds since the Unix epoch."""

    first_ms: int
    last_ms: int
    ping_count: int

    def merge_span(self, other: "TimeSpan") -> "TimeSpan":
        ping_count = self.ping_count + other.ping_count
        return TimeSpan(min(self.first_ms, other.first_ms), max(self.last_ms, other.last_ms), ping_count)

    def contains_times(self, times_ms: np.ndarray) -> np.ndarray:
        return (times_ms >= self.first_ms) & (times_ms <= self.last_ms)


class TimeCoverage:
    """The span of receipt times on each day."""

    def __init__(self) -> None:
        self._spans_by_day: dict[int, TimeSpan] = {}

    def add_times(self, times_ms: np.ndarray) -> None:
        times_ms = np.sort(times_ms, kind="stable")
        for day_times in np.split(times_ms, np.flatnonzero(np.diff(times_ms // DAY_MS)) + 1):
            span, day = TimeSpan(int(day_times[0]), int(day_times[-1]), len(day_times)), int(day_times[0] // DAY_MS)
            self._spans_by_day[day] = span.merge_span(self._spans_by_day[day]) if day in self._spans_by_day else span

    def classify_spans(self) -> tuple[list[TimeSpan], list[TimeSpan]]:
        """Return the spans that the archive covers, and the outlier spans, each in time order."""
        clusters: list[TimeSpan] = []
        for _, span in sorted(self._spans_by_day.items()):
            if clusters and span.first_ms - clusters[-1].last_ms <= MAX_GAP_DAYS * DAY_MS:
                span = clusters.pop().merge_span(span)
            clusters.append(span)
        max_ping_count = max((cluster.ping_count for cluster in clusters), default=0)
        outlier_threshold = 0 if max_ping_count < 5 else np.clip(max_ping_count // 1000, 1, MAX_OUTLIER_PINGS)
        covered_spans = [span for span in clusters if span.ping_count > outlier_threshold]
        return covered_spans, [span for span in clusters if span.ping_count <= outlier_threshold]
