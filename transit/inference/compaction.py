"""Compaction of a live network. Revisions only append, so a feed whose routes keep changing would exhaust memory.

Input: batches of pings, and the current `Network`. Output: a new epoch of it without the obsolete patterns.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..network.model import Network, Pattern
from ..timestamps import to_seconds

MIN_IDLE_S = 7200.0  # after a gap this long every journey has ended, and no headway spans it
ROUTE_EXPIRY_S = 8 * 86_400.0  # longer than the gap of a route that runs once a week
MAX_OBSOLETE_RATIO = 0.5
MIN_OBSOLETE_COUNT = 100  # fewer patterns do not justify resetting the journeys in progress
HOUR_S = 3600


def compute_last_seen(
    pings: pa.Table, times: np.ndarray, column: str = "route"
) -> tuple[pa.DictionaryArray, np.ndarray]:
    """Return the dictionary-encoded `column` of `pings`, and the maximum of `times` for each distinct value."""
    routes = pings[column].fill_null("").combine_chunks().dictionary_encode()
    last_seen_at = np.full(len(routes.dictionary), -np.inf)
    np.maximum.at(last_seen_at, routes.indices.to_numpy(), times)
    return routes, last_seen_at


class NetworkCompactor:
    """Tracks the activity of routes, to decide when to drop obsolete patterns."""

    def __init__(self) -> None:
        self._route_last_seen_at: dict[str, float] = {}
        self._hourly_counts: Counter[int] = Counter()
        self._started_at = self._last_seen_at = float("inf")
        self._compacted_at = -np.inf

    def observe_pings(self, pings: pa.Table) -> None:
        if len(pings):
            received = to_seconds(pings["received"])
            self._started_at, self._last_seen_at = min(self._started_at, received[0]), received[-1]
            for column in ("route", "route_id"):
                routes, last_seen_at = compute_last_seen(pings, received, column)
                self._route_last_seen_at |= zip(routes.dictionary.to_pylist(), last_seen_at.tolist(), strict=True)
            hours, counts = np.unique(received // HOUR_S, return_counts=True)
            self._hourly_counts.update(dict(zip(hours.astype(int).tolist(), counts.tolist(), strict=True)))

    def compact_network(self, network: Network, now: float) -> Network | None:
        """Return a new epoch of `network` if most patterns are obsolete and the feed is idle, otherwise None.

        Call it before observing the ping that was received at `now`.
        """
        hour = int(now // HOUR_S)
        self._hourly_counts = Counter({key: self._hourly_counts[key] for key in range(hour - 24, hour + 1)})
        is_idle = now - self._last_seen_at >= MIN_IDLE_S
        if not (is_idle or self._is_quietest_hour(hour, now)):
            return None
        self._route_last_seen_at = {
            route: seen_at for route, seen_at in self._route_last_seen_at.items() if now - seen_at < ROUTE_EXPIRY_S
        }

        def is_active(pattern: Pattern) -> bool:
            names = (pattern.route_id or pattern.route, pattern.route, *pattern.route_labels)
            is_seen = any(name in self._route_last_seen_at for name in names)
            has_expired = not is_seen and not pattern.schedule and now - self._started_at >= ROUTE_EXPIRY_S
            return not (pattern.is_retired or has_expired)

        active_patterns = tuple(filter(is_active, network.patterns))
        obsolete_count = len(network.patterns) - len(active_patterns)
        if obsolete_count <= MAX_OBSOLETE_RATIO * len(network.patterns):
            return None
        if not is_idle and obsolete_count < MIN_OBSOLETE_COUNT:
            return None
        return replace(network, patterns=active_patterns, epoch=network.epoch + 1)

    def record_compaction(self, now: float) -> None:
        self._compacted_at = now

    def dump_state(self) -> dict[str, Any]:
        """Return the state for JSON, in which an infinite time becomes null."""
        return {
            "route_last_seen_at": self._route_last_seen_at,
            "hourly_ping_counts": list(self._hourly_counts.items()),
            "started_at": float(self._started_at),
            "last_seen_at": float(self._last_seen_at),
            "renewed_at": float(self._compacted_at),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self._route_last_seen_at = state["route_last_seen_at"]
        self._hourly_counts = Counter(dict(state["hourly_ping_counts"]))
        if state["started_at"] is not None:
            self._started_at, self._last_seen_at = state["started_at"], state["last_seen_at"]
        if state["renewed_at"] is not None:
            self._compacted_at = state["renewed_at"]

    def _is_quietest_hour(self, hour: int, now: float) -> bool:
        """Return whether a feed that is never idle has reached the hour with the fewest pings in the previous day."""
        # That hour may have no ping at which to act, so the one after it counts too.
        counts = [self._hourly_counts[past_hour] for past_hour in range(hour - 24, hour)]
        is_due = now - max(self._started_at, self._compacted_at) >= ROUTE_EXPIRY_S
        return is_due and min(counts) in (counts[0], counts[-1])
