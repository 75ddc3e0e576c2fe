"""Extraction of one route's trips from an archive, as arrays with a row per trip and a column per stop."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from math import nan

import numpy as np
import pandas as pd

from ..streams.engine import END_OF_FEED
from ..transit.errors import DataError
from ..transit.network.index import NetworkIndex
from ..transit.network.model import Network, Pattern
from ..transit.pings import Batch
from ..transit.schedule.service_day import DAY_S, EARLY_CUTOFF_S, compute_service_days
from ..transit.settings import TrackingSettings
from ..transit.timestamps import to_local_seconds
from ..transit.tracking.records import RUNNING
from ..transit.tracking.tracker import Tracker

MIN_TRIP_COUNT = 10


@dataclass(frozen=True, eq=False)
class ObservedTrips:
    """The trips of one direction. NaN is unknown, and times are seconds after the service day's midnight."""

    name: str
    offsets: np.ndarray  # [stop]
    days: np.ndarray  # [trip]
    arrivals: np.ndarray  # [trip, stop]
    link_s: np.ndarray  # [trip, link]
    loads: np.ndarray | None = None  # [trip, link]
    dwell_s: float = nan  # the mean, if pings are frequent enough to measure it
    boardings_per_hour: np.ndarray | None = None  # [link], if counted

    @property
    def usual_s(self) -> np.ndarray:
        return np.concatenate([[0], self.mean_link_s.cumsum()])

    @property
    def mean_link_s(self) -> np.ndarray:
        """[link]: the mean link time. Links without a timed trip get the mean pace of the others."""
        means, link_m = np.asarray(pd.DataFrame(self.link_s).mean()), np.diff(self.offsets)
        is_timed = np.isfinite(means)
        return np.where(is_timed, means, link_m * means[is_timed].sum() / link_m[is_timed].sum())

    def compute_headways(self) -> np.ndarray:
        """Return [trip, stop]: the seconds since the previous arrival on the same day."""
        headways = np.full_like(self.arrivals, nan)
        for day in np.unique(self.days):
            trips = np.flatnonzero(self.days == day)
            order = trips[np.argsort(self.arrivals[trips], axis=0)]
            sorted_arrivals = np.take_along_axis(self.arrivals, order, axis=0)
            np.put_along_axis(headways, order[1:], np.diff(sorted_arrivals, axis=0), axis=0)
        return headways


def extract_trips(
    batches: Iterable[Batch], network: Network, settings: TrackingSettings | None = None
) -> tuple[str, list[ObservedTrips]]:
    """Track an archive of one route, and return the route's name and the trips of its two busiest directions."""
    network_index = NetworkIndex(network)
    tracker = Tracker(settings or TrackingSettings())
    tracking_results = (tracker.process_batch(batch, network_index) for batch in chain(batches, [END_OF_FEED]))
    outputs = [(tracking.stop_events, tracking.fixes) for tracking in tracking_results]
    events, fixes = (np.concatenate(column) for column in zip(*outputs, strict=True))
    patterns = network_index.arrays.stops["pattern"][events["stop"]]
    ranked_patterns = [network.patterns[index] for index in pd.Series(patterns).value_counts().index]
    routes = sorted({pattern.route for pattern in ranked_patterns})
    if len(routes) != 1:
        problem = f"has routes {', '.join(routes[:10])}: choose one with --route" if routes else "shows no trips"
        raise DataError(f"the archive {problem}")

    visits = pd.DataFrame({name: events[name] for name in ("journey", "visit", "link_s", "dwell_s")})
    visits["node"] = network_index.arrays.stops["node"][events["stop"]]
    visits["time"] = to_local_seconds(events["arrival"], network.timezone)
    link_fixes = fixes[(fixes["phase"] == RUNNING) & ~fixes["at_stop"]]
    loads = pd.DataFrame({name: link_fixes[name] for name in ("journey", "visit", "load")})
    visits = visits.join(loads.groupby(["journey", "visit"])["load"].last(), on=["journey", "visit"])

    main_patterns = {pattern.direction: pattern for pattern in reversed(ranked_patterns)}
    directions = []
    for pattern in [pattern for pattern in ranked_patterns if pattern is main_patterns[pattern.direction]][:2]:
        stops = network_index.arrays.stops[network_index.arrays.stops["pattern"] == network.patterns.index(pattern)]
        directions.append(_build_observed_trips(pattern, stops, visits))
    directions = [trips for trips in directions if len(trips.days) >= MIN_TRIP_COUNT and len(trips.offsets) >= 3]
    if not directions:
        raise DataError(f"route {routes[0]} shows fewer than {MIN_TRIP_COUNT} trips, too few to calibrate on")
    return routes[0], directions


def _rotate_to_terminal(stops: np.ndarray, lap_m: float, visits: pd.DataFrame) -> np.ndarray:
    """Rotate a ring's `stops` to start where journeys begin, or else at the stop with the maximum link time."""
    first_nodes = visits.drop_duplicates("journey")["node"]
    has_enough_journeys = len(first_nodes) >= MIN_TRIP_COUNT
    node = first_nodes.mode()[0] if has_enough_journeys else visits.groupby("node")["link_s"].mean().idxmax()
    rotated = np.roll(stops, -stops["node"].tolist().index(node))
    rotated["offset"] = (rotated["offset"] - rotated["offset"][0]) % lap_m
    return rotated


def _build_observed_trips(pattern: Pattern, stops: np.ndarray, visits: pd.DataFrame) -> ObservedTrips:
    """Tabulate the visits to the stops of `pattern`, including those by trips of other patterns."""
    visits = visits.loc[visits["node"].isin(stops["node"].tolist())].sort_values(["journey", "visit"])
    if pattern.lap_m:
        stops = _rotate_to_terminal(stops, pattern.lap_m, visits)
    stop_indices = pd.Index(stops["node"]).get_indexer(pd.Index(visits["node"]))
    is_trip_start = (np.diff(stop_indices, prepend=len(stops)) <= 0) | ~visits["journey"].duplicated()
    trips = visits.set_index([is_trip_start.cumsum(), "node"]).unstack()
    times, link_s, loads = (
        np.asarray(pd.DataFrame(trips[column]).reindex(columns=stops["node"]), float)
        for column in ("time", "link_s", "load")
    )
    days = compute_service_days(np.asarray(pd.DataFrame(times).min(axis=1)), EARLY_CUTOFF_S)
    dwell_s = visits["dwell_s"].to_numpy()
    return ObservedTrips(
        pattern.direction,
        stops["offset"] - stops["offset"][0],
        days,
        times - DAY_S * days[:, None],
        np.where(np.isnan(times[:, :-1]), nan, link_s[:, 1:]),
        loads[:, 1:] if np.isfinite(loads).any() else None,
        float(np.nanmean(dwell_s)) if np.isfinite(dwell_s).mean() > 0.5 else nan,
    )
