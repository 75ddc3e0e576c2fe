"""Stateless safety limits on the decisions of a guarded policy. The stateful ones are in advice.py."""

from typing import NamedTuple

import numpy as np

from ..records import Rows
from .policy import Policy
from .records import Situation


class Decisions(NamedTuple):
    """A policy's decisions, with one value for each situation."""

    start_express: np.ndarray
    end_express: np.ndarray
    hold_s: np.ndarray


def evaluate_policy(policy: Policy, situations: Rows[Situation]) -> Decisions:
    """Return the decisions of `policy` for `situations`, with the hold limits and guards applied."""
    settings = policy.settings
    with np.errstate(divide="ignore", invalid="ignore"):
        start, end = policy.starts_express(situations), policy.ends_express(situations)
        hold_s = np.minimum(policy.hold_s(situations), settings.max_hold_s)
    can_hold = (situations["hold_stop"] >= 0) & (hold_s >= settings.min_hold_s)
    if policy.guarded:
        is_usable = ~situations["stale"] & (situations["nominal_s"] <= settings.max_headway_s)
        # Riders at skipped stops need a follower with spare capacity. The last bus has no follower.
        has_relief = np.isfinite(situations["gap_behind_s"]) & (situations["follower_load"] < settings.full_load)
        start, end, can_hold = start & is_usable & has_relief, end | ~(is_usable & has_relief), can_hold & is_usable
    return Decisions(np.array(start, bool), np.array(end, bool), np.where(can_hold, hold_s, 0).round().astype(float))
