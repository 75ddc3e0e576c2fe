"""The join of an ETA to the arrival that it predicts, for training labels, backtests, live scoring and reports."""

from typing import TypeVar

import numpy as np

from ..tracking.records import EXTRAPOLATED

Values = TypeVar("Values", float, np.ndarray)


def is_valid_arrival(method: Values, arrival: Values, received: Values) -> bool | np.ndarray:
    """Return whether an arrival can score an ETA: it was measured, and came after the ETA's ping was `received`.

    The arguments are scalars or arrays, and the function can also be compiled as a step.
    """
    return (method < EXTRAPOLATED) & (arrival > received)


def compute_visit_keys(journey: np.ndarray, visit: np.ndarray | int, node: np.ndarray) -> np.ndarray:
    """Return an int64 hash of each stop visit. `node` distinguishes branches whose stops have the same `visit`."""
    return journey * 0x2545F4914F6CDD1D + (np.asarray(visit, np.int64) << 24) + node


class ArrivalIndex:
    """Arrivals, indexed by their visit `keys`. Those with the same key must be in time order."""

    def __init__(self, keys: np.ndarray, times: np.ndarray, methods: np.ndarray) -> None:
        # The extra last row ends every search, and is never a valid arrival.
        self._rows = np.append(np.argsort(keys, kind="stable"), -1)
        self._keys = np.append(keys, np.iinfo(np.int64).max)[self._rows]
        self._times = np.append(times, np.inf)[self._rows]
        self._methods = np.append(methods, EXTRAPOLATED)[self._rows]

    def find_arrivals(self, keys: np.ndarray, times: np.ndarray, received: np.ndarray) -> np.ndarray:
        """Return the row of each ETA's arrival, or -1 if it has no valid one.

        That is the first arrival with the ETA's key at or after `times`, the time of its ping.
        """
        position = np.searchsorted(self._keys, keys)
        earlier = np.flatnonzero(self._times[position] < times)
        while len(earlier := earlier[self._keys[position[earlier]] == keys[earlier]]):
            position[earlier] += 1
            earlier = earlier[self._times[position[earlier]] < times[earlier]]
        is_valid = is_valid_arrival(self._methods[position], self._times[position], received)
        return np.where(is_valid & (self._keys[position] == keys), self._rows[position], -1)
