"""The trip forecast: extends the ETAs of each journey through timepoints and layovers, and into the next trips."""

import numpy as np

from ..jit import compile_kernel, compile_step
from ..network.index import NetworkIndex, cache_per_index
from ..network.model import PACE_STEP_M
from ..prediction.etas import Etas
from ..prediction.link_times import DecayedSums, LinkTimeState
from ..records import Rows
from ..schedule.trips import (
    STOP_KINDS,
    get_trip_index,
)
from ..settings import TrackingSettings
from ..state import State, create_default_row
from ..tracking.records import Fix, StopEvent
from ..tracking.tracker import TrackingResult
from .departures import (
    PRIOR_LAYOVERS,
    PRIOR_SCHEDULED_DELAYS,
    DelaySample,
)
from .learning import observe_arrival, observe_fix
from .next_trips import predict_departure, select_next_trip
from .position import AT_END, AT_ORIGIN, NOT_IN_SERVICE, locate_vehicle
from .records import Cursor, ForecastContext, TripEtas, VehicleProgress
from .recovery import RecoverySums
from .stops import HORIZON_S, MAX_ROWS_PER_FIX, write_trip_etas
from .successors import (
    DEFAULT_CONTINUATIONS,
    DEFAULT_SUCCESSORS,
    find_default_successors,
)

MAX_TRIPS_AHEAD = 8
_DEFAULT_PROGRESS = create_default_row(
    VehicleProgress.dtype, journey=-1, pattern=-1, counted_pattern=-1, waiting_since=np.nan
)


@compile_step
def _forecast_fix(
    context: ForecastContext, fix: Fix, etas: Etas, eta_rows: tuple[int, int], cursor: Cursor, output: TripEtas
) -> None:
    """Write the rows of `fix`: the rest of its journey, if it is on one, and then its next trips."""
    max_row, location = cursor.row + MAX_ROWS_PER_FIX, locate_vehicle(context, fix, cursor)
    while location != NOT_IN_SERVICE and cursor.trips_ahead < MAX_TRIPS_AHEAD:
        if location == AT_END:
            if not select_next_trip(context, fix, cursor):
                return
            location = AT_ORIGIN
        if location == AT_ORIGIN and not (predict_departure(context, fix, cursor) and cursor.seconds <= HORIZON_S):
            return
        if not write_trip_etas(context, fix, cursor, etas, eta_rows, output, max_row):
            return
        location, eta_rows = AT_END, (eta_rows[1], eta_rows[1])


@compile_kernel
def _forecast_fixes(
    context: ForecastContext,
    fixes: Rows[Fix],
    arrivals: Rows[StopEvent],
    etas: Etas,
    cursor: Cursor,
    output: TripEtas,
    default_progress: VehicleProgress,
    timeout_s: float,
    is_requested: np.ndarray,
) -> None:
    arrival_index = 0
    for index in range(len(fixes)):
        fix = fixes[index]
        if fix.received - context.vehicles[fix.vehicle].last_seen_at > timeout_s:
            context.vehicles[fix.vehicle] = default_progress
        context.vehicles[fix.vehicle].last_seen_at = fix.received
        while arrival_index < len(arrivals) and arrivals[arrival_index].fix <= index:
            observe_arrival(context, arrivals[arrival_index])
            arrival_index += 1
        if fix.route >= 0:
            observe_fix(context, fix)
        if fix.route >= 0 and is_requested[index]:
            _forecast_fix(context, fix, etas, (etas.offsets[index], etas.offsets[index + 1]), cursor, output)
        output.offsets[index + 1] = cursor.row


@cache_per_index
def _compute_usual_dwells(network_index: NetworkIndex) -> np.ndarray:
    """Return for each stop the usual seconds from arrival to departure: zero where a trip starts."""
    arrays = network_index.arrays
    patterns = arrays.patterns[arrays.stops["pattern"]]
    arrive_s, depart_s = (
        np.interp(
            patterns["first_step"] + (arrays.stops[name] / PACE_STEP_M).clip(0, patterns["step_count"] - 1),
            np.arange(len(arrays.usual_s) or 1),
            arrays.usual_s if len(arrays.usual_s) else [0.0],
        )
        for name in ("arrive_m", "depart_m")
    )
    return np.where(arrays.stops["link"] >= 0, depart_s - arrive_s, 0.0)


class TripForecaster:
    """Turns each batch's `Etas`, which end with the current journey, into `TripEtas`."""

    def __init__(self, settings: TrackingSettings) -> None:
        self._timeout_s = float(settings.run_timeout_s)
        self.state = State(
            links=create_default_row(DecayedSums.dtype),
            directions=create_default_row(DecayedSums.dtype),
            vehicles=_DEFAULT_PROGRESS,
            scheduled_delays=PRIOR_SCHEDULED_DELAYS,
            layovers=PRIOR_LAYOVERS,
            successors=DEFAULT_SUCCESSORS,
            continuations=DEFAULT_CONTINUATIONS,
            route_recovery=RecoverySums.create_rows((1, len(STOP_KINDS))),
            link_recovery=RecoverySums.create_rows(1),
        )

    def forecast_trips(self, tracking: TrackingResult, etas: Etas, every_fix: bool = True) -> TripEtas:
        """Return the published predictions, up to HORIZON_S ahead. Trips must have been assigned.

        Unless `every_fix`, only each vehicle's last fix gets rows. That changes neither them nor the state.
        """
        network_index, fixes, get_rows = tracking.network_index, tracking.fixes, self.state.get_rows
        link_count, direction_count = len(network_index.links), len(network_index.directions)
        context = ForecastContext(
            arrays=network_index.arrays,
            schedule=get_trip_index(network_index).arrays,
            default_successors=find_default_successors(network_index),
            dwells_s=_compute_usual_dwells(network_index),
            link_times=LinkTimeState(get_rows("links", link_count), get_rows("directions", direction_count)),
            vehicles=get_rows("vehicles", len(tracking.vehicle_ids)),
            scheduled_delays=get_rows("scheduled_delays", direction_count),
            layovers=get_rows("layovers", direction_count),
            successors=get_rows("successors", len(network_index.arrays.patterns)),
            continuations=get_rows("continuations", len(network_index.arrays.patterns)),
            route_recovery=get_rows("route_recovery", len(network_index.routes)),
            link_recovery=get_rows("link_recovery", link_count),
            priors=DelaySample.cast_rows(PRIOR_SCHEDULED_DELAYS),
        )
        is_requested = np.full(len(fixes), every_fix)
        last_fixes = np.full(len(tracking.vehicle_ids), -1)
        last_fixes[fixes["vehicle"]] = np.arange(len(fixes))
        is_requested[last_fixes[last_fixes >= 0]] = True
        # Pages that no row is written to take no memory.
        output, cursor = (
            TripEtas.create_empty(len(fixes), int(is_requested.sum()) * MAX_ROWS_PER_FIX),
            Cursor.create_rows(1)[0],
        )
        _forecast_fixes(
            context, fixes, tracking.arrivals, etas, cursor, output, _DEFAULT_PROGRESS[0], self._timeout_s, is_requested
        )
        return TripEtas(output.offsets, *(column[: output.offsets[-1]] for column in output[1:]))
