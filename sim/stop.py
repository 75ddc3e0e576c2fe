"""The stop agent and its riders, whose arrival times and destinations are drawn before the day begins."""

from bisect import bisect_right
from typing import Protocol

import mesa
import numpy as np


class BoardableBus(Protocol):
    def board_riders(self, stop: "StopAgent", now: float) -> int: ...


class StopAgent(mesa.Agent):
    """A stop's riders. They board in arrival order, so the queue is a range of rider indices."""

    def __init__(self, model: mesa.Model, arrivals: np.ndarray, destinations: np.ndarray) -> None:
        super().__init__(model)
        self.arrivals: list[float] = arrivals.tolist()
        self.destinations: list[int] = destinations.tolist()
        self.boarded_trips: list[int] = []  # the trip of each rider who has boarded
        self.passed_up_riders: set[int] = set()
        self.open_buses: list[BoardableBus] = []  # buses with their doors open

    def get_waiting_riders(self, now: float) -> range:
        first = len(self.boarded_trips)
        return range(first, bisect_right(self.arrivals, now, first))

    def dequeue_riders(self, trip: int, max_count: int, now: float) -> list[int]:
        """Assign up to `max_count` waiting riders to `trip`, and return their destinations."""
        riders = self.get_waiting_riders(now)[:max_count]
        self.boarded_trips += [trip] * len(riders)
        return self.destinations[riders.start : riders.stop]

    def mark_passed_up(self, now: float) -> None:
        self.passed_up_riders.update(self.get_waiting_riders(now))


def draw_arrivals(times: np.ndarray, hourly_rates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw arrival times from a Poisson process with rate `hourly_rates` from each of `times` to the next."""
    cumulative_counts = np.concatenate([[0], (hourly_rates[:-1] * np.diff(times)).cumsum() / 3600])
    expected_count = cumulative_counts[-1]
    return np.interp(np.sort(rng.uniform(0, expected_count, rng.poisson(expected_count))), cumulative_counts, times)


def draw_destinations(
    origin: int, rider_count: int, alighting_ratios: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw each rider's destination stop index.

    Each stop after `origin` takes its ratio of the riders still on board, and the last stop takes the rest.
    """
    cumulative_ratios = 1 - np.cumprod(1 - alighting_ratios[origin:-1])
    return origin + 1 + np.searchsorted(cumulative_ratios, rng.random(rider_count))
