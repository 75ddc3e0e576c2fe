"""Learns which pattern a bus runs next, and when buses pull in instead, for networks that have no blocks."""

from typing import Annotated

import numpy as np

from ..jit import compile_step
from ..network.index import NetworkIndex, cache_per_index
from ..network.model import METRES_PER_DEGREE
from ..records import Int32, Record
from ..schedule.service_day import DAY_S
from ..state import create_default_row

SUCCESSOR_COUNT = 3
SUCCESSOR_DECAY = 0.9  # for each journey
ALTERNATIVE_RATIO = 0.4
PERIOD_S = 3600
PERIOD_COUNT = DAY_S // PERIOD_S
DAILY_DECAY = 0.8
PRIOR_CONTINUATIONS = 1.0  # for each period
MIN_CONTINUATION_RATIO = 0.8


class Successors(Record):
    """The patterns that most often follow one pattern."""

    patterns: Annotated[np.ndarray, "i4", SUCCESSOR_COUNT]
    weights: Annotated[np.ndarray, "f4", SUCCESSOR_COUNT]


class Continuations(Record):
    """How many journeys of one pattern ended in one period of the day, and how many were followed by another."""

    day: Int32  # of the counts at index 0. Index 1 has the decayed counts of earlier days, which are complete.
    ended: Annotated[np.ndarray, "f4", 2]
    continued: Annotated[np.ndarray, "f4", 2]


DEFAULT_SUCCESSORS = create_default_row(Successors.dtype, patterns=-1)
DEFAULT_CONTINUATIONS = np.zeros((1, PERIOD_COUNT), Continuations.dtype)


@cache_per_index
def find_default_successors(network_index: NetworkIndex) -> np.ndarray:
    """Return for each pattern the one of its route that starts nearest to its end, or -1 if it has no plausible one."""
    arrays, patterns = network_index.arrays, network_index.network.patterns
    successors = np.full(len(patterns), -1, np.int32)
    directions = arrays.patterns["direction"].tolist()
    for index, (pattern, route) in enumerate(zip(patterns, arrays.routes[arrays.patterns["route"]], strict=True)):
        first, end, min_cost_m = route["first_active_pattern"], pattern.stops[-1], np.inf
        for candidate in arrays.active_patterns[first : first + route["active_pattern_count"]].tolist():
            start = patterns[candidate].stops[0]
            distance_m = METRES_PER_DEGREE * (abs(start.lat - end.lat) + abs(start.lon - end.lon))
            is_reverse = directions[candidate] != directions[index]
            # Patterns are listed busiest first, so the first of several that start at about one place is chosen.
            cost_m = max(distance_m, 500.0) if distance_m < 3000 else 3000.0 if is_reverse else np.inf
            if (cost_m := cost_m + (not is_reverse)) < min_cost_m:
                successors[index], min_cost_m = candidate, cost_m
    return successors


@compile_step
def observe_successor(successors: Successors, pattern: int) -> None:
    index = 0
    for candidate in range(SUCCESSOR_COUNT):
        successors.weights[candidate] *= SUCCESSOR_DECAY
    for candidate in range(SUCCESSOR_COUNT):
        if successors.patterns[candidate] == pattern:
            successors.weights[candidate] += 1
            return
        if successors.weights[candidate] < successors.weights[index]:
            index = candidate
    successors.patterns[index], successors.weights[index] = pattern, 1


@compile_step
def predict_successor(successors: Successors, default_pattern: int) -> tuple[int, int]:
    """Return the most frequent recent successor, and another that is also common or else -1.

    The first is `default_pattern` until one has been seen twice.
    """
    pattern, max_weight = default_pattern, 1.0
    for index in range(SUCCESSOR_COUNT):
        if successors.weights[index] > max_weight:
            pattern, max_weight = successors.patterns[index], successors.weights[index]
    for index in range(SUCCESSOR_COUNT):
        if successors.patterns[index] != pattern and successors.weights[index] > max(
            1.0, ALTERNATIVE_RATIO * max_weight
        ):
            return pattern, successors.patterns[index]
    return pattern, -1


@compile_step
def get_period(time: float) -> int:
    return int(time % DAY_S) // PERIOD_S


@compile_step
def observe_journey_end(counts: Continuations, time: float) -> None:
    if counts.day != time // DAY_S:
        counts.ended[1] = DAILY_DECAY * counts.ended[1] + counts.ended[0]
        counts.continued[1] = DAILY_DECAY * counts.continued[1] + counts.continued[0]
        counts.day, counts.ended[0], counts.continued[0] = int(time // DAY_S), 0, 0
    counts.ended[0] += 1


@compile_step
def is_likely_to_continue(counts: Continuations, time: float) -> bool:
    """Return whether most buses that ended a journey in the period of `counts`, on days before `time`, ran another."""
    ended, continued = counts.ended[1], counts.continued[1]
    if counts.day != time // DAY_S:
        ended, continued = DAILY_DECAY * ended + counts.ended[0], DAILY_DECAY * continued + counts.continued[0]
    return continued + PRIOR_CONTINUATIONS >= MIN_CONTINUATION_RATIO * (ended + PRIOR_CONTINUATIONS)
