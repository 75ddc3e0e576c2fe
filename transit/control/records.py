"""The records that the control stage stores and writes. Times are epoch seconds; unknown is NaN or -1."""

from typing import Annotated, NamedTuple

import numpy as np

from ..records import Bool, Float32, Float64, Int8, Int32, Int64, Record, Rows
from ..schema import declare_changes

NORMAL, EXPRESS, HOLD = range(3)
MODE_NAMES = ("NORMAL", "EXPRESS", "HOLD")

# The causes of a change of advice.
STARTED, ADVISED, RENEWED, RELEASED, SILENT, FROZEN, OUT_OF_SERVICE, FINISHED = range(8)

MAX_STORED_ETAS = 48  # for each bus
FOLLOWER_COUNT = 3
MAX_RECENT_ARRIVALS = 8
MAX_RECENT_JOURNEYS = 4
MAX_PENDING_HEADWAYS = 128


class BusState(Record):
    """A bus as of its latest fix."""

    journey: Int64
    time: Float64
    located_at: Float64
    timeout_at: Float64  # when it is dropped, unless it reports again
    route: Int32
    direction: Int32  # -1 unless it is on its way to a stop
    pattern: Int32
    stop_index: Int32  # of its next stop in the pattern
    distance: Float32
    load: Float32
    crowding: Float32  # its recent headways over nominal, to which its load is roughly proportional
    is_running: Bool
    eta_count: Int32
    etas: Annotated[np.ndarray, "f4", MAX_STORED_ETAS]
    interval_widths: Annotated[np.ndarray, "f4", MAX_STORED_ETAS]  # from each ETA's 10th percentile to its 90th
    journeys: Annotated[np.ndarray, "i8", MAX_RECENT_JOURNEYS]  # its journeys that have had an arrival, latest first
    arrival_node: Int32  # of its latest arrival
    speed: Float32
    speed_valid_s: Float32  # how far back `speed` can extrapolate its position
    load_estimated: Bool


declare_changes(
    BusState.dtype,
    added={"journeys": -1, "arrival_node": -1, "speed": np.nan, "speed_valid_s": 0.0, "load_estimated": False},
    stored_as={
        "timeout_at": "silent_at",
        "stop_index": "place",
        "is_running": "running",
        "eta_count": "stops_ahead",
        "interval_widths": "bands",
    },
)


class NodeState(Record):
    """The recent arrivals, mean headway and usual load at one node."""

    arrivals: Annotated[np.ndarray, "f8", MAX_RECENT_ARRIVALS]  # latest first
    journeys: Annotated[np.ndarray, "i8", MAX_RECENT_ARRIVALS]  # of those arrivals
    emitted_at: Float64  # the time of the latest arrival whose headway was emitted
    counted_at: Float64  # when its latest headway was added to the means
    headway_count: Int32  # since service last resumed
    total_s: Float64  # decayed sums of its headways and of its direction's mean, because branches have fewer buses
    expected_s: Float64
    load: Float64  # the usual load of buses that approach it
    load_count: Int64


declare_changes(
    NodeState.dtype,
    added={"journeys": -1},
    stored_as={"emitted_at": "reported_at", "headway_count": "headways", "load_count": "counts"},
)


class DirectionState(Record):
    """The decayed mean headway of one direction, and its number of pending headways."""

    updated_at: Float64
    weight: Float64
    total_s: Float64
    resumed_at: Float64  # when the latest break in service ended
    valid_until: Float64  # until when the mean may be used as the nominal headway
    pending_count: Int32


declare_changes(DirectionState.dtype, stored_as={"pending_count": "waiting"})


class RouteState(Record):
    """When a route last reported, and when its latest outage ended."""

    last_seen_at: Float64
    online_since: Float64
    poll_s: Float32


declare_changes(RouteState.dtype, stored_as={"last_seen_at": "heard_at", "online_since": "watched_since"})


class PendingHeadway(Record):
    """An arrival whose headway awaits a report from `blocker`, a bus that may have reached the stop first."""

    arrival: Float64
    journey: Int64
    scheduled_s: Float32
    node: Int32
    vehicle: Int32
    blocker: Int32


class Headway(Record):
    """The time between an arrival at `node` and the previous one."""

    time: Float64
    known_at: Float64
    journey: Int64
    vehicle: Int32
    node: Int32
    headway_s: Float32
    nominal_s: Float32


class Situation(Record):
    """The inputs of a policy for one bus at one fix. The field names are public."""

    silent_at: Float64  # when the bus times out, unless it reports again
    nominal_s: Float32
    gap_ahead_s: Float32  # from the leader's arrival at the next stop to this bus's
    gap_behind_s: Float32  # until the follower is predicted to reach this bus's position
    closest_behind_s: Float32  # the predicted minimum of that gap over the next few stops
    load: Float32
    follower_load: Float32
    follower: Int32
    load_estimated: Bool
    stale: Bool  # this bus's position is old, or a neighbour's is
    # The remaining fields are set only as the bus nears a stop at which it can hold. Gaps are as of its departure.
    hold_stop: Int32
    hold_visit: Int32
    ready_at: Float64  # when it would depart without a hold
    from_start_s: Float32  # the usual running time to there
    early_s: Float32  # against the timetable
    leader_s: Float32
    followers_s: Annotated[np.ndarray, "f4", FOLLOWER_COUNT]  # each counted from this bus
    doubt_s: Float32  # the standard deviation of the first follower's ETA
    riders_ahead: Float32  # boardings at later stops in one nominal headway
    follower_load_estimated: Bool


class Advice(Record):
    """A change of one bus's mode, with the gaps and loads that explain it."""

    time: Float64
    expires: Float64
    journey: Int64
    vehicle: Int32
    direction: Int32
    stop: Int32  # where to hold, or where an EXPRESS bus resumes boarding; -1 if unspecified
    hold_s: Float32
    nominal_s: Float32
    gap_ahead_s: Float32
    gap_behind_s: Float32
    load: Float32
    follower_load: Float32
    load_estimated: Bool
    mode: Int8
    cause: Int8
    follower_load_estimated: Bool


declare_changes(Situation.dtype, added={"follower_load_estimated": lambda rows: rows["load_estimated"]})
declare_changes(Advice.dtype, added={"follower_load_estimated": lambda rows: rows["load_estimated"]})


class Spacing(Record):
    """A running bus's leader in the order of its direction, after a batch."""

    time: Float64  # of the fix that it was computed for
    direction: Int32
    leader: Int32  # the slot of the bus that `gap_ahead_s` is measured to; -1 if that bus no longer runs
    gap_ahead_s: Float32
    offset_m: Float64  # how far it must be beyond its latest fix, since it leads a bus that was located later


class ControlState(NamedTuple):
    """The arrays that the control kernel reads and updates."""

    buses: Rows[BusState]
    nodes: Rows[NodeState]
    directions: Rows[DirectionState]
    pending_headways: Rows[PendingHeadway]  # [direction, MAX_PENDING_HEADWAYS]
    routes: Rows[RouteState]
    # The vehicle slots of route r are route_slots[route_offsets[r]:route_offsets[r + 1]].
    route_slots: np.ndarray
    route_offsets: np.ndarray
    is_hold_node: np.ndarray  # [node]
    headways: Rows[Headway]  # output, filled up to headway_count[0]
    headway_count: np.ndarray
    spacings: Rows[Spacing]  # output, kept between batches
    is_outdated: np.ndarray  # [direction]; scratch space, all false at first
    members: np.ndarray  # [slot]; scratch space
