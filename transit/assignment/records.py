"""The records that the trip assignment stage reads and stores. Trips are dated trips; see `schedule.trips`."""

from typing import NamedTuple

import numpy as np

from ..network.index import NetworkArrays
from ..records import Float64, Int32, Int64, Record, Rows
from ..schedule.trips import ScheduleArrays

NO_ID, UNKNOWN_ID = -1, -2
NAMED_COST_S = -np.inf  # the cost of a trip that the feed names, which no guess can match


class ReportedTrip(Record):
    """What a ping says about its trip."""

    start_s: Float64  # start_time, or NaN
    start_day: Int32  # start_date in days since 1970, or -1
    first_trip: Int32  # the index of the first trip with its id, NO_ID or UNKNOWN_ID


class VehicleAssignment(Record):
    """The trips of one vehicle's latest two journeys."""

    last_seen_at: Float64
    running_at: Float64  # its latest fix or arrival on `journey`
    progress_s: Float64  # when `trip` is due at the last stop that the bus has reached on it
    cost_s: Float64  # of the guess that gave `trip`, or NAMED_COST_S
    guessed_deviation_s: Float64  # the bus's lateness on `trip` when that was guessed
    journey: Int64
    trip: Int64
    previous_journey: Int64
    previous_trip: Int64
    completed_trip: Int64  # the latest that it left, other than by a false start
    completed_at: Float64
    completed_cost_s: Float64
    arrival_trip: Int64  # the trip of its latest arrival
    guessed_stop: Int32  # a bus with no trip is matched again once at each stop


class TripClaim(Record):
    """The latest journey that was assigned to a trip. The other fields are copies of its VehicleAssignment's."""

    trip_key: Int64  # 0 if there has been none
    journey: Int64
    running_at: Float64
    progress_s: Float64
    cost_s: Float64
    vehicle: Int32


class TripQuery(Record):
    """A bus whose trip is to be found."""

    time: Float64  # when it is at `stop`
    received: Float64  # of the fix that shows it
    completed_at: Float64  # when it was last seen on `completed_trip`
    completed_cost_s: Float64  # with which it was assigned to `completed_trip`
    journey: Int64
    completed_trip: Int64  # its previous trip, or NO_TRIP
    stop: Int32


class AssignmentContext(NamedTuple):
    """The network, the schedule and the stage's state."""

    arrays: NetworkArrays
    schedule: ScheduleArrays
    vehicles: Rows[VehicleAssignment]
    claims: Rows[TripClaim]  # by `TripRow.first_version`
    unknown_id_counts: np.ndarray  # by route: the latest consecutive journeys with ids that the schedule lacks
