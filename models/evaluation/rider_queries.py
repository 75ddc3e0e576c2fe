"""A rider's queries: what was published about each real arrival, some minutes before it happened."""

from typing import NamedTuple

import numpy as np

from ...transit.jit import compile_kernel
from ...transit.network.index import NetworkIndex
from ...transit.records import Rows
from ...transit.schedule.trips import TRIP_INDEX_MASK, ScheduleArrays, get_trip_index
from ...transit.tracking.records import LAYOVER
from .rider_window import HISTORY_S, BufferedArrival, BufferedEtas, BufferedFix, ScoringWindow, TimeIndex

LEAD_TIMES_S = np.array([300.0, 600.0, 900.0, 1200.0])
# A bus is reporting if its latest fix is no older than this, or than MAX_FIX_AGE_POLLS of its polling intervals.
MAX_FIX_AGE_S, MAX_FIX_AGE_POLLS = 120.0, 2.0
TIMETABLE_NAME, CARRIED_DELAY_NAME = BASELINE_NAMES = ("timetable only", "timetable + delay")


class RiderQueries(NamedTuple):
    """Queries about buses that were reporting."""

    arrivals: Rows[BufferedArrival]
    fixes: Rows[BufferedFix]  # the bus's latest at the time of the query
    lead_index: np.ndarray  # into LEAD_TIMES_S
    earlier_visit_count: np.ndarray  # the bus's arrivals at the same stop between the fix and this arrival


def list_queries(arrivals: Rows[BufferedArrival], start_time: float) -> tuple[np.ndarray, ...]:
    """Return the index in `arrivals` and in LEAD_TIMES_S of each query from `start_time` on."""
    return np.nonzero(arrivals["is_measured"][:, None] & (arrivals["time"][:, None] - LEAD_TIMES_S >= start_time))


def build_queries(window: ScoringWindow, start_time: float) -> RiderQueries:
    """Return the queries that a fix of `window.batches` answers, ordered by that fix."""
    arrivals, fixes = window.arrivals, window.fixes
    arrival, lead_index = list_queries(arrivals, start_time)
    asked_at = arrivals["time"][arrival] - LEAD_TIMES_S[lead_index]
    fix = TimeIndex(fixes["vehicle"], fixes["received"]).find_latest(arrivals["vehicle"][arrival], asked_at)
    max_age_s = np.fmax(MAX_FIX_AGE_S, MAX_FIX_AGE_POLLS * fixes["poll_s"][fix])
    is_in_batches = (fix >= 0) & (fix < sum(len(batch.fixes) for batch in window.batches))
    selected = np.flatnonzero(is_in_batches & (asked_at - fixes["received"][fix] <= max_age_s))
    selected = selected[np.argsort(fix[selected], kind="stable")]
    arrival, fix = arrival[selected], fix[selected]

    groups = arrivals["vehicle"] * (arrivals["node"].max(initial=0) + 1) + arrivals["node"]
    visits = TimeIndex(groups, arrivals["time"])
    first, last = (visits.count_until(groups[arrival], at) for at in (fixes["time"][fix], arrivals["time"][arrival]))
    return RiderQueries(arrivals[arrival], fixes[fix], lead_index[selected], last - first - 1)


@compile_kernel
def find_eta_rows(
    etas: BufferedEtas,
    stop_nodes: np.ndarray,
    fixes: np.ndarray,
    nodes: np.ndarray,
    skip_counts: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Write to `rows` the row of each of `fixes` for `nodes`, after `skip_counts` earlier rows for that node, or -1."""
    for query in range(len(fixes)):
        rows[query], skip_count = -1, skip_counts[query]
        for row in range(etas.offsets[fixes[query]], etas.offsets[fixes[query] + 1]):
            if stop_nodes[etas.stop[row]] == nodes[query]:
                if skip_count <= 0:
                    rows[query] = row
                    break
                skip_count -= 1


def predict_from_timetable(
    network_index: NetworkIndex, window: ScoringWindow, queries: RiderQueries
) -> dict[str, np.ndarray]:
    """Return each baseline's predicted timestamps, which are NaN for an arrival with no scheduled trip.

    Both baselines are given the trip that the bus really ran. The delay is that of the bus's latest known arrival. If
    that was on another trip, it is reduced by the scheduled layover, and the next trip does not start early.
    """
    schedule, fixes, arrivals = get_trip_index(network_index).arrays, queries.fixes, queries.arrivals
    known = window.arrivals[np.isfinite(window.arrivals["scheduled_at"])]
    delay_s = np.zeros(len(fixes))
    if len(known):
        latest = TimeIndex(known["vehicle"], known["fix_number"]).find_latest(fixes["vehicle"], fixes["number"])
        previous = known[latest]
        has_previous = (latest >= 0) & (fixes["received"] - previous["known_at"] < HISTORY_S)
        previous_delay_s = np.where(has_previous, previous["time"] - previous["scheduled_at"], np.nan)
        start_at = _get_trip_times(schedule, arrivals["trip"], "start_s")
        slack_s = start_at - _get_trip_times(schedule, previous["trip"], "end_s")
        overdue_s = np.where(fixes["phase"] == LAYOVER, fixes["time"] - start_at, 0)
        carried_s = np.fmax(previous_delay_s - slack_s, overdue_s).clip(min=0)
        delay_s = np.where(has_previous & (previous["trip"] == arrivals["trip"]), previous_delay_s, carried_s)
    # Like the published ETAs, none lies in the past.
    return {
        TIMETABLE_NAME: np.maximum(arrivals["scheduled_at"], fixes["received"]),
        CARRIED_DELAY_NAME: np.maximum(arrivals["scheduled_at"] + delay_s, fixes["received"]),
    }


def _get_trip_times(schedule: ScheduleArrays, dated_trips: np.ndarray, field: str) -> np.ndarray:
    """Return the timestamp of the TripRow `field` of each of `dated_trips`, or NaN where there is no trip."""
    times, trips = np.full(len(dated_trips), np.nan), dated_trips[dated_trips >= 0]
    origins = schedule.get_origins(trips)
    times[dated_trips >= 0] = origins + schedule.trips[field][trips & TRIP_INDEX_MASK]
    return times
