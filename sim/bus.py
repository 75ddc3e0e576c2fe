"""The bus agent: it lays over, drives, serves stops, follows advice and samples its position periodically."""

from collections.abc import Generator, Iterator
from itertools import pairwise
from math import inf
from typing import NamedTuple

import mesa

from ..transit.control.records import EXPRESS, HOLD, NORMAL
from .service import DirectionService
from .stop import StopAgent
from .streets import STOP_ZONE_M, STOP_ZONE_S

MAX_SPEED_MPS = 16.0
MOVING_TIME_RATIO = 0.75  # of a link's mean travel time; half of any excess is spent waiting at the junction
MAX_LAYOVER_S = 900.0  # for a longer layover, the bus goes to the depot and stops reporting
EARLY_BOARDING_S = 30.0  # the doors open this long before a trip's departure
HOLD_POLL_S = 10.0  # how often a held driver checks the advice


class DriverInstruction(NamedTuple):
    """The advice on a driver's display. Times are seconds after midnight."""

    mode: int = NORMAL
    stop_index: int | None = None  # where to hold, or to resume boarding
    expires_at: float = inf
    max_hold_s: float = 0.0


NO_INSTRUCTION = DriverInstruction()


class BusAgent(mesa.Agent):
    """A bus and its driver. Its generator methods yield the time of each event, in seconds after midnight."""

    def __init__(
        self, model: mesa.Model, name: str, services: dict[int, DirectionService], index: int, samples: list[tuple]
    ) -> None:
        super().__init__(model)
        self.name, self.index, self.samples = name, index, samples
        self.services = services  # by street index, in driving order
        self.street_index, self.service = next(iter(services.items()))
        self.capacity = self.service.route.buses.capacity
        self.interval_s = self.service.route.feed.interval_s
        self.next_sample_at = self.service.start_s + self.interval_s * (sum(name.encode()) * 0.618 % 1)
        self.sample_count = 0
        self.instruction = NO_INSTRUCTION
        self.trip = self.load = 0
        self.alighting_counts: list[int] = []
        self.offset_m = 0.0
        self.is_on_layover = True
        self.is_offline = True

    def run_day(self) -> Iterator[float]:
        """Run trips in alternating directions until none is left."""
        now, layover_s = -inf, 60 * self.service.route.layover_min
        while True:
            for self.street_index, self.service in self.services.items():  # noqa: B020
                trip = next(self.service.unassigned_trips, None)
                if trip is None:
                    self.is_offline = True
                    return
                self.trip, self.offset_m, self.is_on_layover = trip, 0.0, True
                self.service.vehicles[trip] = self.name
                ready_at = max(self.service.dispatch_times[trip], now + layover_s) - EARLY_BOARDING_S
                if ready_at - now > MAX_LAYOVER_S:
                    self.is_offline = True
                    yield ready_at - MAX_LAYOVER_S / 3
                    self.sample_positions(ready_at - MAX_LAYOVER_S / 3)
                    self.is_offline = False
                now = max(ready_at, now)
                yield now
                now = yield from self.run_trip(now)

    def run_trip(self, now: float) -> Generator[float, None, float]:
        """Run the current trip, and return the time at which it ends."""
        service = self.service
        offsets: list[float] = service.street.pattern.offsets.tolist()
        arrivals, departures = service.arrivals[self.trip], service.departures[self.trip]
        self.alighting_counts, self.instruction = [0] * len(offsets), NO_INSTRUCTION
        service.boarding_start_times[self.trip] = now
        now = yield from self.serve_stop(0, now, now + EARLY_BOARDING_S - STOP_ZONE_S)
        self.is_on_layover = False
        for link, (start_m, end_m) in enumerate(pairwise(offsets)):
            now = departures[link] = self.move_to_offset(now, STOP_ZONE_S, start_m + STOP_ZONE_M)
            now = arrivals[link + 1] = self.drive_link(link, now, end_m - STOP_ZONE_M)
            now = self.move_to_offset(now, STOP_ZONE_S, end_m)
            yield now
            now = yield from self.serve_stop(link + 1, now, now)
        return now

    def drive_link(self, link: int, now: float, end_m: float) -> float:
        """Drive `link` to offset `end_m`, waiting once at its junction, and return the arrival time."""
        street, length_m = self.service.street, end_m - self.offset_m
        travel_s = max(self.service.enter_link(self.trip, link, now), length_m / MAX_SPEED_MPS)
        waiting_s = max(travel_s - max(MOVING_TIME_RATIO * street.travel_s.item(link), length_m / MAX_SPEED_MPS), 0) / 2
        pace, junction_m = (travel_s - waiting_s) / length_m, street.junction_offsets.item(link)
        now = self.move_to_offset(now, (junction_m - self.offset_m) * pace, junction_m)
        now = self.move_to_offset(now, waiting_s, junction_m)
        return self.move_to_offset(now, (end_m - junction_m) * pace, end_m)

    def serve_stop(self, stop_index: int, now: float, earliest_departure: float) -> Generator[float, None, float]:
        """Let riders alight and board, hold if advised, and return the departure time."""
        service, stop, bus_config = self.service, self.service.stops[stop_index], self.service.route.buses
        self.sample_positions(now)
        for earlier_bus in stop.open_buses:
            earlier_bus.board_riders(stop, now)
        alighting_count = self.alighting_counts[stop_index]
        self.load -= alighting_count
        is_drop_off_only = self.is_following_advice(EXPRESS, stop_index, now)
        boarding_count = 0 if is_drop_off_only else self.board_riders(stop, now)
        if is_drop_off_only:
            service.drop_off_only_visits.add((self.trip, stop_index))
        else:
            stop.open_buses.append(self)

        dwell_factor = service.dwell_factors[service.get_step_index(now)]
        exchange_s = max(boarding_count * bus_config.boarding_s, alighting_count * bus_config.alighting_s)
        dwell_s = dwell_factor * (bus_config.door_s + exchange_s) if boarding_count or alighting_count else 0
        dwell_s = max(dwell_s, earliest_departure - now)
        while dwell_s:
            now += dwell_s
            yield now
            dwell_s = 0 if is_drop_off_only else dwell_factor * bus_config.boarding_s * self.board_riders(stop, now)
        if not is_drop_off_only:
            ready_at = now
            while (remaining_s := self.get_hold_end(stop_index, ready_at, now) - now) > 0.5:
                now += min(remaining_s, HOLD_POLL_S)
                yield now
                self.board_riders(stop, now)
            service.hold_durations_s[self.trip][stop_index] = now - ready_at
            stop.open_buses.remove(self)
        if not stop.open_buses and (is_drop_off_only or self.load == self.capacity):
            stop.mark_passed_up(now)
        self.sample_positions(now)
        return now

    def board_riders(self, stop: StopAgent, now: float) -> int:
        """Board as many of the riders waiting at `stop` as fit, and return their count."""
        self.sample_positions(now)
        destinations = stop.dequeue_riders(self.trip, self.capacity - self.load, now)
        for destination in destinations:
            self.alighting_counts[destination] += 1
        self.load += len(destinations)
        return len(destinations)

    def is_following_advice(self, mode: int, stop_index: int, now: float) -> bool:
        """Return whether the driver has unexpired `mode` advice for `stop_index` and complies with it."""
        advice = self.instruction
        if advice.mode != mode or now >= advice.expires_at or not self.service.is_compliant[self.trip][stop_index]:
            return False
        if mode == HOLD:
            return stop_index == advice.stop_index
        return advice.stop_index is None or stop_index < advice.stop_index

    def get_hold_end(self, stop_index: int, ready_at: float, now: float) -> float:
        """Return when the hold at `stop_index` ends, or `now` if there is none.

        The advice expires when the bus should leave the stop's zone, `STOP_ZONE_S` after it starts moving.
        """
        if not self.is_following_advice(HOLD, stop_index, now):
            return now
        return min(self.instruction.expires_at - STOP_ZONE_S, ready_at + self.instruction.max_hold_s)

    def move_to_offset(self, now: float, duration_s: float, end_m: float) -> float:
        """Move to `end_m` at constant speed in `duration_s`, and return the end time."""
        end_time = now + duration_s
        if self.next_sample_at < end_time and duration_s > 0:
            self.sample_positions(end_time, now, (end_m - self.offset_m) / duration_s)
        self.offset_m = end_m
        return end_time

    def sample_positions(self, end_time: float, start_time: float = 0.0, speed: float = 0.0) -> None:
        """Record the samples due before `end_time`, for a bus that moves at `speed` (m/s) from `start_time`.

        All samples on a link are recorded when the bus enters it.
        """
        while (time := self.next_sample_at) < end_time:
            if not self.is_offline:
                offset_m = self.offset_m + speed * (time - start_time)
                state = (self.street_index, self.trip, offset_m, speed, self.load, self.is_on_layover)
                self.samples.append((self.index, self.sample_count, time, *state))
            self.next_sample_at += self.interval_s
            self.sample_count += 1
