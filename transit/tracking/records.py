"""The records that the tracker reads, stores and writes. Times are epoch seconds; unknown is NaN or -1."""

from typing import Annotated, NamedTuple

import numpy as np

from ..records import Bool, Float32, Float64, Int8, Int32, Int64, Record, Rows
from ..schema import declare_changes

ACCEPTED, DUPLICATE, LATE, STALE, FUTURE, JUMP, UNASSIGNED = range(7)
OUTCOME_NAMES = ("accepted", "duplicate", "late", "stale", "future", "jump", "unassigned")

# A bus gets ETAs from STARTING on, and counts toward headways once it is RUNNING.
OFF_ROUTE, LAYOVER, STARTING, RUNNING = range(4)
UNCONFIRMED = -1  # on a path, but GPS alone has not shown that it is moving, or in which direction
PHASE_NAMES = ("off_route", "layover", "starting", "running", "unconfirmed")  # index -1 is UNCONFIRMED

# How a crossing was timed, from most to least accurate. ORIGIN is the start of a journey, which has only a departure.
OBSERVED, INTERPOLATED, IMPUTED, EXTRAPOLATED, ORIGIN = range(5)
METHOD_NAMES = ("observed", "interpolated", "imputed", "extrapolated", "origin")

MAX_TRAIL_POINTS = 12
RECENT_PING_COUNT = 4


class EncodedPing(Record):
    """A ping with its text columns resolved to indexes."""

    time: Float64
    received: Float64
    lat: Float64
    lon: Float64
    feed_eta: Float64
    key: Int64  # a hash of operator, route and vehicle
    vehicle: Int32
    route: Int32
    direction: Int32
    pattern: Int32
    trip: Int32  # a hash of the feed's trip id; 0 if it gives none
    next_stop: Int32
    distance: Float32
    heading: Float32
    load: Float32
    status: Int8
    has_labels: Bool  # a direction, pattern or trip, whether or not the network has it
    load_estimated: Bool
    outcome: Int8


class Fix(Record):
    """An accepted ping, located on a pattern."""

    time: Float64
    received: Float64
    located_at: Float64  # when the bus was last known to be at `position`: before `time` if the fix is a repeat
    arrived_at: Float64  # at the stop before `stop`
    feed_eta: Float64  # the feed's own prediction, if it is for `stop`
    lat: Float64
    lon: Float64
    journey: Int64  # the journey's id; all the laps of a ring have the same one
    # The trip assignment stage sets these dated trips; see `schedule.trips`.
    trip: Int64  # of the journey or, between journeys, of the previous one
    next_trip: Int64  # the next one that the bus will start
    ping: Int32  # its row in the batch
    vehicle: Int32
    route: Int32
    pattern: Int32
    stop: Int32  # the next stop that the bus has not arrived at
    visit: Int32  # that stop's number in the journey; with `journey`, it joins an ETA to its arrival
    position: Float32  # metres along the pattern
    distance: Float32  # metres to `stop`
    usual_s: Float32  # usual seconds from `position` to the arrival at `stop`
    speed: Float32  # m/s in a straight line from the previous fix
    load: Float32
    still_s: Float32  # since the bus last made progress
    poll_s: Float32  # the usual time between this vehicle's pings
    phase: Int8
    at_stop: Bool  # arrived at the stop before `stop`, and not departed
    load_estimated: Bool  # derived from an occupancy class or percentage


declare_changes(Fix.dtype, added={"load_estimated": False, "trip": -1, "next_trip": -1})


class StopEvent(Record):
    """A visit to a stop. It is emitted as an arrival, and again with its departure when the visit ends."""

    arrival: Float64
    departure: Float64
    known_at: Float64
    arrival_known_at: Float64
    last_before: Float64  # the times of the fixes that bracket the arrival
    first_after: Float64
    journey: Int64
    trip: Int64  # the dated trip, which the trip assignment stage sets
    fix: Int32  # the index of the fix that revealed it: apply it before that fix and after all earlier ones
    vehicle: Int32
    stop: Int32
    visit: Int32
    lap: Int32
    link_s: Float32  # from the previous stop's arrival, unless either arrival is extrapolated
    travel_s: Float32  # from the previous stop's departure, only if both ends were observed
    dwell_s: Float32  # only if both ends were observed
    method: Int8
    departure_method: Int8
    is_first: Bool  # of its journey, or of its lap on a ring


declare_changes(StopEvent.dtype, added={"trip": -1}, stored_as={"is_first": "first"})


class VehicleState(Record):
    """A vehicle's recent pings, and the timing statistics of its feed."""

    last_seen_at: Float64
    ping_times: Annotated[np.ndarray, "f8", RECENT_PING_COUNT]  # of its latest pings, newest first
    moved_at: Float64  # when its current position was first reported
    lat: Float64
    lon: Float64
    located_at: Float64  # the latest time at which it is known to have been there
    previous_at: Float64  # the same for the previous position
    previous_lat: Float64
    previous_lon: Float64
    jump_lat: Float64  # a position that was rejected as a jump, in case the next ping confirms it
    jump_lon: Float64
    unmatched_at: Float64  # the time of the first fix since the last one that matched its active track
    trip_started_at: Float64  # its first ping with `trip`
    trip: Int32
    next_stop: Int32
    distance: Float32
    label_code: Int32  # encodes the feed's latest pattern or direction label
    speed: Float32
    poll_s: Float32  # the usual time between its pings
    fix_s: Float32  # the usual time between its distinct positions
    poll_count: Int32  # the sample counts of those two estimates
    fix_count: Int32
    is_off_route: Bool
    has_labels: Bool  # true once any of its pings had labels


declare_changes(
    VehicleState.dtype,
    added={"trip_started_at": 0.0, "trip": 0},
    stored_as={
        "last_seen_at": "heard_at",
        "ping_times": "times",
        "located_at": "seen_at",
        "previous_at": "earlier_at",
        "previous_lat": "earlier_lat",
        "previous_lon": "earlier_lon",
        "unmatched_at": "missed_at",
        "label_code": "hint",
        "poll_count": "polls",
        "fix_count": "fixes",
        "is_off_route": "strayed",
        "has_labels": "labelled",
    },
)


class Track(Record):
    """A bus's progress along one pattern.

    Each vehicle has two: the active track, and a candidate for the next journey.
    """

    journey: Int64
    position: Float64  # grows past the length of a ring
    located_at: Float64
    lat: Float64
    lon: Float64
    still_m: Float64  # where and when the bus last made progress
    still_at: Float64
    pattern: Int32
    visit: Int32  # the next stop, counted along the pattern
    visit_shift: Int32  # keeps the journey's visit numbers consecutive when the bus changes pattern
    trip: Int32  # the hash of the feed's trip id, or 0
    at_stop: Bool
    is_extrapolated: Bool  # the trail's first point is extrapolated
    point_count: Int32  # of a candidate's trail, which becomes stop events if its journey starts
    trail_at: Annotated[np.ndarray, "f8", MAX_TRAIL_POINTS]
    trail_m: Annotated[np.ndarray, "f8", MAX_TRAIL_POINTS]


declare_changes(Track.dtype, added={"trip": 0}, stored_as={"is_extrapolated": "guessed", "point_count": "points"})


class OutputCounts(Record):
    """The number of rows written to each array of a TrackerOutput, and the stream time of the current step."""

    fixes: Int64
    arrivals: Int64
    stop_events: Int64
    now: Float64


class TrackerState(NamedTuple):
    """The tracker's arrays, each indexed by vehicle slot."""

    vehicles: Rows[VehicleState]
    tracks: Rows[Track]
    candidates: Rows[Track]
    visits: Rows[StopEvent]  # the latest stop event of the active track


class TrackerOutput(NamedTuple):
    """The preallocated arrays that the tracker's kernel fills."""

    counts: Rows[OutputCounts]
    fixes: Rows[Fix]
    arrivals: Rows[StopEvent]
    stop_events: Rows[StopEvent]
