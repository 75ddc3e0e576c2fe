"""The route model's state: how recent times on each direction, link and vehicle compare with history.

A *ratio* is the logarithm of an observed time over the historical time. Ratios are averaged on several time scales.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from ...transit.jit import compile_step
from ...transit.network.index import NetworkArrays, StopRow
from ...transit.records import Float32, Float64, Int32, Int64, Record, Rows
from ...transit.schema import declare_changes
from ...transit.state import State, create_default_row
from ...transit.tracking.records import Fix, StopEvent
from ...transit.tracking.tracker import TrackingResult
from ..link_statistics import LOG_OFFSET_S, LinkProfile, get_time_bin
from .sections import LinkSections

SHORT_TERM, MEDIUM_TERM, LONG_TERM = range(3)
LINK_DECAY_S = (600.0, 2400.0, 21_600.0)
ROUTE_DECAY_S = (900.0, 3600.0)
VEHICLE_DECAY_S = (240.0, 1200.0, 10_000.0)  # measured in the vehicle's running time
MAX_GAP_S = 3600.0
TRAIL_LENGTH = 3


class RouteLinkState(Record):
    """Decayed sums of a link's ratios on each time scale. `weights` count buses."""

    finished_at: Float64
    ratios: Annotated[np.ndarray, "f4", 3]
    weights: Annotated[np.ndarray, "f4", 3]
    last_ratio: Float32


class RouteNodeState(Record):
    """The latest arrival at a node, and its headway."""

    arrival: Float64
    journey: Int64
    vehicle: Int32
    gap_s: Float32


class RouteDirectionState(Record):
    """Decayed sums of a direction's ratios and headways. `weights` count minutes of running time."""

    updated_at: Float64
    ratios: Annotated[np.ndarray, "f4", 2]
    weights: Annotated[np.ndarray, "f4", 2]
    gap_sum_s: Float32
    gap_count: Float32


declare_changes(RouteDirectionState.dtype, stored_as={"gap_sum_s": "gaps_s", "gap_count": "gaps"})


class RouteVehicleState(Record):
    """A vehicle's recent fixes, pace and headways. `weights` count minutes of running time."""

    journey: Int64
    located_at: Annotated[np.ndarray, "f8", TRAIL_LENGTH]  # at its latest fixes, newest first
    position: Annotated[np.ndarray, "f4", TRAIL_LENGTH]
    pattern: Int32
    visit: Int32
    done_ratio: Float32  # the completed fraction of the link to `visit`
    ratios: Annotated[np.ndarray, "f4", 3]
    weights: Annotated[np.ndarray, "f4", 3]
    delay_s: Float32  # relative to history, on this journey
    gap_ahead_s: Float32  # gaps are zero until they are known
    mean_gap_s: Float32  # a moving average of `gap_ahead_s`
    gap_behind_s: Float32


declare_changes(
    RouteVehicleState.dtype, stored_as={"done_ratio": "done", "delay_s": "lost_s", "mean_gap_s": "earlier_gap_s"}
)


class RouteModelState(NamedTuple):
    """The state arrays. Their field names are also their stored names."""

    links: Rows[RouteLinkState]
    sections: Rows[LinkSections]
    nodes: Rows[RouteNodeState]
    directions: Rows[RouteDirectionState]
    vehicles: Rows[RouteVehicleState]


class RouteHistory(NamedTuple):
    profiles: Rows[LinkProfile]  # [time bin, model link]
    link_indices: np.ndarray  # each network link's index in `profiles`, or -1


def create_state() -> State:
    records = RouteLinkState, LinkSections, RouteNodeState, RouteDirectionState, RouteVehicleState
    rows = (create_default_row(record.dtype) for record in records)
    return State(**dict(zip(RouteModelState._fields, rows, strict=True)))


def get_state_arrays(state: State, tracking: TrackingResult) -> RouteModelState:
    """Return the arrays of `state`, grown to fit the network and vehicles of `tracking`."""
    network_index = tracking.network_index
    # The extra link is never updated. Link -1, the approach to a pattern's first stop, reads it.
    link_count = len(network_index.links) + 1
    counts = link_count, link_count, len(network_index.nodes), len(network_index.directions), len(tracking.vehicle_ids)
    return RouteModelState(*map(state.get_rows, RouteModelState._fields, counts))


@compile_step
def compute_staleness(age_s: float, decay_s: float) -> float:
    """Return a cheap approximation of exp(age_s / decay_s)."""
    return (1 + age_s * (0.5 / decay_s)) ** 2


@compile_step
def get_profile_index(history: RouteHistory, stop: StopRow) -> int:
    """Return the profile index of the link that ends at `stop`, or -1."""
    return history.link_indices[stop.link] if stop.link >= 0 else -1


@compile_step
def get_typical_time(history: RouteHistory, stop: StopRow, local_s: float) -> float:
    index = get_profile_index(history, stop)
    return history.profiles[get_time_bin(local_s), index].typical_s if index >= 0 else stop.usual_s


@compile_step
def compute_route_level(direction: RouteDirectionState, now: float, scale: int) -> float:
    """Return the mean ratio of `direction` on time scale `scale`, shrunk toward zero as it ages."""
    prior_weight = 20 * compute_staleness(now - direction.updated_at, ROUTE_DECAY_S[scale])
    return direction.ratios[scale] / (direction.weights[scale] + prior_weight)


@compile_step
def compute_link_levels(link: RouteLinkState, level: float, now: float) -> tuple[float, float, float]:
    """Return the long-, medium- and short-term ratios of `link`, each relative to `level` and the longer terms."""
    age_s, ratios, weights = now - link.finished_at, link.ratios, link.weights
    long_term = ratios[LONG_TERM] / (weights[LONG_TERM] + 8 * compute_staleness(age_s, LINK_DECAY_S[LONG_TERM]))
    medium_term = ratios[MEDIUM_TERM] - weights[MEDIUM_TERM] * (level + long_term)
    medium_term /= weights[MEDIUM_TERM] + 4 * compute_staleness(age_s, LINK_DECAY_S[MEDIUM_TERM])
    short_term = ratios[SHORT_TERM] - weights[SHORT_TERM] * (level + long_term + medium_term)
    short_term /= weights[SHORT_TERM] + compute_staleness(age_s, LINK_DECAY_S[SHORT_TERM])
    return long_term, medium_term, short_term


@compile_step
def estimate_usual_gap(direction: RouteDirectionState) -> float:
    return (direction.gap_sum_s + 600) / (direction.gap_count + 1)


@compile_step
def _update_decayed_sum(
    ratios: np.ndarray, weights: np.ndarray, scale: int, age: float, ratio: float, weight: float
) -> None:
    decay = math.exp(-age)
    ratios[scale], weights[scale] = decay * ratios[scale] + weight * ratio, decay * weights[scale] + weight


@compile_step
def _observe_link_time(
    link: RouteLinkState,
    direction: RouteDirectionState,
    vehicle: RouteVehicleState,
    arrival: StopEvent,
    expected_s: float,
) -> None:
    now, minutes = arrival.known_at, min(expected_s, 300.0) / 60
    ratio = min(max(math.log((arrival.link_s + LOG_OFFSET_S) / (expected_s + LOG_OFFSET_S)), -1.5), 1.5)
    level = compute_route_level(direction, now, MEDIUM_TERM)
    long_term, medium_term, _ = compute_link_levels(link, level, now)
    # The vehicle's pace is the residual that traffic does not explain.
    vehicle_ratio = min(max(ratio - level - long_term - medium_term, -0.7), 0.7)
    for scale in range(3):
        age = 60 * minutes / VEHICLE_DECAY_S[scale]
        _update_decayed_sum(vehicle.ratios, vehicle.weights, scale, age, vehicle_ratio, minutes)
        age = (now - link.finished_at) / LINK_DECAY_S[scale]
        _update_decayed_sum(link.ratios, link.weights, scale, age, ratio - level if scale == LONG_TERM else ratio, 1.0)
    for scale in range(2):
        age = (now - direction.updated_at) / ROUTE_DECAY_S[scale]
        _update_decayed_sum(direction.ratios, direction.weights, scale, age, ratio, minutes)
    vehicle.delay_s += (expected_s + LOG_OFFSET_S) * math.expm1(ratio)
    link.last_ratio, link.finished_at, direction.updated_at = ratio, now, now


@compile_step
def _update_gaps(
    vehicles: Rows[RouteVehicleState], node: RouteNodeState, direction: RouteDirectionState, arrival: StopEvent
) -> None:
    vehicle, gap_s = vehicles[arrival.vehicle], abs(arrival.arrival - node.arrival)
    vehicle.gap_ahead_s = min(gap_s, MAX_GAP_S)
    vehicle.mean_gap_s += (0.1 if vehicle.mean_gap_s else 1.0) * (vehicle.gap_ahead_s - vehicle.mean_gap_s)
    if gap_s < MAX_GAP_S:
        direction.gap_sum_s, direction.gap_count = 0.995 * direction.gap_sum_s + gap_s, 0.995 * direction.gap_count + 1
        if vehicles[node.vehicle].journey == node.journey:
            vehicles[node.vehicle].gap_behind_s = gap_s
    if arrival.arrival > node.arrival:
        node.arrival, node.journey, node.vehicle = arrival.arrival, arrival.journey, arrival.vehicle
        node.gap_s = vehicle.gap_ahead_s


@compile_step
def _reset_on_new_journey(vehicle: RouteVehicleState, journey: int) -> None:
    if vehicle.journey != journey:
        vehicle.journey, vehicle.pattern = journey, -1
        vehicle.delay_s = vehicle.gap_ahead_s = vehicle.mean_gap_s = vehicle.gap_behind_s = 0


@compile_step
def observe_arrival(
    arrays: NetworkArrays, history: RouteHistory, state: RouteModelState, arrival: StopEvent, local_s: float
) -> None:
    stop, vehicle = arrays.stops[arrival.stop], state.vehicles[arrival.vehicle]
    direction = state.directions[arrays.patterns[stop.pattern].direction]
    _reset_on_new_journey(vehicle, arrival.journey)
    _update_gaps(state.vehicles, state.nodes[stop.node], direction, arrival)
    if stop.link >= 0 and arrival.link_s >= 0:
        expected_s = get_typical_time(history, stop, local_s - arrival.link_s)
        _observe_link_time(state.links[stop.link], direction, vehicle, arrival, expected_s)


@compile_step
def reset_stale_vehicle(vehicle: RouteVehicleState, fix: Fix) -> None:
    """Reset the fields of `vehicle` that belong to another vehicle, journey or pattern than those of `fix`."""
    if math.isnan(fix.poll_s):  # only a vehicle's first ping has none
        for scale in range(3):
            vehicle.ratios[scale] = vehicle.weights[scale] = 0
    _reset_on_new_journey(vehicle, fix.journey)
    if vehicle.pattern != fix.pattern:
        vehicle.pattern, vehicle.visit = fix.pattern, -1
        for lag in range(TRAIL_LENGTH):
            vehicle.located_at[lag], vehicle.position[lag] = fix.located_at, fix.position


@compile_step
def extend_trail(vehicle: RouteVehicleState, fix: Fix) -> None:
    for lag in range(TRAIL_LENGTH - 1, 0, -1):
        vehicle.located_at[lag] = vehicle.located_at[lag - 1]
        vehicle.position[lag] = vehicle.position[lag - 1]
    vehicle.located_at[0], vehicle.position[0] = fix.located_at, fix.position
