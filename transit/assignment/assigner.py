"""The trip assignment stage: gives each journey its scheduled trip, and each bus the trip that it will run next."""

import numpy as np

from ..jit import compile_kernel, compile_step
from ..records import Rows
from ..schedule.trips import NO_TRIP, get_trip_index
from ..settings import TrackingSettings
from ..state import State, create_default_row
from ..tracking.records import RUNNING, Fix, StopEvent
from ..tracking.tracker import TrackingResult
from .journeys import update_journey
from .next_trips import set_fix_trips
from .records import AssignmentContext, ReportedTrip, TripClaim, TripQuery, VehicleAssignment
from .reported import build_reported_trips

_DEFAULT_ASSIGNMENT = create_default_row(
    VehicleAssignment.dtype,
    cost_s=np.inf,
    journey=-1,
    trip=NO_TRIP,
    previous_journey=-1,
    previous_trip=NO_TRIP,
    completed_trip=NO_TRIP,
    arrival_trip=NO_TRIP,
)


@compile_step
def _find_event_end(events: Rows[StopEvent], start: int, fix_index: int) -> int:
    """Return the index after the `events` from `start` on that the fixes up to `fix_index` revealed."""
    end = start
    while end < len(events) and events[end].fix <= fix_index:
        end += 1
    return end


@compile_step
def _assign_fix(
    context: AssignmentContext, fix: Fix, reported: ReportedTrip, arrivals: Rows[StopEvent], query: TripQuery
) -> None:
    """Set the trips of `fix` and of the `arrivals` that it revealed."""
    vehicle, query.received = context.vehicles[fix.vehicle], fix.received
    for arrival in arrivals:
        query.time, query.journey, query.stop = arrival.arrival, arrival.journey, arrival.stop
        update_journey(context, fix, reported, query)
        arrival.trip = vehicle.arrival_trip = vehicle.trip
    if fix.phase == RUNNING:
        query.time, query.journey, query.stop = fix.located_at + fix.usual_s, fix.journey, fix.stop
        update_journey(context, fix, reported, query)
    if fix.route >= 0:
        set_fix_trips(context, fix, reported, query)


@compile_kernel
def _assign_trips(
    context: AssignmentContext,
    fixes: Rows[Fix],
    reported_trips: Rows[ReportedTrip],
    arrivals: Rows[StopEvent],
    stop_events: Rows[StopEvent],
    query: TripQuery,
    default_assignment: VehicleAssignment,
    timeout_s: float,
) -> None:
    arrival_end = event_end = 0
    for index in range(len(fixes) + 1):
        arrival_start, arrival_end = arrival_end, _find_event_end(arrivals, arrival_end, index)
        event_start, event_end = event_end, _find_event_end(stop_events, event_end, index)
        # A timeout closes a visit of any vehicle, at an index that depends on batching, so it keeps its arrival's trip.
        for event in stop_events[event_start:event_end]:
            event.trip = context.vehicles[event.vehicle].arrival_trip
        if index == len(fixes):
            break
        fix = fixes[index]
        vehicle = context.vehicles[fix.vehicle]
        if fix.received - vehicle.last_seen_at > timeout_s:
            context.vehicles[fix.vehicle] = default_assignment
        vehicle.last_seen_at = fix.received
        _assign_fix(context, fix, reported_trips[index], arrivals[arrival_start:arrival_end], query)
        for event in stop_events[event_start:event_end]:
            if event.journey in (vehicle.journey, vehicle.previous_journey):
                event.trip = vehicle.trip if event.journey == vehicle.journey else vehicle.previous_trip


class TripAssigner:
    """Sets `trip` in the fixes, arrivals and stop events of a TrackingResult, and `next_trip` in its fixes."""

    def __init__(self, settings: TrackingSettings) -> None:
        self._timeout_s = float(settings.run_timeout_s)
        self.state = State(
            vehicles=_DEFAULT_ASSIGNMENT,
            claims=create_default_row(TripClaim.dtype),
            unknown_id_counts=np.zeros(1, np.int32),
        )

    def assign_trips(self, tracking: TrackingResult) -> None:
        network_index, fixes, get_rows = tracking.network_index, tracking.fixes, self.state.get_rows
        arrivals, stop_events = tracking.arrivals, tracking.stop_events
        fixes["trip"] = fixes["next_trip"] = arrivals["trip"] = stop_events["trip"] = NO_TRIP
        if not (trip_index := get_trip_index(network_index)):
            return
        context = AssignmentContext(
            arrays=network_index.arrays,
            schedule=trip_index.arrays,
            vehicles=get_rows("vehicles", len(tracking.vehicle_ids)),
            claims=get_rows("claims", len(trip_index.trip_ids)),
            unknown_id_counts=get_rows("unknown_id_counts", len(network_index.routes)),
        )
        reported_trips, query = build_reported_trips(tracking), TripQuery.create_rows(1)[0]
        _assign_trips(
            context, fixes, reported_trips, arrivals, stop_events, query, _DEFAULT_ASSIGNMENT[0], self._timeout_s
        )
