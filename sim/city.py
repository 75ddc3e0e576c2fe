"""One day of a scenario: its routes, the Mesa model that runs their buses, and their pings."""

import datetime
import weakref
import zlib
from collections.abc import Sequence
from dataclasses import replace
from math import ceil

import numpy as np
import pyarrow as pa

from ..transit.network.model import Network
from ..transit.schedule.service_day import compute_service_origin
from .bus import BusAgent
from .feed import PingEmitter, draw_faults
from .fleet import FleetModel
from .scenario import RouteConfig, Scenario, interpolate_profile
from .service import DirectionService, compute_planned_departures
from .streets import Street, build_streets
from .weather import DailyWeather

SPARE_FLEET_FACTOR = 1.1


def compute_fleet_size(route: RouteConfig, streets: Sequence[Street], planned_departures: np.ndarray) -> int:
    """Return `route.fleet`, or else enough buses for the peak number of departures within one round trip."""
    slowness = interpolate_profile(route.traffic.slowness, planned_departures)
    running_s = sum(street.usual_s[-1] for street in streets) * slowness / slowness[len(slowness) // 2]
    return_times = planned_departures + running_s + 60 * route.layover_min * len(streets)
    departure_counts = np.searchsorted(planned_departures, return_times) - np.arange(len(planned_departures))
    # If service is shorter than a round trip, each terminal needs a bus for each of its departures.
    if departure_counts[0] == len(planned_departures):
        return route.fleet or len(planned_departures) * len(streets)
    return route.fleet or ceil(SPARE_FLEET_FACTOR * departure_counts.max()) + len(streets) - 1


class City:
    """One simulated day. With several seeds it has a copy of every route per seed, each under a separate operator.

    Copies share no state, so a seed's result is independent of the other seeds, and one engine can serve them all.
    """

    def __init__(self, scenario: Scenario, seeds: Sequence[int], day: int = 0, step_s: float = 30.0) -> None:
        self.model = FleetModel(seeds[0], step_s)
        weakref.finalize(self, self.model.release_agents)
        self.date = scenario.date + datetime.timedelta(days=day)
        self.midnight = compute_service_origin(self.date, scenario.timezone)
        self.services: list[DirectionService] = []
        self.services_by_seed: dict[int, list[DirectionService]] = {seed: [] for seed in seeds}
        self.buses: list[BusAgent] = []
        self.pending_samples: list[tuple] = []
        self.weather_by_seed = {seed: DailyWeather(scenario.rain, np.random.default_rng([seed, day])) for seed in seeds}
        faults = []
        for route in scenario.routes:
            streets, departures = build_streets(scenario, route), compute_planned_departures(scenario, route)
            fleet_size = compute_fleet_size(route, streets, departures)
            for seed in seeds:
                rng = np.random.default_rng([seed, day, zlib.crc32(route.id.encode())])
                operator = f"seed {seed}" if len(seeds) > 1 else ""
                copies = [replace(street, pattern=replace(street.pattern, operator=operator)) for street in streets]
                weather = self.weather_by_seed[seed]
                services = [DirectionService(self.model, route, street, departures, weather, rng) for street in copies]
                self._add_route(route.id, services, fleet_size)
                self.services_by_seed[seed] += services
                faults += [draw_faults(route.feed, rng) for _ in range(fleet_size)]
        self.ping_emitter = PingEmitter(self.services, self.buses, np.stack(faults), self.midnight)
        self.network = Network(tuple(service.street.pattern for service in self.services), scenario.timezone)
        self.model.start_buses(self.buses, min(service.start_s for service in self.services))

    def _add_route(self, route_id: str, services: list[DirectionService], fleet_size: int) -> None:
        """Add a route's `services` and `fleet_size` buses, which start at alternate terminals."""
        indexed_services = list(enumerate(services, len(self.services)))
        self.services += services
        for index in range(fleet_size):
            name, bus_services = f"{route_id}-{101 + index}", indexed_services[::-1] if index % 2 else indexed_services
            self.buses.append(BusAgent(self.model, name, dict(bus_services), len(self.buses), self.pending_samples))

    def poll_pings(self) -> pa.Table:
        """Return the pings received since the previous call."""
        now = self.model.now
        for bus in self.buses:
            if bus.next_sample_at < now and not bus.is_offline:
                bus.sample_positions(now)
        pings = self.ping_emitter.emit_pings(self.pending_samples, now)
        self.pending_samples.clear()
        return pings
