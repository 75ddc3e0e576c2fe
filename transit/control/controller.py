"""The control stage."""

from dataclasses import dataclass

import numpy as np

from ..jit import create_settings_record
from ..network.index import NetworkIndex
from ..prediction.etas import Etas
from ..records import Rows
from ..schedule.index import ScheduleIndex
from ..schedule.trips import get_trip_index
from ..settings import EngineSettings
from ..state import State, copy_rows, create_default_row
from ..tracking.tracker import TrackingResult
from .advice import AdviceState, update_advice
from .guards import evaluate_policy
from .kernel import update_vehicles
from .policy import Policy
from .records import (
    MAX_PENDING_HEADWAYS,
    Advice,
    BusState,
    ControlState,
    DirectionState,
    Headway,
    NodeState,
    PendingHeadway,
    RouteState,
    Situation,
    Spacing,
)
from .registry import create_policy


def _create_nan_row(dtype: np.dtype, **values: float) -> np.ndarray:
    """Return a default row of `dtype` whose float fields are NaN, except for `values`."""
    float_fields = [name for name in dtype.names or () if dtype[name].base.kind == "f"]
    return create_default_row(dtype, **{**dict.fromkeys(float_fields, np.nan), **values})


_DEFAULT_SITUATION = _create_nan_row(Situation.dtype, follower=-1, hold_stop=-1)
_DEFAULT_ADVICE = _create_nan_row(Advice.dtype, hold_s=0, stop=-1)
DEFAULT_SPACING = _create_nan_row(Spacing.dtype, direction=-1, leader=-1, offset_m=0)


@dataclass(frozen=True)
class ControlResult:
    """The controller's output for one batch."""

    headways: Rows[Headway]
    advice: Rows[Advice]  # one row for each change of mode
    situations: Rows[Situation]  # one row for each fix
    modes: np.ndarray  # the mode of each vehicle slot after the batch
    spacings: Rows[Spacing]  # of each vehicle slot after the batch


class Controller:
    """Measures headways, builds each bus's situation, and applies a policy to it."""

    def __init__(self, settings: EngineSettings, policy: Policy | None = None) -> None:
        self._policy = policy or create_policy(settings.policy, settings.control)
        self._network_index: NetworkIndex | None = None
        self._settings = (
            create_settings_record(settings.tracking),
            create_settings_record(settings.headways),
            create_settings_record(self._policy.settings),
        )
        self.state = State(
            buses=create_default_row(BusState.dtype, journey=-1, route=-1, direction=-1, journeys=-1),
            advice_states=create_default_row(AdviceState.dtype, journey=-1),
            nodes=create_default_row(NodeState.dtype, arrivals=-np.inf, journeys=-1),
            skipped_until=np.zeros(1),  # [node]: when the last EXPRESS that skips it expires; 0 once it is served
            directions=create_default_row(DirectionState.dtype),
            pending_headways=np.zeros((1, MAX_PENDING_HEADWAYS), PendingHeadway.dtype),
            routes=create_default_row(RouteState.dtype, last_seen_at=-np.inf),
        ).declare_changes(
            stored_as={"advice_states": "latches", "skipped_until": "passed_until", "pending_headways": "waits"}
        )
        self._derived_state = State(spacings=DEFAULT_SPACING)  # a function of `state`, so it is not stored

    def process_batch(self, tracking: TrackingResult, etas: Etas) -> ControlResult:
        """Update the headways and the advice from one batch's `tracking` result and its `etas`."""
        arrays, fixes, stream_time = tracking.network_index.arrays, tracking.fixes, tracking.stream_time
        if tracking.network_index is not self._network_index:
            self._set_network(tracking.network_index)
        state = self._prepare_state(tracking)
        situations = Situation.cast_rows(_DEFAULT_SITUATION.repeat(len(fixes)))
        scheduled_s = self._get_scheduled_headways(tracking)
        update_vehicles(
            arrays, state, fixes, tracking.arrivals, etas, scheduled_s, situations, stream_time, self._settings
        )
        if self._policy.timetabled:
            self._fill_earliness(tracking, situations)

        advice_states = self.state.get_rows("advice_states", len(tracking.vehicle_ids))
        advice = Advice.cast_rows(_DEFAULT_ADVICE.repeat(2 * len(fixes) + len(advice_states) + 1))
        skipped_until = self.state.get_rows("skipped_until", len(state.nodes))
        decisions = evaluate_policy(self._policy, situations)
        guarded, settings = self._policy.guarded, self._settings[2]
        advice_count = update_advice(
            arrays, advice_states, skipped_until, fixes, situations, decisions, advice, stream_time, guarded, settings
        )
        headways = state.headways[: state.headway_count[0]]
        spacings = copy_rows(state.spacings, np.empty_like(state.spacings))
        return ControlResult(headways, advice[:advice_count].copy(), situations, advice_states["mode"].copy(), spacings)

    def _set_network(self, network_index: NetworkIndex) -> None:
        self._network_index, self._schedule = network_index, ScheduleIndex(network_index)
        self._sorted_buses: np.ndarray | None = None  # the array from which `_route_slots` was computed
        hold_stops = set(self._policy.settings.hold_stops)
        self._is_hold_node = np.array(
            [not hold_stops or stop_id in hold_stops for _, stop_id, _ in network_index.nodes], bool
        )

    def _get_scheduled_headways(self, tracking: TrackingResult) -> tuple[np.ndarray, np.ndarray]:
        """Return the timetable's headways in seconds (NaN if unknown): at each fix's next stop, and at each arrival."""
        stops = np.concatenate([tracking.fixes["stop"], tracking.arrivals["stop"]])
        headways = np.full(len(stops), np.nan)
        if self._schedule:
            times = np.concatenate([tracking.fixes["time"], tracking.arrivals["arrival"]])
            nodes = tracking.network_index.arrays.stops["node"][stops]
            headways = self._schedule.compute_headways(nodes, np.where(stops >= 0, times, np.nan))
        return headways[: len(tracking.fixes)], headways[len(tracking.fixes) :]

    def _fill_earliness(self, tracking: TrackingResult, situations: Rows[Situation]) -> None:
        """Set `early_s` in the `situations` that have a hold stop. It is NaN for a bus with no trip."""
        rows = np.flatnonzero(situations["hold_stop"] >= 0)
        stops, ready_at = situations["hold_stop"][rows], situations["ready_at"][rows]
        trip_index = get_trip_index(tracking.network_index)
        scheduled_at = trip_index.get_scheduled_times(tracking.fixes["trip"][rows], stops, "departure_s")
        situations["early_s"][rows] = scheduled_at - ready_at

    def _prepare_state(self, tracking: TrackingResult) -> ControlState:
        """Return the kernel's arrays, grown to fit `tracking`, with the vehicle slots grouped by route."""
        network_index, get_rows = tracking.network_index, self.state.get_rows
        buses = get_rows("buses", len(tracking.vehicle_ids))
        directions = get_rows("directions", len(network_index.directions))
        slots, routes = tracking.fixes["vehicle"], tracking.fixes["route"]
        if buses is not self._sorted_buses:
            self._derived_state = State(spacings=DEFAULT_SPACING)
        if buses is not self._sorted_buses or (buses["route"][slots] != routes).any():
            buses["route"][slots] = routes
            self._sorted_buses, self._route_slots = buses, np.argsort(buses["route"], kind="stable")
            self._route_offsets = np.searchsorted(
                buses["route"][self._route_slots], np.arange(len(network_index.routes) + 1)
            )
        return ControlState(
            buses=buses,
            nodes=get_rows("nodes", len(network_index.nodes)),
            directions=directions,
            pending_headways=get_rows("pending_headways", len(directions)),
            routes=get_rows("routes", len(network_index.routes)),
            route_slots=self._route_slots,
            route_offsets=self._route_offsets,
            is_hold_node=self._is_hold_node,
            headways=Headway.create_rows(len(tracking.arrivals) + directions["pending_count"].sum()),
            headway_count=np.zeros(1, np.int64),
            spacings=self._derived_state.get_rows("spacings", len(buses)),
            is_outdated=np.zeros(len(directions), bool),
            members=np.empty(len(buses), np.int64),
        )
