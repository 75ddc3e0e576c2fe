"""A street with a timetable, and buses that run it. Times are seconds from NOON."""

from dataclasses import replace

import numpy as np

from tests.support.synthetic import NOON, build_street, make_gps_pings
from unbunch.transit.network.model import TIMEPOINT, PatternSchedule

DAY, NOON_S = int(NOON // 86_400), NOON % 86_400
LINK_S, TRIP_S, STREET_M = 50, 300, 3000
DWELL_STOP_INDEX, DWELL_S = 3, 10  # the only timepoint between the terminals


def schedule_trips(pattern, starts, blocks=None, days=(DAY,)):
    """Return `pattern` with a trip for each id and start time in `starts`. `blocks` has block ids by trip id."""
    trip_ids, stop_indexes = sorted(starts, key=starts.get), np.arange(len(pattern.stops))

    def repeat_for_trips(values):
        return np.tile(values, (len(trip_ids), 1))

    schedule = PatternSchedule(
        trips=tuple(trip_ids),
        times=np.array([NOON_S + starts[trip_id] + LINK_S * stop_indexes for trip_id in trip_ids], float),
        services=np.zeros(len(trip_ids), int),
        service_days=(np.array(days),),
        stop_sequences=repeat_for_trips(10 * stop_indexes + 10),
        frequency_types=np.zeros(len(trip_ids), int),
        blocks=tuple((blocks or {}).get(trip_id, "") for trip_id in trip_ids),
        dwells_s=repeat_for_trips(float(DWELL_S) * (stop_indexes == DWELL_STOP_INDEX)),
        stop_flags=repeat_for_trips(TIMEPOINT * (stop_indexes % DWELL_STOP_INDEX == 0)).astype(np.int8),
    )
    return replace(pattern, schedule=schedule)


def build_scheduled_street(starts, route="1", **options):
    """Return the outbound pattern of `build_street`, with the trips in `starts`."""
    return schedule_trips(build_street(route=route)[0], starts, **options)


def make_trip_pings(start, vehicle, start_m=0, end_m=STREET_M, **columns):
    """Return the pings of an outbound bus at the scheduled speed, which would leave the first stop at `start`."""
    return make_gps_pings([(start + metres / 10, metres) for metres in (start_m, end_m)], vehicle=vehicle, **columns)


def make_parked_pings(start, end, **columns):
    """Return the pings of a bus far from the street, which show that the route's feed is up."""
    return make_gps_pings([(start, 0, 9000), (end, 0, 9000)], 100, "parked", **columns)
