"""The ring road of the LSTM-and-consensus paper, as a discrete-time Mesa model."""

from dataclasses import dataclass

import mesa
import numpy as np

from ..transit.network.model import METRES_PER_DEGREE, Network, Pattern, PatternPath, Stop
from ..transit.pings import Batch, build_ping_table
from ..transit.timestamps import to_timestamps

RING_LENGTH, BUS_COUNT, STEP_COUNT = 200, 5, 120  # lengths and positions are in the paper's units


@dataclass(frozen=True)
class RingParameters:
    """The values assumed for parameters that the paper does not state."""

    step_s: float = 30
    unit_m: float = 50
    units_per_step: float = 4
    units_between_stops: int = 10
    capacity: int = 60
    first_load: int = 40
    door_steps: float = 0.3
    boarding_steps: float = 0.2  # for each rider
    alighting_share: float = 0.12  # of those on board, at each stop
    riders_per_step_a: float = 0.28  # at each stop of ring A
    riders_per_step_b: float = 0.31


RING = RingParameters()
RIDERS_PER_STEP = {"A": RING.riders_per_step_a, "B": RING.riders_per_step_b}
STOP_POSITIONS = np.arange(0, RING_LENGTH, RING.units_between_stops)


def convert_to_coordinates(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert ring positions to latitudes and longitudes."""
    radius, angle = RING_LENGTH * RING.unit_m / (2 * np.pi * METRES_PER_DEGREE), 2 * np.pi * positions / RING_LENGTH
    return 1 + radius * np.sin(angle), 1 + radius * np.cos(angle)


def build_ring_network() -> Network:
    positions = np.arange(RING_LENGTH + 1.0)
    path = PatternPath(*convert_to_coordinates(positions), positions * RING.unit_m)
    stops = tuple(Stop(str(position)) for position in STOP_POSITIONS)
    offsets, lap_m = STOP_POSITIONS * RING.unit_m, RING_LENGTH * RING.unit_m
    return Network(tuple(Pattern(name, "0", name, stops, offsets, lap_m=lap_m, path=path) for name in RIDERS_PER_STEP))


class RingStopAgent(mesa.Agent):
    def __init__(self, model: "RingModel", riders_per_step: float, waited_steps: float) -> None:
        super().__init__(model)
        self.waiting_count = int(model.rng.poisson(riders_per_step * waited_steps))
        self.arrival_counts = iter(model.rng.poisson(riders_per_step, STEP_COUNT).tolist())

    def step(self) -> None:
        self.waiting_count += next(self.arrival_counts)


class RingBusAgent(mesa.Agent):
    """A bus that cannot overtake, so a gap of zero is a collapse. In EXPRESS mode it skips every stop."""

    def __init__(self, model: "RingModel", route: str, index: int, stops: list[RingStopAgent]) -> None:
        super().__init__(model)
        self.route, self.index, self.stops = route, index, stops
        self.name = f"{route}{index}"
        self.position = index * RING_LENGTH / BUS_COUNT + 1.0  # cumulative over laps
        self.leader = self
        self.load, self.is_express = RING.first_load, False
        self.dwell_steps, self.skip_count = 0.0, 0

    @property
    def gap_ahead(self) -> float:
        """The distance to the leader, in ring units."""
        return self.leader.position - self.position + (RING_LENGTH if self.index == BUS_COUNT - 1 else 0)

    @property
    def next_stop(self) -> int:
        return int(self.position // RING.units_between_stops) + 1

    def step(self) -> None:
        remaining_steps, self.skip_count = 1.0, 0
        while remaining_steps > self.dwell_steps:
            remaining_steps, self.dwell_steps = remaining_steps - self.dwell_steps, 0.0
            stop = self.next_stop
            distance_to_stop = stop * RING.units_between_stops - self.position
            if distance_to_stop > (max_distance := min(remaining_steps * RING.units_per_step, self.gap_ahead)):
                self.position += max_distance
                return
            self.position = float(stop * RING.units_between_stops)
            remaining_steps -= distance_to_stop / RING.units_per_step
            if self.is_express:
                self.skip_count += 1
            else:
                self.serve_stop(self.stops[stop % len(self.stops)])
        self.dwell_steps -= remaining_steps

    def serve_stop(self, stop: RingStopAgent) -> None:
        self.load -= round(RING.alighting_share * self.load)
        boarding_count = min(stop.waiting_count, RING.capacity - self.load)
        stop.waiting_count, self.load = stop.waiting_count - boarding_count, self.load + boarding_count
        self.dwell_steps = RING.door_steps + RING.boarding_steps * boarding_count


class RingModel(mesa.Model):
    """Both of the paper's routes. Riders are drawn at the start, so they are the same with and without control."""

    def __init__(self, seed: int) -> None:
        super().__init__(rng=seed)
        self.stops: list[RingStopAgent] = []
        self.buses: list[RingBusAgent] = []
        # At each stop, the steps since the previous bus passed it.
        initial_waits = (-STOP_POSITIONS % (RING_LENGTH / BUS_COUNT)) / RING.units_per_step
        for route, riders_per_step in RIDERS_PER_STEP.items():
            stops = [RingStopAgent(self, riders_per_step, waited_steps) for waited_steps in initial_waits]
            buses = [RingBusAgent(self, route, index, stops) for index in range(BUS_COUNT)]
            for bus in buses:
                bus.leader = buses[(bus.index + 1) % BUS_COUNT]
            self.stops, self.buses = self.stops + stops, self.buses + buses

    def step(self) -> None:
        for agent in (*self.stops, *reversed(self.buses)):
            agent.step()

    def get_bus_rows(self) -> list[dict]:
        """Return a row per bus. Its `gap` is the distance to its follower."""
        gaps = {bus.leader: max(bus.gap_ahead, 0) for bus in self.buses}
        return [
            {
                "route": bus.route,
                "step": self.steps,
                "bus": bus.index,
                "position": bus.position % RING_LENGTH,
                "gap": gaps[bus],
                "load": bus.load,
                "express": bus.is_express,
                "skips": bus.skip_count,
            }
            for bus in self.buses
        ]


def build_ring_batch(rows: list[dict], start_time: float) -> Batch:
    """Return a ping for each of `rows`, for a run whose step 0 is at `start_time`."""
    step, position, load = np.array([(row["step"], row["position"], row["load"]) for row in rows]).T
    lat, lon = convert_to_coordinates(position)
    pings = build_ping_table(
        time=to_timestamps(start_time + RING.step_s * step),
        route=[row["route"] for row in rows],
        vehicle=[f"{row['route']}{row['bus']}" for row in rows],
        lat=lat,
        lon=lon,
        load=load,
    )
    return Batch(pings, start_time + RING.step_s * rows[-1]["step"])
