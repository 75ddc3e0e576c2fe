"""The rule for mass rejection of pings, shared by the log, `inspect`, the live page and the alert."""

from collections import Counter
from collections.abc import Mapping
from math import isfinite
from typing import NamedTuple

import pyarrow as pa

from .tracking.tracker import TrackingResult

USABLE = "usable"  # the key that counts accepted and duplicate pings; every other key is a rejection reason
MAX_REJECTED_RATIO = 0.5
# Healthy feeds list off-duty and parked vehicles for hours, so these reasons have a higher threshold.
ROUTINE_REASONS, MAX_ROUTINE_RATIO = ("unassigned", "stale"), 0.9
MIN_PING_COUNT = 5
BIN_S, WINDOW_BINS = 30, 6

_REASON_DESCRIPTIONS = {
    "stale": "their times are too far behind the feed's clock",
    "future": "their times are ahead of the feed's clock",
    "late": "each is older than an earlier ping of its vehicle",
    "jump": "their positions are too far apart for one vehicle",
    "unassigned": "they have no route, or are off duty",
    "no_vehicle": "they have no vehicle id",
    "no_position": "they have neither a position nor a next stop",
    "bad_position": "their coordinates cannot be read",
    "bad_time": "their times cannot be read",
}


class MassRejection(NamedTuple):
    """The counts of a period in which too many pings were rejected."""

    reason: str  # the most frequent one
    rejected_count: int
    ping_count: int

    @property
    def ratio(self) -> float:
        return self.rejected_count / self.ping_count

    def describe_reason(self) -> str:
        return (
            f"{self.reason} ({_REASON_DESCRIPTIONS[self.reason]})"
            if self.reason in _REASON_DESCRIPTIONS
            else self.reason
        )

    def format_message(self) -> str:
        return f"{self.rejected_count:,} of {self.ping_count:,} pings were rejected, most as {self.describe_reason()}"


def count_reasons(rejected: pa.Table) -> Counter[str]:
    """Count the rows of a REJECTED_SCHEMA table by `reason`."""
    entries = rejected["reason"].value_counts().to_pylist() if len(rejected) else []
    return Counter({entry["values"]: entry["counts"] for entry in entries})


def find_mass_rejection(usable_count: int, reason_counts: Mapping[str, int]) -> MassRejection | None:
    """Return a MassRejection if too many of at least MIN_PING_COUNT pings were rejected.

    The limit is MAX_REJECTED_RATIO with ROUTINE_REASONS left out, and MAX_ROUTINE_RATIO with them included.
    `usable_count` includes duplicates. Rows that the user filtered out never count.
    """
    for ignored_reasons, max_ratio in ((ROUTINE_REASONS, MAX_REJECTED_RATIO), ((), MAX_ROUTINE_RATIO)):
        reasons = sorted(reason_counts.keys() - {"filtered", *ignored_reasons})
        rejected_count = sum(reason_counts[reason] for reason in reasons)
        ping_count = usable_count + rejected_count
        if ping_count >= MIN_PING_COUNT and rejected_count > max_ratio * ping_count:
            return MassRejection(max(reasons, key=reason_counts.__getitem__), rejected_count, ping_count)
    return None


def evaluate_ping_counts(ping_counts: Mapping[str, int]) -> MassRejection | None:
    """Apply `find_mass_rejection` to counts keyed by USABLE or by rejection reason."""
    reason_counts = dict(ping_counts)
    return find_mass_rejection(reason_counts.pop(USABLE, 0), reason_counts)


class RejectionWindow:
    """Ping counts over the last three minutes of stream time."""

    def __init__(self) -> None:
        self._bins: dict[int, Counter[str]] = {}

    def add_result(self, tracking: TrackingResult) -> None:
        if not isfinite(tracking.stream_time):
            return
        index = int(tracking.stream_time // BIN_S)
        if index not in self._bins:
            # Bins after `index` go too, since stream time steps back when it is resynchronised.
            self._bins = {key: counts for key, counts in self._bins.items() if 0 < index - key < WINDOW_BINS}
            self._bins[index] = Counter()
        self._bins[index][USABLE] += len(tracking.fixes) + tracking.duplicate_count
        self._bins[index].update(count_reasons(tracking.rejected))

    def get_ping_counts(self) -> Counter[str]:
        """Return the counts, keyed by USABLE or by rejection reason."""
        return sum(self._bins.values(), Counter())
