"""Detection of archives in which the reader or the tracker would reject most pings."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

from ..transit.network.index import NetworkIndex
from ..transit.network.model import Network
from ..transit.pings import REJECTED_SCHEMA, Batch, split_batch
from ..transit.rejection_rate import USABLE, count_reasons, evaluate_ping_counts
from ..transit.settings import TrackingSettings
from ..transit.timestamps import to_seconds
from ..transit.tracking.tracker import Tracker

HOUR_S = 3600


class RejectionCheck:
    """Counts usable and rejected pings for each hour, using a tracker with an empty network."""

    def __init__(self) -> None:
        self._tracker, self._network_index = Tracker(TrackingSettings()), NetworkIndex(Network())
        self._hourly_counts: dict[float, Counter[str]] = defaultdict(Counter)

    def add_batch(self, batch: Batch) -> None:
        batch = replace(batch, rejected=REJECTED_SCHEMA.empty_table())  # the reader's rows have no time
        while len(batch.pings):
            hour_start = to_seconds(batch.pings["received"][:1])[0] // HOUR_S * HOUR_S
            hour_batch, batch = split_batch(batch, min(hour_start + HOUR_S - 0.0005, batch.stream_time))
            tracking = self._tracker.process_batch(hour_batch, self._network_index)
            self._hourly_counts[hour_start][USABLE] += len(tracking.fixes) + tracking.duplicate_count
            self._hourly_counts[hour_start].update(count_reasons(tracking.rejected))

    def list_problems(self, reader_counts: Counter[str], format_time: Callable[[float], object]) -> list[str]:
        """Return a message if most pings of the archive are unusable, or else if most of some hour's are.

        `reader_counts` holds the reader's rejections by reason, which count only toward the whole archive.
        """
        if rejection := evaluate_ping_counts(sum(self._hourly_counts.values(), reader_counts)):
            return [f"Most pings are unusable: {rejection.format_message()}"]
        hours = {
            hour_start: rejection
            for hour_start, counts in self._hourly_counts.items()
            if (rejection := evaluate_ping_counts(counts))
        }
        if not hours:
            return []
        worst_hour = max(hours, key=lambda hour_start: hours[hour_start].rejected_count)
        return [
            f"Most pings are unusable in {len(hours):,} of {len(self._hourly_counts):,} hours. In the hour"
            f" from {format_time(worst_hour)}, {hours[worst_hour].format_message()}"
        ]
