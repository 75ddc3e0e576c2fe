"""Learns how much of its schedule deviation a bus recovers on each link: early drivers wait, and late ones hurry.

The *gap* on a link is the scheduled arrival at its end minus the arrival that link times predict. The recovery ratio is
the slope of the actual extra time on that gap, fitted separately for early and late buses.
"""

import math
from typing import Annotated

import numpy as np

from ..jit import compile_step
from ..records import Record
from ..schedule.trips import DWELL_STOP, PLAIN_STOP

MAX_GAP_S = 900.0  # a larger gap counts as this much, so that a bus on the wrong trip teaches little
TOLERANCE_S = 45.0  # a smaller gap is mostly rounding in the schedule, or an error in the link time
MAX_NOISE_S = 120.0  # extra time this far beyond the gap is an incident
EARLY, LATE = range(2)
# By the stop kind at the start of the link, then by side. Drivers are presumed to wait out a scheduled dwell. At other
# timepoints practice differs between agencies, so it is learned quickly.
PRIOR_RATIOS = ((0.01, 0.0), (0.25, 0.0), (1.0, 0.1))
# Prior weights by stop kind, in squared seconds of gap: for a route's ratio, and for a link's toward its route's.
ROUTE_PRIOR_WEIGHTS = (2e6, 5e4, 2e5)
LINK_PRIOR_WEIGHTS = (6e6, 3e5, 3e5)
LATE_WEIGHT_SCALE = 30.0  # a late driver can do little, so it takes much more evidence
ROUTE_DECAY, LINK_DECAY = 0.9998, 0.998  # for each observation


class RecoverySums(Record):
    """Decayed least-squares sums, by side."""

    squares: Annotated[np.ndarray, "f4", 2]
    products: Annotated[np.ndarray, "f4", 2]


@compile_step
def _clamp_gap(gap_s: float, stop_kind: int) -> float:
    """Return the part of `gap_s` that a driver may react to."""
    tolerance_s = TOLERANCE_S if stop_kind == PLAIN_STOP else 0.0
    return math.copysign(min(max(abs(gap_s) - tolerance_s, 0.0), MAX_GAP_S), gap_s)


@compile_step
def observe_recovery(route: RecoverySums, link: RecoverySums, stop_kind: int, gap_s: float, extra_s: float) -> None:
    """Learn from a bus that took `extra_s` longer than predicted on a link where its gap was `gap_s`."""
    gap_s, side = _clamp_gap(gap_s, stop_kind), EARLY if gap_s > 0 else LATE
    product = gap_s * min(max(extra_s, -abs(gap_s) - MAX_NOISE_S), abs(gap_s) + MAX_NOISE_S)
    route.squares[side] = ROUTE_DECAY * route.squares[side] + gap_s * gap_s
    route.products[side] = ROUTE_DECAY * route.products[side] + product
    link.squares[side] = LINK_DECAY * link.squares[side] + gap_s * gap_s
    link.products[side] = LINK_DECAY * link.products[side] + product


@compile_step
def predict_recovery_s(route: RecoverySums, link: RecoverySums, stop_kind: int, gap_s: float) -> float:
    """Return the extra seconds on a link for a bus with `gap_s`: positive if it is early, negative if late."""
    side = EARLY if gap_s > 0 else LATE
    scale = LATE_WEIGHT_SCALE if side == LATE and stop_kind != DWELL_STOP else 1.0
    prior, weight = PRIOR_RATIOS[stop_kind][side], scale * ROUTE_PRIOR_WEIGHTS[stop_kind]
    prior = max((route.products[side] + weight * prior) / (route.squares[side] + weight), 0.0)
    # A link's ratio may be negative: clamping each one's noise at zero would add up along the trip.
    weight = scale * LINK_PRIOR_WEIGHTS[stop_kind]
    ratio = (link.products[side] + weight * prior) / (link.squares[side] + weight)
    return min(ratio, 1.0) * _clamp_gap(gap_s, stop_kind)
