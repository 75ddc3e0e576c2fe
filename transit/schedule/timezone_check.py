"""Uses a timetable to detect whether ping times with no zone are UTC instead of local time."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ..network.model import Network
from ..network.route_matching import create_pattern_finder, strip_agency_prefix
from ..timestamps import to_local_seconds, to_seconds
from .service_day import DAY_S

SLOT_S = 600
SLOT_COUNT = DAY_S // SLOT_S
MARGIN_S = 2400  # a vehicle reports its trip during the preceding layover, and may run this late
MIN_MISFIT_RATIO = 0.05
MIN_MISFIT_FACTOR = 4
READ_AS_UTC_NOTICE = (
    "times carry no zone and were read as UTC, since they do not fit as local times;"
    " pass --timezone to read them otherwise"
)


def are_times_utc(network: Network, tables: Iterable[pa.Table]) -> bool:
    """Return whether pings that were read in `network.timezone` fit its timetable only when read as UTC.

    A ping fits if its trip is scheduled at that time of day or, where it names none, any trip of its route.
    """
    trip_spans: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for schedule in filter(None, (pattern.schedule for pattern in network.patterns)):
        for trip, times in zip(schedule.trips, schedule.times[:, [0, -1]].tolist(), strict=True):
            trip_spans[trip].append((times[0], times[1]))
    find_patterns = create_pattern_finder(network)
    masks: dict[tuple[str, str], np.ndarray] = {}

    def get_service_mask(route: str, trip: str) -> np.ndarray:
        if (route, trip) not in masks:
            if spans := trip_spans.get(trip) or trip_spans.get(strip_agency_prefix(trip) or ""):
                masks[route, trip] = _build_slot_mask(spans)
            elif trip:
                return get_service_mask(route, "")
            else:
                trips = {name for p in find_patterns("", route) if p.schedule for name in p.schedule.trips}
                masks[route, trip] = _build_slot_mask([span for name in trips for span in trip_spans[name]])
        return masks[route, trip]

    ping_count, misfit_counts = 0, np.zeros(2)
    for pings in filter(len, tables):
        wall_s = to_local_seconds(to_seconds(pings["time"]), network.timezone)
        slots = {
            name: (seconds % DAY_S // SLOT_S).astype(int)
            for name, seconds in (("local", wall_s), ("utc", to_local_seconds(wall_s, network.timezone)))
        }
        keys = pa.table({"route": pings["route"], "trip": pings["trip"].fill_null(""), **slots})
        for group in keys.group_by(keys.column_names).aggregate([([], "count_all")]).to_pylist():
            if (mask := get_service_mask(group["route"], group["trip"])).any():
                ping_count += group["count_all"]
                misfit_counts += group["count_all"] * ~mask[[group["local"], group["utc"]]]
    local_misfits, utc_misfits = misfit_counts
    return bool(local_misfits > max(MIN_MISFIT_RATIO * ping_count, MIN_MISFIT_FACTOR * utc_misfits))


def _build_slot_mask(spans: list[tuple[float, float]]) -> np.ndarray:
    mask = np.zeros(SLOT_COUNT, bool)
    for start, end in spans:
        mask[np.arange(int(start - MARGIN_S) // SLOT_S, int(end + MARGIN_S) // SLOT_S + 1) % SLOT_COUNT] = True
    return mask
