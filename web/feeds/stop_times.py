"""Computes the times that a TripUpdate lists: passed stops that are still due, the ETAs, and the rest of the trip."""

from typing import NamedTuple

import numpy as np

from ...streams.views.early_visits import RETENTION_S
from ...streams.views.trip_details import TripDetails
from ...transit.schedule.trips import DWELL_STOP
from .trips import VehicleTrip

UNKNOWN_UNCERTAINTY = -1


class StopTimes(NamedTuple):
    """Columns with a row for each stop. Each arrival is later than the departure before it."""

    stop_indexes: np.ndarray  # in the scheduled trip's pattern or, without one, in the bus's
    arrivals: np.ndarray
    departures: np.ndarray
    uncertainties_s: np.ndarray  # zero for an observed time


def compute_stop_times(trip: VehicleTrip, now: float) -> StopTimes:
    etas, fix_time = trip.etas, trip.fix["time"]
    arrivals = fix_time + etas["seconds"].astype(float)
    departures = np.fmax(fix_time + etas["departure"].astype(float), arrivals)
    stop_times = StopTimes(trip.stop_indexes, arrivals, departures, (etas["high"] - etas["low"]) / 2)
    if trip.details:
        indexes = trip.trip_stop_indexes
        # A bus on another pattern may skip the trip's stops, or serve them in another order.
        is_in_order = indexes > np.maximum.accumulate(np.append(-1, indexes))[:-1]
        predicted = StopTimes(indexes[is_in_order], *(column[is_in_order] for column in stop_times[1:]))
        stop_times = _complete_trip(trip, trip.details, predicted, now)
    # Consumers require strictly increasing times, even for two stops at the same position.
    times = np.empty(2 * len(stop_times.arrivals), np.int64)
    times[::2], times[1::2] = np.ceil(stop_times.arrivals), np.ceil(stop_times.departures)
    if len(etas):  # otherwise a consumer would take the trip to be over
        times[-2] = max(times[-2], int(now) + 1)
    steps = np.arange(len(times)) // 2
    times = np.maximum.accumulate(times - steps) + steps
    return StopTimes(stop_times.stop_indexes, times[::2], times[1::2], stop_times.uncertainties_s.astype(int))


def _complete_trip(trip: VehicleTrip, details: TripDetails, predicted: StopTimes, now: float) -> StopTimes:
    """Add to `predicted` the passed stops that are still due at `now`, and every later stop."""
    stop_count, fix_time = len(details.stop_times), trip.fix["time"]
    scheduled = details.origin + np.array([details.stop_times["arrival_s"], details.stop_times["departure_s"]], float)
    scheduled[0, 0] = scheduled[1, 0]  # the time at a first stop is always the departure
    times, uncertainties_s = np.full((2, stop_count), np.nan), np.full(stop_count, float(UNKNOWN_UNCERTAINTY))
    next_index = predicted.stop_indexes[0] if len(predicted.stop_indexes) else stop_count
    if len(visits := trip.visits[trip.visits["stop_index"] < next_index]):
        indexes, departures = visits["stop_index"], np.fmax(visits["arrival"], visits["departure"])
        times[:, indexes] = np.where(indexes > 0, visits["arrival"], departures), departures
        uncertainties_s[indexes] = 0
    times[:, predicted.stop_indexes] = predicted.arrivals, predicted.departures
    uncertainties_s[predicted.stop_indexes] = predicted.uncertainties_s
    times = _fill_unknown_times(times, scheduled, details.stop_times["kind"] == DWELL_STOP)
    # A passed stop that has no observation must be in the past, and before the next stop.
    passed, indexes = slice(0, next_index), np.arange(stop_count)
    max_times = np.append(np.minimum(times[0, 1 : next_index + 1], fix_time), fix_time)[passed] - 1
    max_times = np.minimum.accumulate((max_times - indexes[passed])[::-1])[::-1] + indexes[passed]
    times[:, passed] = np.where(uncertainties_s[passed] == 0, times[:, passed], np.minimum(times[:, passed], max_times))
    first = min(next_index, np.searchsorted(scheduled[1], now - RETENTION_S, "right"), stop_count - 1)
    return StopTimes(indexes[first:], times[0, first:], times[1, first:], uncertainties_s[first:])


def _fill_unknown_times(times: np.ndarray, scheduled: np.ndarray, has_dwell: np.ndarray) -> np.ndarray:
    """Replace NaN in `times` ([arrival or departure, stop]) by `scheduled` plus the delay at the previous stop.

    A consumer would otherwise use the bare schedule for earlier stops. NO_DATA would make it do so for later ones too,
    so that a late bus would seem to reach them before the stops that precede them.
    """
    is_known, delays_s, indexes = ~np.isnan(times[0]), times - scheduled, np.arange(len(has_dwell))
    previous = np.maximum.accumulate(np.where(is_known, indexes, -1))
    carried_s = np.where(previous >= 0, delays_s[1, previous], delays_s[0, is_known.argmax()])
    times = np.where(is_known, times, scheduled + carried_s)
    # An early bus waits out a scheduled dwell, and is on time from there on.
    for index in np.flatnonzero(has_dwell & (indexes > previous[-1]))[:1]:
        times[0, index + 1 :] = np.maximum(times[0, index + 1 :], scheduled[0, index + 1 :])
        times[1, index:] = np.maximum(times[1, index:], scheduled[1, index:])
    return times
