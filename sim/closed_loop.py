"""Closed-loop simulation: the city's pings go through the production engine, and its advice goes to the drivers."""

from collections.abc import Sequence
from dataclasses import replace

from ..streams.engine import Engine
from ..transit.control.records import EXPRESS, HOLD
from ..transit.network.model import Network
from ..transit.pings import Batch
from ..transit.prediction.etas import Predictor
from ..transit.settings import EngineSettings
from .bus import NO_INSTRUCTION, DriverInstruction
from .city import City
from .scenario import Scenario

MAX_POLL_INTERVAL_S = 30.0


def build_scheduled_network(city: City) -> Network:
    """Return the city's network with schedules, as an agency with a GTFS feed would have it."""
    patterns = (
        replace(service.street.pattern, schedule=service.build_schedule(city.date, city.midnight))
        for service in city.services
    )
    return replace(city.network, patterns=tuple(patterns))


def simulate_day(
    scenario: Scenario, seeds: Sequence[int], settings: EngineSettings, predictor: Predictor | None = None
) -> City:
    """Simulate one day per seed under `settings.policy`.

    Advice reaches a driver at the first poll after the ping that it is based on.
    """
    poll_interval_s = min(max(min(route.feed.interval_s for route in scenario.routes), 10), MAX_POLL_INTERVAL_S)
    city = City(scenario, seeds, step_s=poll_interval_s)
    if settings.policy == "none":
        city.model.process_events()
        return city
    engine = Engine(build_scheduled_network(city), settings, predictor)
    engine.control.forecasts_every_fix = False  # drivers get only advice
    network_index = engine.pipeline.network_index
    routes, directions = list(network_index.routes), list(network_index.directions)
    stop_indices = [index for pattern in network_index.network.patterns for index in range(len(pattern.stops))]
    buses = {(bus.service.street.pattern.operator, bus.name): bus for bus in city.buses}
    while city.model.running:
        city.model.step()
        result = engine.process_batch(Batch(city.poll_pings(), city.midnight + city.model.now))
        if not len(advice := result.control.advice):
            continue
        names = result.tracking.vehicle_ids.take(advice["vehicle"]).to_pylist()
        columns = advice[["direction", "mode", "stop", "expires"]].tolist()
        for name, (direction, mode, stop, expires) in zip(names, columns, strict=True):
            bus = buses[routes[directions[direction][0]][0], name]
            if mode in (EXPRESS, HOLD) and direction == bus.street_index:
                stop_index, expires_at = stop_indices[stop] if stop >= 0 else None, expires - city.midnight
                bus.instruction = DriverInstruction(mode, stop_index, expires_at, settings.control.max_hold_s)
            else:
                bus.instruction = NO_INSTRUCTION
    return city
