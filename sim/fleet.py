"""The Mesa model, which owns the agents and runs the buses' event queue."""

import heapq
from collections.abc import Iterator, Sequence
from math import inf, isfinite

import mesa

from .bus import BusAgent


class FleetModel(mesa.Model):
    """The buses' event loop. Scenario data stays in `City`, since each Mesa release reserves more attribute names."""

    def __init__(self, seed: int, step_s: float) -> None:
        super().__init__(rng=seed)
        self.step_s = step_s
        self.now = -inf  # seconds after midnight
        # A heap of (next event time, bus index, generator of later event times).
        self.bus_events: list[tuple[float, int, Iterator[float]]] = []

    def start_buses(self, buses: Sequence[BusAgent], start_s: float) -> None:
        self.now = start_s
        self.bus_events = [(-inf, bus.index, bus.run_day()) for bus in buses]

    def step(self) -> None:
        self.process_events(self.now + self.step_s)

    def process_events(self, end_s: float = inf) -> None:
        """Process the events up to `end_s`, or by default to the end of service."""
        events = self.bus_events
        while events and events[0][0] <= end_s:
            event_s, bus_index, event_times = events[0]
            self.now = max(self.now, event_s)
            next_event_s = next(event_times, None)
            if next_event_s is None:
                heapq.heappop(events)
            else:
                heapq.heapreplace(events, (next_event_s, bus_index, event_times))
        self.running = bool(events)
        if isfinite(end_s):
            self.now = end_s

    def release_agents(self) -> None:
        """Remove all agents. Mesa up to 3.4.0 never frees a model, which would keep their data alive."""
        self.bus_events.clear()
        self.remove_all_agents()
