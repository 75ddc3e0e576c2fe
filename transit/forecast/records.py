"""The records that the trip forecast stores and writes."""

from typing import NamedTuple

import numpy as np

from ..network.index import NetworkArrays
from ..prediction.etas import compute_fix_indexes, compute_row_numbers
from ..prediction.link_times import LinkTimeState
from ..records import Bool, Float64, Int32, Int64, Record, Rows
from ..schedule.trips import ScheduleArrays
from .departures import DelaySample
from .recovery import RecoverySums
from .successors import Continuations, Successors


class TripEtas(NamedTuple):
    """The published predictions: a row for each fix and stop ahead, through layovers and into later trips.

    Fix `i` has rows `offsets[i]` to `offsets[i + 1]`, nearest stop first. Times are seconds from the fix's `time`.
    """

    offsets: np.ndarray
    stop: np.ndarray
    seconds: np.ndarray  # the median arrival; at a trip's first stop, the departure
    low: np.ndarray  # its 10th percentile
    high: np.ndarray  # its 90th
    departure: np.ndarray  # the median departure; NaN at a trip's last stop
    trip: np.ndarray  # the dated trip, or NO_TRIP
    source: np.ndarray
    trips_ahead: np.ndarray  # 0 on the fix's journey, 1 on the next trip that the bus will start, and so on

    @classmethod
    def create_empty(cls, fix_count: int, row_count: int) -> "TripEtas":
        """Return `row_count` uninitialised rows, and zero offsets."""
        dtypes = (np.int32, *[np.float32] * 4, np.int64, np.int8, np.int8)
        return cls(np.zeros(fix_count + 1, np.int64), *(np.empty(row_count, dtype) for dtype in dtypes))

    def get_stops_ahead(self) -> np.ndarray:
        """Return, for each row, 1 for the bus's next stop, 2 for the one after it, and so on."""
        return compute_row_numbers(self.offsets)

    def get_fix_indexes(self) -> np.ndarray:
        """Return the index of the fix of each row."""
        return compute_fix_indexes(self.offsets)


class VehicleProgress(Record):
    """How far one vehicle got on its latest journey."""

    last_seen_at: Float64
    running_at: Float64  # when it was last located on `journey`
    end_at: Float64  # its arrival at the pattern's last stop, actual or estimated at `running_at`
    waiting_since: Float64  # its first fix at a terminal after that, or NaN
    due_at: Float64  # the scheduled end of its trip, or NaN
    journey: Int64
    pattern: Int32
    stop_index: Int32  # of the next stop at `running_at`; the stop count once it has reached the last
    is_near_end: Bool  # near enough to the last stop that leaving the route there ends the trip
    # The pattern (-1 until then) and the time under which the journey's end was counted. Both can change afterwards.
    counted_pattern: Int32
    counted_end_at: Float64


class Cursor(Record):
    """The position of a forecast that advances stop by stop. Times are seconds from the fix's `time`."""

    seconds: Float64
    low_variance: Float64  # the square of the interval's width below the median
    high_variance: Float64
    due_at: Float64  # the scheduled end of the previous trip, or NaN
    trip: Int64
    next_trip: Int64
    row: Int64  # the next free row of the TripEtas
    pattern: Int32
    alternative: Int32  # another pattern that the bus may well run instead, or -1; only their common stops are written
    stop_index: Int32  # of the first stop to write
    trips_ahead: Int32


class ForecastContext(NamedTuple):
    """The network, the schedule and everything that the trip forecast has learned."""

    arrays: NetworkArrays
    schedule: ScheduleArrays
    default_successors: np.ndarray  # by pattern
    dwells_s: np.ndarray  # by stop: the usual time from arrival to departure
    link_times: LinkTimeState
    vehicles: Rows[VehicleProgress]
    scheduled_delays: Rows[DelaySample]  # by direction
    layovers: Rows[DelaySample]  # by direction
    successors: Rows[Successors]  # by pattern
    continuations: Rows[Continuations]  # [pattern, period]
    route_recovery: Rows[RecoverySums]  # [route, stop kind]
    link_recovery: Rows[RecoverySums]
    priors: Rows[DelaySample]  # for another route, whose departures may be on another partition
