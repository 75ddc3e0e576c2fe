"""Gives each scheduled or observed trip one final status."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import orjson

from ..network.index import NetworkIndex
from ..schedule.trips import NO_TRIP, TRIP_INDEX_BITS, TRIP_INDEX_MASK, get_trip_index
from ..schema import dump_rows, load_rows
from ..settings import EngineSettings
from ..state import CompositeState, State
from ..tracking.tracker import TrackingResult
from .deadlines import DueTripFinder, compute_deadlines, compute_trip_times, get_first_copies
from .journeys import ClosedJourneys, JourneyLabels, JourneySummarizer, JourneySummary
from .outages import OutageLog

COMPLETE, PARTIAL, ADDED, MISSED, UNKNOWN = range(5)
STATUS_NAMES = ("complete", "partial", "added", "missed", "unknown")
# Stops of a pattern that are too few to matter: buses lay over short of a terminal, and manoeuvre past its stops.
NEGLIGIBLE_STOP_RATIO, NEGLIGIBLE_STOP_COUNT = 0.1, 2
LATE_START_S = 900.0  # a trip is looked for from its scheduled start to this long after its scheduled end
OUTAGE_MARGIN_S = 300.0  # an outage this near an incomplete journey may have hidden the rest of it


class FinalTrips(NamedTuple):
    """Trips with their final statuses. Indexes refer to `network_index`."""

    network_index: NetworkIndex
    trips: ClosedJourneys  # `journey` and the stops are -1 for a trip that was not observed
    patterns: np.ndarray
    statuses: np.ndarray


class TripResult(NamedTuple):
    """The trips that became final in one batch, and the labels of its fixes and stop events."""

    final_trips: tuple[FinalTrips, ...]  # by network epoch; the last is of the batch's network
    labels: JourneyLabels


class TripLog:
    """Emits a scheduled trip at its deadline or when its journey ends, if later, and any other journey when it ends."""

    def __init__(self, settings: EngineSettings) -> None:
        self._summarizer = JourneySummarizer(settings.tracking.run_timeout_s)
        self._outages, self._finder = OutageLog(settings.headways.outage_s), DueTripFinder()
        self._pending = ClosedJourneys.create_empty()  # of scheduled trips that are not final
        self._stream_time = -np.inf
        # By `TripRow.first_version`, the latest service day with a row. And the previous epoch's last stream time.
        self._history = State(emitted_days=np.full(1, -1), epoch_start=np.full(1, -np.inf))
        self._previous_epoch_trips: tuple[FinalTrips, ...] = ()  # until the next `process_batch`
        self.state = CompositeState(
            journeys=self._summarizer,
            outages=self._outages,
            patterns=self._finder.state,
            pending=self,
            history=self._history,
        ).declare_changes(added=["history"])
        self._initial_snapshot = self.state.create_snapshot()

    def end_epoch(self, tracking: TrackingResult) -> None:
        """Close the trips that were scheduled to start by now, and reset the state. `process_batch` returns them.

        `tracking` has the old epoch's network and vehicle ids, no fixes and an infinite stream time. Only the stream
        time is carried over, since a new epoch changes the indexes and may move a route to another partition.
        """
        ended_at = self._stream_time
        ((network_index, trips, patterns, statuses),) = self.process_batch(tracking).final_trips
        trips.rows["known_at"] = np.minimum(trips.rows["known_at"], ended_at)
        starts = compute_trip_times(get_trip_index(network_index).arrays, trips.rows["trip"], "start_s")
        indexes = np.flatnonzero((trips.rows["trip"] < 0) | (starts <= ended_at))
        self._previous_epoch_trips = (
            FinalTrips(network_index, trips.select_rows(indexes), patterns[indexes], statuses[indexes]),
        )
        self.state.restore_snapshot(self._initial_snapshot)
        self._history.get_rows("epoch_start", 1)[0] = ended_at

    def process_batch(self, tracking: TrackingResult) -> TripResult:
        """Return the trips that are final by `tracking.stream_time`. Trips must have been assigned."""
        network_index = tracking.network_index
        trips, labels = self._summarizer.summarize_journeys(tracking)
        first_seen_at = self._outages.add_fixes(tracking.fixes, len(network_index.routes), self._stream_time)
        if get_trip_index(network_index):
            trips = self._hold_scheduled_journeys(network_index, trips)
            if len((scheduled := self._close_scheduled_trips(tracking, first_seen_at)).rows):
                trips = trips.append_rows(scheduled)
        self._stream_time = max(self._stream_time, tracking.stream_time)
        if len(trips.rows):
            patterns, statuses = self._classify_trips(network_index, trips.rows)
        else:
            patterns, statuses = np.zeros(0, np.int32), np.zeros(0, np.int8)
        previous_epoch_trips, self._previous_epoch_trips = self._previous_epoch_trips, ()
        return TripResult((*previous_epoch_trips, FinalTrips(network_index, trips, patterns, statuses)), labels)

    def _hold_scheduled_journeys(self, network_index: NetworkIndex, journeys: ClosedJourneys) -> ClosedJourneys:
        """Move the `journeys` that have a scheduled trip to the pending ones. Return the others that are trips."""
        if not len(rows := journeys.rows):
            return journeys
        rows["trip"] = _get_claimed_trips(network_index, rows)
        self._pending = self._pending.append_rows(journeys.select_rows(rows["trip"] >= 0))
        patterns = network_index.arrays.stops["pattern"][rows["last_stop"]]
        negligible_counts = _count_negligible_stops(network_index, patterns) * _has_schedule(network_index, patterns)
        return journeys.select_rows((rows["trip"] < 0) & (rows["served_count"] > negligible_counts))

    def _close_scheduled_trips(self, tracking: TrackingResult, first_seen_at: np.ndarray) -> ClosedJourneys:
        """Return a row for each trip that is past its deadline and has no open journey."""
        network_index, pending_trips = tracking.network_index, self._pending.rows["trip"]
        schedule = get_trip_index(network_index).arrays
        epoch_start = self._history.get_rows("epoch_start", 1)[0]
        due_trips = self._finder.find_due_trips(
            network_index, first_seen_at, self._stream_time, tracking.stream_time, epoch_start
        )
        overdue_trips = pending_trips[compute_deadlines(schedule, pending_trips) < tracking.stream_time]
        if not (len(due_trips) or len(overdue_trips)):
            return ClosedJourneys.create_empty()
        open_journeys = self._summarizer.get_open_journeys()
        open_journeys["trip"] = _get_claimed_trips(network_index, open_journeys)
        claims = np.concatenate([self._pending.rows, open_journeys], dtype=JourneySummary.dtype)
        dated_trips = np.setdiff1d(np.union1d(due_trips, overdue_trips), open_journeys["trip"])
        is_final = np.isin(pending_trips, dated_trips)
        journeys, self._pending = self._pending.select_rows(is_final), self._pending.select_rows(~is_final)
        trips = _merge_journeys(network_index, dated_trips, journeys)
        routes = network_index.arrays.patterns["route"][schedule.trips["pattern"][dated_trips & TRIP_INDEX_MASK]]
        known_at = np.maximum(compute_deadlines(schedule, dated_trips), first_seen_at[routes])
        np.maximum.at(known_at, np.searchsorted(dated_trips, journeys.rows["trip"]), journeys.rows["known_at"])
        trips.rows["known_at"] = known_at
        # The previous epoch emitted the trips that started in it. If stream time has decreased, they run again.
        is_emitted = compute_trip_times(schedule, dated_trips, "start_s") <= epoch_start
        trips = trips.select_rows(np.flatnonzero(~is_emitted | (first_seen_at[routes] < epoch_start)))
        return self._drop_unobserved_versions(network_index, trips, claims)

    def _drop_unobserved_versions(
        self, network_index: NetworkIndex, trips: ClosedJourneys, claims: np.ndarray
    ) -> ClosedJourneys:
        """Return `trips` without the unobserved ones of which another version has a row or a journey in `claims`."""
        trip_index, rows = get_trip_index(network_index), trips.rows
        keys, claim_keys = trip_index.get_trip_keys(rows["trip"]), trip_index.get_trip_keys(claims["trip"])
        is_dropped = np.zeros(len(rows), bool)
        for index in np.flatnonzero(np.isin(keys, claim_keys) & ~np.isin(rows["trip"], claims["trip"])):
            is_dropped[index] = claims["assigned_at"][claim_keys == keys[index]].min() <= rows["known_at"][index]
        order = np.argsort(rows["known_at"], kind="stable")
        order = order[~is_dropped[order]]
        is_first = np.zeros(len(rows), bool)
        is_first[order[np.unique(keys[order], return_index=True)[1]]] = True
        emitted_days = self._history.get_rows("emitted_days", len(trip_index.trip_ids))
        days, first_versions = keys >> TRIP_INDEX_BITS, keys & TRIP_INDEX_MASK
        is_kept = (rows["served_count"] > 0) | (is_first & (days > emitted_days[first_versions]))
        np.maximum.at(emitted_days, first_versions[is_kept], days[is_kept])
        return trips.select_rows(is_kept)

    def _classify_trips(self, network_index: NetworkIndex, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pattern and the status of each of `rows`."""
        arrays, schedule = network_index.arrays, get_trip_index(network_index).arrays
        is_scheduled, served_counts = rows["trip"] >= 0, rows["served_count"]
        patterns = arrays.stops["pattern"][rows["last_stop"]]
        patterns[is_scheduled] = schedule.trips["pattern"][rows["trip"][is_scheduled] & TRIP_INDEX_MASK]
        stop_counts, is_observed = arrays.patterns["stop_count"][patterns], served_counts > 0
        is_complete = stop_counts - served_counts <= _count_negligible_stops(network_index, patterns)
        statuses = np.where(is_complete, COMPLETE, PARTIAL).astype(np.int8)
        statuses[_has_schedule(network_index, patterns) & ~is_scheduled] = ADDED

        starts, ends = (compute_trip_times(schedule, rows["trip"], field) for field in ("start_s", "end_s"))
        starts = np.where(is_observed, rows["started_at"] - OUTAGE_MARGIN_S, starts)
        indexes, routes = np.flatnonzero(statuses == PARTIAL), arrays.patterns["route"][patterns]
        statuses[~is_observed] = MISSED
        for delay_s in (0.0, LATE_START_S):
            window_ends = np.where(is_observed, rows["last_seen_at"] + OUTAGE_MARGIN_S, ends + delay_s)
            columns = routes, starts, window_ends, rows["known_at"]
            overlaps_s = self._outages.compute_overlaps_s(*(column[indexes] for column in columns))
            statuses[indexes[overlaps_s > np.where(is_observed, 0, (window_ends - starts) / 2)[indexes]]] = UNKNOWN
        return patterns, statuses

    def create_snapshot(self) -> dict[str, np.ndarray]:
        names = np.frombuffer(orjson.dumps(self._pending.names.tolist()), np.uint8)
        return {"rows": dump_rows(self._pending.rows), "names": names, "stream_time": np.array([self._stream_time])}

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        rows = JourneySummary.cast_rows(load_rows(snapshot["rows"], JourneySummary.dtype))
        self._pending = ClosedJourneys(rows, np.array(orjson.loads(snapshot["names"].tobytes()), object).reshape(-1, 2))
        self._stream_time = float(snapshot["stream_time"][0])


def _count_negligible_stops(network_index: NetworkIndex, patterns: np.ndarray) -> np.ndarray:
    stop_counts = network_index.arrays.patterns["stop_count"][patterns]
    return np.maximum(NEGLIGIBLE_STOP_RATIO * stop_counts, np.minimum(NEGLIGIBLE_STOP_COUNT, stop_counts // 3))


def _has_schedule(network_index: NetworkIndex, patterns: np.ndarray) -> np.ndarray:
    first_trips = get_trip_index(network_index).arrays.first_trips
    return first_trips[patterns + 1] > first_trips[patterns]


def _get_claimed_trips(network_index: NetworkIndex, journeys: np.ndarray) -> np.ndarray:
    """Return the dated trip of each of `journeys`, or NO_TRIP if it had none by that trip's deadline."""
    trips = journeys["trip"].copy()
    is_claimed = journeys["assigned_at"] <= compute_deadlines(get_trip_index(network_index).arrays, trips)
    trips[is_claimed], trips[~is_claimed] = get_first_copies(network_index, trips[is_claimed]), NO_TRIP
    return trips


def _merge_journeys(network_index: NetworkIndex, dated_trips: np.ndarray, journeys: ClosedJourneys) -> ClosedJourneys:
    """Return a row for each of the sorted `dated_trips`: its longest journey, extended by those on other stops."""
    trips = ClosedJourneys.create_empty(len(dated_trips))
    merged = trips.rows
    merged["trip"], merged["journey"], merged["first_stop"], merged["last_stop"] = dated_trips, -1, -1, -1
    merged["started_at"] = merged["ended_at"] = np.nan
    journeys = journeys.select_rows(journeys.rows["served_count"] > 0)
    order = np.lexsort((journeys.rows["journey"], journeys.rows["started_at"], -journeys.rows["served_count"]))
    rows, names = journeys.select_rows(order)
    indexes = np.searchsorted(dated_trips, rows["trip"])
    observed, main_rows = np.unique(indexes, return_index=True)
    merged[observed], trips.names[observed] = rows[main_rows], names[main_rows]
    for index in np.setdiff1d(np.arange(len(rows)), main_rows):
        row, trip = rows[index], merged[indexes[index]]
        stops = np.array([item[name] for item in (row, trip) for name in ("first_stop", "last_stop")])
        first, last, trip_first, trip_last = get_trip_index(network_index).find_stop_times(
            np.full(4, row["trip"]), stops
        )
        if 0 <= last < trip_first and row["ended_at"] <= trip["started_at"]:
            fields = "first_stop", "started_at"
        elif 0 <= trip_last < first and trip["ended_at"] <= row["started_at"]:
            fields = "last_stop", "ended_at", "last_seen_at"
        else:
            continue
        trip["served_count"] += row["served_count"]
        for name in fields:
            trip[name] = row[name]
    return trips
