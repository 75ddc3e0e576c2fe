"""The status object of every API response: whether its data is current."""

from collections import Counter
from math import isfinite
from time import time

import numpy as np

from ...streams.views.snapshot import ServiceSnapshot
from ...transit.rejection_rate import evaluate_ping_counts
from ...transit.simulated import get_simulated_routes
from ...transit.timestamps import to_local_seconds
from .rows import JsonObject

# In order of precedence, when replicas report different states.
FEED_STATES = ("live", "stale", "ended", "waiting")


def get_feed_state(snapshot: ServiceSnapshot) -> str:
    """Return one of FEED_STATES."""
    partitions, age_s, silent_s = snapshot.partitions, snapshot.feed_age_s, snapshot.settings.control.silent_s
    if partitions and all(partition.has_ended for partition in partitions):
        return "ended"
    if not isfinite(age_s):
        return "waiting"
    if any(partition.has_advanced for partition in partitions):
        # A rarely polled feed is live for as long as any of its buses is not silent.
        has_reporting_bus = any(len(partition.buses.get_reporting_slots(partition.now)) for partition in partitions)
        return "live" if has_reporting_bus or age_s <= silent_s else "stale"
    if age_s > silent_s:
        return "stale"
    # Stream time comes from the feed, so only the system clock can show that a first response is current.
    newest_fix_at = max(partition.newest_fix_at for partition in partitions)
    return "live" if abs(time() - newest_fix_at) <= silent_s else "waiting"


def build_status(snapshot: ServiceSnapshot) -> JsonObject:
    partitions, stream_time, age_s = snapshot.partitions, snapshot.stream_time, snapshot.feed_age_s
    timezone = partitions[0].network_index.network.timezone if partitions else "UTC"
    utc_offset_s = to_local_seconds(np.array([stream_time]), timezone)[0] - stream_time if partitions else 0
    is_simulated = any(get_simulated_routes(partition.network_index) for partition in partitions)
    return {
        "state": get_feed_state(snapshot),
        "clock": round(stream_time) if partitions else None,
        "feed_age_s": round(age_s) if isfinite(age_s) else None,
        "timezone": timezone,
        "utc_offset_s": round(utc_offset_s),
        "label": snapshot.label or ("Simulated data" if is_simulated else ""),
        "bunched_share": snapshot.settings.headways.bunched_share,
        "gapped_share": snapshot.settings.headways.gapped_share,
        "recent_pings": dict(snapshot.count_recent_pings()),
    }


def merge_statuses(statuses: list[JsonObject]) -> JsonObject:
    ping_counts = sum((Counter(status.get("recent_pings")) for status in statuses), Counter())
    mass_rejection = None
    if rejection := evaluate_ping_counts(ping_counts):
        description, ratio = rejection.describe_reason(), round(rejection.ratio, 3)
        mass_rejection = {"reason": rejection.reason, "description": description, "ratio": ratio}
    best_status = min(statuses, key=lambda status: (FEED_STATES.index(status["state"]), status["feed_age_s"] or 0))
    return best_status | {"recent_pings": dict(ping_counts), "mass_rejection": mass_rejection}
