"""The consensus rule: a full bus with a close follower runs EXPRESS until the gap behind it has recovered."""

import numpy as np

from ..records import Rows
from .policy import Policy
from .records import Situation


class ConsensusPolicy(Policy):
    """An unknown gap or load is NaN, which fails every comparison, so it never starts EXPRESS and an unknown gap ends
    it.
    """

    guarded = False

    def starts_express(self, situations: Rows[Situation]) -> np.ndarray:
        is_follower_close = situations["closest_behind_s"] <= self.settings.express_gap_share * situations["nominal_s"]
        return is_follower_close & (situations["load"] >= self.settings.express_load)

    def ends_express(self, situations: Rows[Situation]) -> np.ndarray:
        return ~(situations["closest_behind_s"] <= self.settings.normal_gap_share * situations["nominal_s"])
