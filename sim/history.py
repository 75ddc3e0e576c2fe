"""Simulation of uncontrolled service days: the pings that a feed would publish, and the ground truth."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..replay.conditions import attach_conditions
from ..transit.network.model import Network
from ..transit.pings import Batch
from ..transit.timestamps import to_seconds, to_timestamps
from .city import City
from .scenario import Scenario, load_scenario
from .service import DirectionService
from .traffic import build_traffic_reports


@dataclass(frozen=True)
class SimulatedHistory:
    """The pings, conditions and ground truth of consecutive simulated days."""

    scenario: Scenario
    pings: pa.Table  # in received order
    conditions: pa.Table  # weather, and traffic on the routes with a Hohhot feed, in time order
    network: Network
    stop_events: pa.Table  # ground truth: no arrival at a trip's first stop, no departure at its last

    def iter_batches(self, batch_size: int = 65_536) -> Iterator[Batch]:
        """Yield the pings in batches of `batch_size` rows, with their conditions."""
        chunks = (self.pings.slice(start, batch_size) for start in range(0, len(self.pings), batch_size))
        batches = (Batch(chunk, float(to_seconds(chunk["received"])[-1])) for chunk in chunks)
        return attach_conditions(batches, self.conditions)


def simulate_history(
    scenario: Scenario | str | Path = "small", day_count: int = 1, seed: int = 0, first_day: int = 0
) -> SimulatedHistory:
    """Simulate `day_count` days without control, starting `first_day` days after the scenario's date."""
    if not isinstance(scenario, Scenario):
        scenario = load_scenario(scenario)
    pings, conditions, stop_events, network = [], [], [], Network()
    for day in range(first_day, first_day + day_count):
        city = City(scenario, [seed], day)
        start_s = city.model.now
        city.model.process_events()
        pings.append(city.poll_pings())
        conditions.append(city.weather_by_seed[seed].build_reports(city.midnight, start_s, city.model.now))
        for service in city.services:
            stop_events.append(build_true_stop_events(service, city.midnight))
            if service.route.feed.format == "hohhot":
                start_time = city.midnight + service.start_s
                conditions.append(build_traffic_reports(service.street, service.congestion, start_time))
        network = city.network
    return SimulatedHistory(
        scenario,
        pa.concat_tables(pings).sort_by("received").combine_chunks(),
        pa.concat_tables(conditions).sort_by("time"),
        network,
        pa.concat_tables(stop_events),
    )


def build_true_stop_events(service: DirectionService, midnight: float) -> pa.Table:
    """Return the exact arrival and departure of every trip of `service` at every stop."""
    pattern, trip_count = service.street.pattern, len(service.planned_departures)
    trip, stop = np.indices((trip_count, len(pattern.stops))).reshape(2, -1)
    return pa.table(
        {
            "route": pa.repeat(pattern.route, len(trip)),
            "direction": pa.repeat(pattern.direction, len(trip)),
            "vehicle": pc.take(service.vehicles, trip),
            "trip": pc.take(service.format_trip_names(midnight), trip),
            "stop_index": stop,
            "stop_id": pc.take([stop.id for stop in pattern.stops], stop),
            "arrival": to_timestamps(midnight + np.ravel(service.arrivals)),
            "departure": to_timestamps(midnight + np.ravel(service.departures)),
        }
    )
