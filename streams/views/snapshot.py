"""The immutable snapshots that the API, GTFS-Realtime and the metrics read. Any thread may use one, with no lock."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from ...transit.control.records import MODE_NAMES
from ...transit.control.regularity import Regularity, compute_regularity
from ...transit.network.index import NetworkIndex
from ...transit.records import Rows
from ...transit.settings import EngineSettings
from ...transit.tracking.records import STARTING
from .buses import BusTable, LazyBusTable
from .newest_predictions import PredictionOrigins, build_origins, concatenate_origins, find_superseded
from .pending_counts import Labels
from .recent_headways import HeadwayBin, sum_recent_bins
from .trails import TrailPage

MIN_ETA_COVERAGE = 0.9  # ratio of the buses in service
ROUTE_EXPIRY_S = 86_400.0  # a route with no bus for this long leaves the overview and the metrics

# The cumulative values of counters and histograms, by metric name and then by labels.
MetricTotals = Mapping[str, Mapping[Labels, np.ndarray]]


class ServiceStatistics(NamedTuple):
    """Arrays indexed by direction. Unknown values are NaN."""

    bus_counts: np.ndarray  # [direction, mode]
    nominal_s: np.ndarray
    max_gap_s: np.ndarray
    term_sums: np.ndarray  # [direction, term], of the recent headways
    min_headway_s: np.ndarray

    @property
    def regularity(self) -> Regularity:
        return compute_regularity(self.term_sums.T)


@dataclass(frozen=True)
class PartitionSnapshot:
    """The routes of one partition after one batch."""

    partition_id: int
    network_index: NetworkIndex
    direction_labels: Sequence[Labels]  # the operator, route and name of each direction
    lazy_buses: LazyBusTable
    headway_bins: Rows[HeadwayBin]
    trail_pages: Sequence[TrailPage]
    ping_counts: Counter[str]  # in the window of the rule for mass rejection
    has_ended: bool
    has_advanced: bool  # fixes have arrived at two different times, so the feed was not frozen
    stream_time: float
    written_at: float  # on the wall clock
    read_at: float  # on the wall clock

    @property
    def buses(self) -> BusTable:
        return self.lazy_buses.get_table()

    @property
    def now(self) -> float:
        """Stream time plus the wall time since the last batch, so that a stalled pipeline's data expires."""
        return self.stream_time + self.read_at - self.written_at

    @property
    def newest_fix_at(self) -> float:
        return float(self.buses.fixes["time"].max(initial=0)) or -inf

    @property
    def last_received_at(self) -> float:
        """When the latest accepted ping was received."""
        return float(self.buses.fixes["received"].max(initial=0)) or -inf

    @property
    def is_complete(self) -> bool:
        """False after a restore, until nearly all buses have reported again, since checkpoints store no ETAs."""
        eta_counts = self.buses.etas.counts[self.get_in_service_slots()]
        return int(np.count_nonzero(eta_counts)) >= MIN_ETA_COVERAGE * len(eta_counts)

    def get_valid_slots(self, max_time: float = inf) -> np.ndarray:
        """Return the slots of the buses whose advice and ETAs are valid at `min(now, max_time)`, in any phase."""
        return self.buses.get_reporting_slots(inf if self.has_ended else min(self.now, max_time))

    def get_in_service_slots(self, max_time: float = inf) -> np.ndarray:
        """Return the valid slots of the buses that are on a journey."""
        slots = self.get_valid_slots(max_time)
        return slots[self.buses.fixes["phase"][slots] >= STARTING]

    def get_prediction_origins(self, max_time: float = inf) -> tuple[np.ndarray, PredictionOrigins]:
        """Return the valid slots that have ETAs, and the origins of those."""
        buses, slots = self.buses, self.get_valid_slots(max_time)
        slots = slots[buses.etas.counts[slots] > 0]
        return slots, build_origins(self.network_index, buses.fixes.take(slots), buses.vehicle_ids)

    def get_directions(self, slots: np.ndarray) -> np.ndarray:
        return self.network_index.arrays.patterns["direction"][self.buses.fixes["pattern"][slots]]

    def compute_service_statistics(self, now: float) -> ServiceStatistics:
        buses, direction_count = self.buses, len(self.direction_labels)
        slots = buses.get_running_slots(now)
        directions, nominal_s = self.get_directions(slots), buses.situations["nominal_s"][slots]
        bus_counts = np.zeros((direction_count, len(MODE_NAMES)), np.int64)
        np.add.at(bus_counts, (directions, buses.modes[slots]), 1)
        max_gap_s = np.full(direction_count, np.nan)
        np.fmax.at(max_gap_s, directions, buses.spacings["gap_ahead_s"][slots])
        has_nominal = nominal_s > 0
        with np.errstate(invalid="ignore"):
            nominal_sums_s = np.bincount(directions[has_nominal], nominal_s[has_nominal], direction_count)
            mean_nominal_s = nominal_sums_s / np.bincount(directions[has_nominal], minlength=direction_count)
        return ServiceStatistics(bus_counts, mean_nominal_s, max_gap_s, *sum_recent_bins(self.headway_bins, now))


@dataclass(frozen=True)
class ServiceSnapshot:
    """Everything that one replica serves, at one instant."""

    settings: EngineSettings
    partitions: Sequence[PartitionSnapshot]  # those that have received a batch
    totals: MetricTotals
    consumer_lag: Mapping[tuple[str, int], int]
    label: str
    has_live_peer: bool = False  # another replica is receiving pings
    peer_origins: Sequence[PredictionOrigins] = ()  # of the other replicas' predictions

    @property
    def stream_time(self) -> float:
        return max((partition.stream_time for partition in self.partitions), default=-inf)

    @property
    def feed_age_s(self) -> float:
        """The age of the newest fix, or infinity before the first."""
        return max(0.0, min((partition.now - partition.newest_fix_at for partition in self.partitions), default=inf))

    def get_complete_partition_ids(self) -> set[int]:
        """Return the ids of the partitions for which this replica has all the buses and ETAs."""
        return {partition.partition_id for partition in self.partitions if partition.is_complete}

    def get_predicted_slots(self, max_time: float = inf) -> dict[int, np.ndarray]:
        """Return, by partition id, the valid slots that hold a bus's newest prediction."""
        local = {partition.partition_id: partition.get_prediction_origins(max_time) for partition in self.partitions}
        all_origins = concatenate_origins([*(origins for _, origins in local.values()), *self.peer_origins])
        masks = np.split(
            ~find_superseded(all_origins), np.cumsum([len(slots) for slots, _ in local.values()], dtype=int)
        )
        return {key: slots[mask] for (key, (slots, _)), mask in zip(local.items(), masks, strict=False)}

    def get_max_expiry_time(self) -> float:
        """Return the latest time at which a silent bus can expire from the page.

        A bus is silent only if other pings have arrived since. When the whole feed stops, its last buses stay.
        """
        if self.has_live_peer:
            return inf
        return max((partition.last_received_at for partition in self.partitions), default=-inf)

    def get_active_routes(self) -> dict[Labels, float]:
        """Return the time of the last fix in service by operator and route, for the routes that have not expired."""
        return {
            route: time
            for partition in self.partitions
            for route, time in zip(partition.network_index.routes, partition.buses.last_bus_at.tolist(), strict=False)
            if time > partition.now - ROUTE_EXPIRY_S
        }

    def get_active_totals(self) -> MetricTotals:
        """Return `totals` without the series of routes that have expired or moved to another replica."""
        totals, routes = dict(self.totals), self.get_active_routes()
        for metric in ("headways", "advice"):
            totals[metric] = {labels: total for labels, total in totals.get(metric, {}).items() if labels[:2] in routes}
        return totals

    def count_recent_pings(self) -> Counter[str]:
        """Return the counts that the rule for mass rejection is applied to."""
        return sum((partition.ping_counts for partition in self.partitions if not partition.has_ended), Counter())
