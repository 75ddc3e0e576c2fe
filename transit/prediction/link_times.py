"""ETAs from the recent travel times of each link. They need no training, and are the fallback for every model."""

import math
from typing import NamedTuple

import numpy as np

from ..jit import compile_kernel, compile_step
from ..network.index import NetworkArrays, PatternRow, StopRow, get_visit_stop, has_visit
from ..records import Float64, Record, Rows
from ..state import CompositeState, State
from ..tracking.records import STARTING, Fix, StopEvent
from ..tracking.tracker import TrackingResult
from .calibration import IntervalCalibrator
from .etas import SOURCE_LINKS, SOURCE_SPEED, SOURCE_USUAL, Etas

MAX_HORIZON_S = 2700.0
DECAY_S = 1800.0
MAX_LINK_AGE_S = 7200.0  # an ETA's source is `links` if a bus traversed one of its links within this time
# The weight of a link's usual time, in recent buses: greater if it was learned than if it was assumed.
LEARNED_PRIOR_WEIGHT = 2.0
ASSUMED_PRIOR_WEIGHT = 0.25
DIRECTION_PRIOR_WEIGHT_S = 900.0  # the same for a direction, in seconds of running time
# Standard deviations as ratios of travel time: independent for each link, and common to all the links ahead.
LINK_STDDEV_RATIO = 0.4
COMMON_STDDEV_RATIO = 0.08
Z_SCORE_90 = 1.2816


class DecayedSums(Record):
    """Exponentially decayed sums of travel times and of their weights."""

    updated_at: Float64
    weight: Float64
    total_s: Float64


class LinkTimeState(NamedTuple):
    """Recent travel times, indexed by link and by direction."""

    links: Rows[DecayedSums]  # weighted by bus count
    directions: Rows[DecayedSums]  # weighted by usual seconds, so that the mean is the ratio of actual to usual time


@compile_step
def get_remaining_ratio(fix: Fix, stop: StopRow) -> float:
    """Return the ratio of the link to `stop` that lies ahead of `fix`, measured in usual time."""
    return fix.usual_s / stop.usual_s if stop.usual_s > 0 else 0.0


@compile_step
def _compute_mean(sums: DecayedSums, prior: float, weight: float, now: float) -> float:
    """Return the weighted mean of the observations in `sums` and of `prior`, whose `weight` grows as they age."""
    weight *= (1 + (now - sums.updated_at) * (0.5 / DECAY_S)) ** 2
    return (weight * prior + sums.total_s) / (weight + sums.weight)


@compile_step
def _add_observation(sums: DecayedSums, seconds: float, weight: float, now: float) -> None:
    decay = math.exp((sums.updated_at - now) / DECAY_S)
    sums.total_s, sums.weight = decay * sums.total_s + seconds, decay * sums.weight + weight
    sums.updated_at = now


@compile_step
def compute_time_ratio(state: LinkTimeState, pattern: PatternRow, now: float) -> float:
    """Return the recent ratio of actual to usual travel time in the direction of `pattern`."""
    return _compute_mean(state.directions[pattern.direction], 1.0, DIRECTION_PRIOR_WEIGHT_S, now)


@compile_step
def estimate_link_s(state: LinkTimeState, stop: StopRow, pattern: PatternRow, time_ratio: float, now: float) -> float:
    weight = LEARNED_PRIOR_WEIGHT if pattern.has_pace else ASSUMED_PRIOR_WEIGHT
    return _compute_mean(state.links[stop.link], time_ratio * stop.usual_s, weight, now)


@compile_step
def observe_link_time(arrays: NetworkArrays, state: LinkTimeState, arrival: StopEvent) -> None:
    stop = arrays.stops[arrival.stop]
    if stop.link < 0 or math.isnan(arrival.link_s):
        return
    pattern, now = arrays.patterns[stop.pattern], arrival.known_at
    expected_s = estimate_link_s(state, stop, pattern, compute_time_ratio(state, pattern, now), now)
    # Capped, because a breakdown or a driver's break does not predict the next bus's time.
    link_s = min(arrival.link_s, 3 * expected_s + 60)
    _add_observation(state.links[stop.link], link_s, 1.0, now)
    # Capped, because one congested link does not predict the other links' times.
    _add_observation(state.directions[pattern.direction], min(link_s, 2 * stop.usual_s + 30), stop.usual_s, now)


@compile_step
def _estimate_fix_etas(arrays: NetworkArrays, state: LinkTimeState, fix: Fix, etas: Etas, row: int) -> int:
    """Write the ETAs of `fix` to `etas`, starting at `row`, and return the next free row."""
    pattern = arrays.patterns[fix.pattern]
    stop_index = fix.stop - pattern.first_stop
    ahead_s = variance = 0.0
    time_ratio = compute_time_ratio(state, pattern, fix.received)
    source = SOURCE_USUAL if pattern.has_pace else SOURCE_SPEED
    for visit in range(stop_index, stop_index + pattern.stop_count):
        if not has_visit(pattern, visit):
            break
        stop = get_visit_stop(arrays, pattern, visit)
        link_s = stop.usual_s
        if stop.link >= 0:
            link_s = estimate_link_s(state, stop, pattern, time_ratio, fix.received)
            if fix.received - state.links[stop.link].updated_at < MAX_LINK_AGE_S:
                source = SOURCE_LINKS
        if visit == stop_index:
            link_s = link_s * get_remaining_ratio(fix, stop) if stop.link >= 0 else fix.usual_s
        elif ahead_s + link_s > MAX_HORIZON_S:
            break
        ahead_s += link_s
        variance += (LINK_STDDEV_RATIO * link_s) ** 2
        half_width_s = Z_SCORE_90 * math.sqrt(variance + (COMMON_STDDEV_RATIO * ahead_s) ** 2)
        seconds = ahead_s - (fix.time - fix.located_at)
        etas.stop[row] = pattern.first_stop + (visit if visit < pattern.stop_count else visit - pattern.stop_count)
        etas.seconds[row], etas.low[row], etas.high[row] = seconds, seconds - half_width_s, seconds + half_width_s
        etas.source[row] = source
        row += 1
    return row


@compile_kernel
def _estimate_batch_etas(
    arrays: NetworkArrays, state: LinkTimeState, fixes: Rows[Fix], arrivals: Rows[StopEvent], etas: Etas
) -> None:
    arrival_index = 0
    for index in range(len(fixes)):
        while arrival_index < len(arrivals) and arrivals[arrival_index].fix <= index:
            observe_link_time(arrays, state, arrivals[arrival_index])
            arrival_index += 1
        row = etas.offsets[index]
        if fixes[index].phase >= STARTING:
            row = _estimate_fix_etas(arrays, state, fixes[index], etas, row)
        etas.offsets[index + 1] = row


class LinkTimeEstimator:
    """The first part of the prediction stage: calibrated ETAs for every fix, which a Predictor may overwrite."""

    def __init__(self) -> None:
        self._link_state = State(links=DecayedSums.create_rows(1), directions=DecayedSums.create_rows(1))
        self._calibrator = IntervalCalibrator()
        self.state = CompositeState(memory=self._link_state, calibration=self._calibrator.state)

    def estimate_etas(self, tracking: TrackingResult) -> Etas:
        """Return ETAs for each fix's next stop, and for every later stop within MAX_HORIZON_S."""
        network_index, fixes = tracking.network_index, tracking.fixes
        stop_counts = network_index.arrays.patterns["stop_count"][fixes["pattern"][fixes["phase"] >= STARTING]]
        etas = Etas.create_empty(np.zeros(len(fixes) + 1, np.int64), int(stop_counts.sum()))
        links = self._link_state.get_rows("links", len(network_index.links))
        state = LinkTimeState(links, self._link_state.get_rows("directions", len(network_index.directions)))
        _estimate_batch_etas(network_index.arrays, state, fixes, tracking.arrivals, etas)
        etas = Etas(etas.offsets, *(column[: etas.offsets[-1]] for column in etas[1:]))
        self._calibrator.calibrate_intervals(tracking, etas, etas.seconds)
        return etas
