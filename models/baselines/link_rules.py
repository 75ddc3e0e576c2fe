"""Baselines that estimate each link's time by a fixed rule, and sum over the links ahead."""

from typing import NamedTuple

import numpy as np

from ...transit.jit import compile_kernel, compile_step, to_int64
from ...transit.network.index import NetworkArrays
from ...transit.prediction.etas import SOURCE_BASELINE, Etas
from ...transit.prediction.link_times import get_remaining_ratio
from ...transit.records import Float64, Record, Rows
from ...transit.schedule.service_day import compute_service_seconds
from ...transit.state import State, create_default_row
from ...transit.tracking.records import Fix, StopEvent
from ...transit.tracking.tracker import TrackingResult
from ..link_statistics import cap_link_time, get_time_bin
from .kalman import INITIAL_ERROR, LinkTraversal, apply_kalman_step, compute_history_moments, store_traversal

HISTORICAL, LAST_VEHICLE, BLEND, KALMAN, RATIO_15, RATIO_60 = range(6)
RULE_NAMES = ("historical", "last vehicle", "blend", "kalman", "ratio 15 min", "ratio 60 min")
HISTORICAL_WEIGHT = 0.618  # the Kalman filter's steady-state gain
MAX_AGE_S = 7200.0  # the historical mean replaces an older observation


class RuleLinkState(Record):
    """The latest traversal of a link, with its Kalman error and decayed ratios to the historical mean."""

    finished_at: Float64
    last_s: Float64
    error: Float64
    ratio_sum: Float64
    weight: Float64


class BaselineHistory(NamedTuple):
    mean_s: np.ndarray  # [time bin, link]
    traversals: Rows[LinkTraversal]  # [link, day, slot]


@compile_step
def _compute_decay(rule: int, link: RuleLinkState, now: float) -> float:
    return np.exp((link.finished_at - now) / (900.0 if rule == RATIO_15 else 3600.0))


@compile_step
def _observe_arrival(
    rule: int,
    arrays: NetworkArrays,
    history: BaselineHistory,
    links: Rows[RuleLinkState],
    arrival: StopEvent,
    local_s: float,
) -> None:
    stop = arrays.stops[arrival.stop]
    if stop.link < 0 or not arrival.link_s >= 0:
        return
    link, start_s = links[stop.link], local_s - arrival.link_s
    link_s = cap_link_time(arrival.link_s, stop.usual_s)
    if rule == KALMAN:
        traversals = history.traversals[stop.link, :]
        mean_s, variance = compute_history_moments(traversals, start_s)
        if mean_s >= 0:
            _, link.error = apply_kalman_step(link.last_s, mean_s, variance, link.error)
        store_traversal(traversals, start_s, link_s)
    decay = _compute_decay(rule, link, arrival.known_at)
    link.ratio_sum = decay * link.ratio_sum + link_s / max(history.mean_s[get_time_bin(start_s), stop.link], 1.0)
    link.weight = decay * link.weight + 1
    link.finished_at, link.last_s = arrival.known_at, link_s


@compile_step
def _estimate_link_time(
    rule: int, history: BaselineHistory, links: Rows[RuleLinkState], index: int, now: float, local_s: float
) -> float:
    link, historical_s = links[index], history.mean_s[get_time_bin(local_s), index]
    if rule == HISTORICAL or now - link.finished_at > MAX_AGE_S:
        return historical_s
    if rule == LAST_VEHICLE:
        return link.last_s
    if rule == KALMAN:
        mean_s, variance = compute_history_moments(history.traversals[index, :], local_s)
        if mean_s >= 0:
            return apply_kalman_step(link.last_s, mean_s, variance, link.error)[0]
    if rule <= KALMAN:
        return HISTORICAL_WEIGHT * historical_s + (1 - HISTORICAL_WEIGHT) * link.last_s
    # The historical mean counts as one more bus, so that a single old bus does not dominate.
    decay = _compute_decay(rule, link, now)
    return historical_s * (1 + decay * link.ratio_sum) / (1 + decay * link.weight)


@compile_kernel
def _apply_rule(
    rule: int,
    arrays: NetworkArrays,
    history: BaselineHistory,
    links: Rows[RuleLinkState],
    fixes: Rows[Fix],
    arrivals: Rows[StopEvent],
    fix_local_s: np.ndarray,
    arrival_local_s: np.ndarray,
    etas: Etas,
) -> None:
    arrival_index = 0
    for index in range(len(fixes)):
        while arrival_index < len(arrivals) and arrivals[arrival_index].fix <= index:
            _observe_arrival(rule, arrays, history, links, arrivals[arrival_index], arrival_local_s[arrival_index])
            arrival_index += 1
        fix = fixes[index]
        seconds = fix.located_at - fix.time
        for row in range(etas.offsets[index], etas.offsets[index + 1]):
            stop, is_next = arrays.stops[etas.stop[row]], row == etas.offsets[index]
            if stop.link < 0:
                seconds += fix.usual_s
            else:
                start_s = fix_local_s[index] + seconds
                link_s = _estimate_link_time(rule, history, links, to_int64(stop.link), fix.received, start_s)
                seconds += link_s * get_remaining_ratio(fix, stop) if is_next else link_s
            etas.seconds[row], etas.source[row] = seconds, SOURCE_BASELINE


class LinkRuleBaseline:
    """Predicts with the rule at index `rule` of RULE_NAMES."""

    def __init__(self, rule: int, history: BaselineHistory) -> None:
        self._rule, self._history = rule, history
        self.state = State(links=create_default_row(RuleLinkState.dtype, error=INITIAL_ERROR))

    def predict_etas(self, tracking: TrackingResult, etas: Etas) -> None:
        network_index, fixes, arrivals = tracking.network_index, tracking.fixes, tracking.arrivals
        timezone, links = network_index.network.timezone, self.state.get_rows("links", len(network_index.links))
        fix_s, arrival_s = (compute_service_seconds(times, timezone) for times in (fixes["time"], arrivals["arrival"]))
        _apply_rule(self._rule, network_index.arrays, self._history, links, fixes, arrivals, fix_s, arrival_s, etas)
