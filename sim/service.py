"""One direction of a route on one day: its random inputs, and the record of its trips.

All random values are drawn before the first bus moves, so every policy gets the same riders, traffic and drivers.
"""

import datetime
from math import inf, nan

import mesa
import numpy as np

from ..transit.network.model import PatternSchedule
from .scenario import RouteConfig, Scenario, interpolate_profile, parse_time_of_day
from .stop import StopAgent, draw_arrivals, draw_destinations
from .streets import Street
from .traffic import TRAFFIC_STEP_S, draw_base_travel_times, draw_congestion
from .weather import DWELL_FACTORS, TRAVEL_FACTORS, DailyWeather

SERVICE_MARGIN_S = 1800.0  # traffic is drawn for this long before the first trip and after the last


def compute_planned_departures(scenario: Scenario, route: RouteConfig) -> np.ndarray:
    """Return the planned departures from a terminal, in seconds after midnight."""
    times, last_s = [parse_time_of_day(scenario.first_departure)], parse_time_of_day(scenario.last_departure)
    while (next_s := times[-1] + 60 * float(interpolate_profile(route.headway_min, times[-1]))) <= last_s:
        times.append(next_s)
    return np.array(times)


class DirectionService:
    """The pre-drawn inputs and the recorded results of one direction's trips. Times are seconds after midnight."""

    def __init__(
        self,
        model: mesa.Model,
        route: RouteConfig,
        street: Street,
        planned_departures: np.ndarray,
        weather: DailyWeather,
        rng: np.random.Generator,
    ) -> None:
        self.route, self.street, self.planned_departures = route, street, planned_departures
        traffic_rng, trip_rng, rider_rng = rng.spawn(3)
        trip_count, stop_count = len(planned_departures), len(street.usual_s)

        self.start_s = planned_departures[0] - SERVICE_MARGIN_S
        end_s = planned_departures[-1] + 1.5 * street.usual_s[-1] + SERVICE_MARGIN_S
        times = np.arange(self.start_s, end_s, TRAFFIC_STEP_S)
        self.congestion = draw_congestion(street, route.traffic, times, traffic_rng)
        self.travel_factors = self.congestion * TRAVEL_FACTORS[weather.get_type_indices(times)][:, None]
        self.dwell_factors: list[float] = DWELL_FACTORS[weather.get_type_indices(times)].tolist()

        # Lists, because the event loop reads one value at a time: [trip][link], [trip] and [trip][stop].
        self.base_travel_s = draw_base_travel_times(street, route.traffic, trip_count, trip_rng).tolist()
        self.dispatch_times: list[float] = np.sort(trip_rng.normal(planned_departures, street.dispatch_sd_s)).tolist()
        self.is_compliant = (trip_rng.random((trip_count, stop_count)) < route.buses.compliance).tolist()
        self.stops = [self.create_stop(model, index, rider_rng) for index in range(stop_count)]

        self.headways_s: list[float] = (60 * interpolate_profile(route.headway_min, planned_departures)).tolist()
        self.last_link_entries = [-inf] * stop_count  # [link]: when the latest bus entered it
        self.unassigned_trips = iter(range(trip_count))
        self.vehicles = [""] * trip_count
        # [trip][stop]: when the bus entered and left the stop's zone, and how long it was held.
        self.arrivals = [[nan] * stop_count for _ in range(trip_count)]
        self.departures = [[nan] * stop_count for _ in range(trip_count)]
        self.hold_durations_s = [[0.0] * stop_count for _ in range(trip_count)]
        self.drop_off_only_visits: set[tuple[int, int]] = set()  # (trip, stop index)
        self.boarding_start_times = [nan] * trip_count

    def create_stop(self, model: mesa.Model, stop_index: int, rng: np.random.Generator) -> StopAgent:
        """Create a stop whose riders arrive from one headway before the first bus is due until the last one is."""
        street, planned = self.street, self.planned_departures
        headway_s = 60 * float(interpolate_profile(self.route.headway_min, planned[0]))
        times = street.usual_s[stop_index] + np.linspace(planned[0] - headway_s, planned[-1], 100)
        boardings_per_hour = street.boardings_per_hour[stop_index] if stop_index < len(street.travel_s) else 0
        arrivals = draw_arrivals(times, boardings_per_hour * interpolate_profile(self.route.demand, times), rng)
        return StopAgent(model, arrivals, draw_destinations(stop_index, len(arrivals), street.alighting_share, rng))

    def format_trip_names(self, midnight: float) -> list[str]:
        return [f"{self.street.pattern.id}-{midnight + time:.0f}" for time in self.planned_departures]

    def build_schedule(self, date: datetime.date, midnight: float) -> PatternSchedule:
        """Build a schedule from the planned departures and the mean running times at their time of day."""
        street, slowness = self.street, self.route.traffic.slowness
        midday_slowness = interpolate_profile(slowness, (self.planned_departures[0] + self.planned_departures[-1]) / 2)
        times = [self.planned_departures]
        for link_s, travel_s in zip(np.diff(street.usual_s), street.travel_s, strict=True):
            times.append(times[-1] + link_s + travel_s * (interpolate_profile(slowness, times[-1]) - midday_slowness))
        days = np.array([date], "datetime64[D]").astype(int)
        trip_names = tuple(self.format_trip_names(midnight))
        return PatternSchedule(trip_names, np.transpose(times), np.zeros(len(trip_names), int), (days,))

    def get_step_index(self, now: float) -> int:
        """Return the index of the traffic time step that contains `now`."""
        return min(max(int((now - self.start_s) / TRAFFIC_STEP_S), 0), len(self.dwell_factors) - 1)

    def enter_link(self, trip: int, link: int, now: float) -> float:
        """Record that `trip` enters `link` at `now`, and return its travel time in seconds."""
        travel_s = self.base_travel_s[trip][link] * self.travel_factors.item(self.get_step_index(now), link)
        gap_s, self.last_link_entries[link] = now - self.last_link_entries[link], now
        if gap_s == inf:
            return travel_s
        return travel_s * (1 + self.street.gap_keeping.item(link) * max(1 - gap_s / self.headways_s[trip], -1))
