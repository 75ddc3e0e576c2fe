"""The default policy: the consensus rule under the guards, and holds that save riders more than they cost.

Holding h seconds with gaps a ahead and b behind costs the L riders on board L·h. Riders who come to later
stops at a rate R wait R·((a + h)² + (b − h)²)/2 in all, and waiting weighs double. The sum is least at
h = (b − a)/2 − L/4R, so a full bus, or one near the end of its line, holds less or not at all.
"""

from dataclasses import dataclass

import numpy as np

from ..records import Rows
from .consensus import ConsensusPolicy
from .holding_laws import compute_even_headway_s
from .records import Situation


@dataclass(frozen=True)
class BalancedPolicy(ConsensusPolicy):
    guarded = True
    ride_weight: float = 1.0  # of a second on board, where a second of waiting has weight two
    caution: float = 0.1  # standard deviations of the follower's ETA subtracted from each hold
    foresight: float = 0.3  # the weight of the headway that also spaces the second and third followers evenly

    def hold_s(self, situations: Rows[Situation]) -> np.ndarray:
        ahead_s, followers_s = situations["leader_s"], situations["followers_s"]
        midpoint_s = (ahead_s + followers_s[:, 0]) / 2
        target_s = midpoint_s + self.foresight * (compute_even_headway_s(ahead_s, followers_s) - midpoint_s)
        riders_per_s = situations["riders_ahead"] / situations["nominal_s"]
        rider_cost_s = self.ride_weight * situations["load"] / (4 * riders_per_s)
        return target_s - ahead_s - rider_cost_s - self.caution * situations["doubt_s"]
