"""What the schedule says about one dated trip, for the API and GTFS-Realtime."""

from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from ...transit.network.index import NetworkIndex
from ...transit.network.model import Pattern, PatternSchedule
from ...transit.records import Rows
from ...transit.schedule.service_day import EPOCH_DATE
from ...transit.schedule.trips import TRIP_INDEX_BITS, TRIP_INDEX_MASK, StopTimeRow, get_trip_index


class TripDetails(NamedTuple):
    trip_id: str
    service_date: date
    headsign: str  # empty if the feed gives none
    pattern: Pattern
    schedule: PatternSchedule
    row: int  # in `schedule`
    origin: float  # the timestamp from which its times count
    first_stop_time: int  # the index of `stop_times[0]` in ScheduleArrays
    stop_times: Rows[StopTimeRow]


def get_trip_details(network_index: NetworkIndex, dated_trip: int) -> TripDetails:
    trip_index, index, day = get_trip_index(network_index), dated_trip & TRIP_INDEX_MASK, dated_trip >> TRIP_INDEX_BITS
    arrays = trip_index.arrays
    pattern_index, first = int(arrays.trips["pattern"][index]), int(arrays.trips["first_stop_time"][index])
    pattern, row = network_index.network.patterns[pattern_index], index - int(arrays.first_trips[pattern_index])
    assert pattern.schedule
    return TripDetails(
        trip_id=trip_index.trip_ids[index],
        service_date=EPOCH_DATE + timedelta(day),
        headsign=pattern.schedule.headsigns[row] if pattern.schedule.headsigns else "",
        pattern=pattern,
        schedule=pattern.schedule,
        row=row,
        origin=float(arrays.origins[day - arrays.first_day]),
        first_stop_time=first,
        stop_times=arrays.stop_times[first : first + len(pattern.stops)],
    )


def find_trip_starts(slots: np.ndarray, trips_ahead: np.ndarray) -> np.ndarray:
    """Return the indexes of the ETA rows that start a trip, given each row's slot and `trips_ahead`."""
    return np.flatnonzero(np.diff(slots, prepend=-1) | np.diff(trips_ahead, prepend=-1))
