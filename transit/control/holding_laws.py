"""The classical holding laws, each as its formula.

`slack_share` and `alpha` are ratios, usually of the nominal headway.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..records import Rows
from .policy import Policy
from .records import Situation


@dataclass(frozen=True)
class TimetableHolding(Policy):
    """Hold until the scheduled departure time."""

    timetabled = True
    slack_share: float = 0.0  # added to the timetable's running times

    def hold_s(self, situations: Rows[Situation]) -> np.ndarray:
        return situations["early_s"] + self.slack_share * situations["from_start_s"]


@dataclass(frozen=True)
class ForwardHeadway(Policy):
    """Hold for part of the shortfall of the gap ahead from the nominal headway, after Daganzo (2009)."""

    gain: float = 0.5
    slack_share: float = 0.0

    def hold_s(self, situations: Rows[Situation]) -> np.ndarray:
        nominal_s = situations["nominal_s"]
        return self.slack_share * nominal_s + self.gain * (nominal_s - situations["leader_s"])


@dataclass(frozen=True)
class SelfEqualising(Policy):
    """Hold for part of the gap behind, after Bartholdi and Eisenstein (2012). It is intended for few hold stops."""

    alpha: float = 0.5

    def hold_s(self, situations: Rows[Situation]) -> np.ndarray:
        return self.alpha * situations["followers_s"][:, 0]


@dataclass(frozen=True)
class EvenHeadway(Policy):
    """Leave midway between the leader and the follower, up to a limit, after Cats and others (2011)."""

    alpha: float = 0.7  # the latest departure after the leader's

    def hold_s(self, situations: Rows[Situation]) -> np.ndarray:
        ahead_s, behind_s = situations["leader_s"], situations["followers_s"][:, 0]
        return np.minimum((ahead_s + behind_s) / 2, self.alpha * situations["nominal_s"]) - ahead_s


@dataclass(frozen=True)
class PredictionBased(Policy):
    """Depart at the headway that spaces the next three buses evenly, after Berrebi and others."""

    gain: float = 1.0

    def hold_s(self, situations: Rows[Situation]) -> np.ndarray:
        return self.gain * (
            compute_even_headway_s(situations["leader_s"], situations["followers_s"]) - situations["leader_s"]
        )


def compute_even_headway_s(leader_s: np.ndarray, followers_s: np.ndarray) -> np.ndarray:
    """Return the minimum equal headway, counted from the leader, that every follower can achieve.

    `leader_s` has shape [row], and `followers_s` has shape [row, follower].
    """
    headways_s = ((leader_s + gap_s) / np.float64(bus_count) for bus_count, gap_s in enumerate(followers_s.T, 2))
    return reduce(np.fmax, headways_s)
