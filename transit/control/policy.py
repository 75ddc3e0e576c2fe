"""The base class of control policies. A policy is a rule that is applied to an array of situations at once."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..records import Rows
from ..settings import ControlSettings
from .records import Situation


@dataclass(frozen=True)
class Policy:
    """Issues no advice. A subclass overrides the methods that it needs, and its fields are its parameters.

    Each method takes an array of Situation rows and returns a value for each row, from that row alone.
    """

    settings: ControlSettings
    guarded: ClassVar[bool] = True  # false only for a rule that must run exactly as published
    timetabled: ClassVar[bool] = False  # whether it reads `early_s`

    def hold_s(self, situations: Rows[Situation]) -> np.ndarray:
        """Return the seconds to hold at `hold_stop`. NaN, or less than `min_hold_s`, means no hold."""
        return np.zeros(len(situations))

    def starts_express(self, situations: Rows[Situation]) -> np.ndarray:
        """Return whether each bus should start to run EXPRESS."""
        return np.zeros(len(situations), bool)

    def ends_express(self, situations: Rows[Situation]) -> np.ndarray:
        """Return whether each bus should stop running EXPRESS. A bus that meets neither condition keeps its mode."""
        return ~self.starts_express(situations)
