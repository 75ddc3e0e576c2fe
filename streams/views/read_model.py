"""The sink behind the live page, the API, GTFS-Realtime and the metrics."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from math import isfinite
from time import monotonic

import numpy as np
from prometheus_client import CollectorRegistry

from ...transit.settings import EngineSettings
from ..engine import BatchResult, Sink
from .metrics import MetricsCollector
from .partition import PartitionView
from .pending_counts import Increment, Labels
from .snapshot import MetricTotals, PartitionSnapshot, ServiceSnapshot

EVICTION_INTERVAL_S = 60.0  # wall time


class ReadModel(Sink):
    """Publishes an immutable snapshot after each batch, so that readers and the pipeline never wait for each other.

    One thread writes results: directly or, on Kafka, to the sink that `assign_partition` returns for each partition.
    Any thread may call `get_snapshot`.
    """

    def __init__(self, settings: EngineSettings, wall_clock: Callable[[], float] = monotonic) -> None:
        self.consumer_lag: dict[tuple[str, int], int] = {}  # unprocessed messages, by topic and partition
        self.is_ready = False
        self.label = ""  # displayed on the page, for example to mark a simulated feed
        self.url = ""  # where other replicas can reach this one
        self.peer_urls: list[str] = []  # of the replicas that serve the other routes
        self.partition_count = 1  # of all replicas together
        self.registry = CollectorRegistry()
        self.registry.register(MetricsCollector(self.get_snapshot))
        self._settings, self._wall_clock = settings, wall_clock
        self._views: dict[int, PartitionView] = {}
        self._next_eviction_at = wall_clock() + EVICTION_INTERVAL_S
        # One attribute, so that a single assignment replaces both.
        self._published: tuple[list[PartitionSnapshot], MetricTotals] = [], {}

    def get_snapshot(self) -> ServiceSnapshot:
        """Return the state after the latest batch, with the current wall time."""
        (partitions, totals), read_at = self._published, self._wall_clock()
        partitions = [replace(partition, read_at=read_at) for partition in partitions]
        return ServiceSnapshot(self._settings, partitions, totals, dict(self.consumer_lag), self.label)

    def write_result(self, result: BatchResult) -> None:
        view, epoch = self._views.get(0), result.tracking.network_index.network.epoch
        if not (view and view.snapshot and view.snapshot.network_index.network.epoch == epoch):
            view = self.assign_partition(0)
        view.write_result(result)
        view.commit_counts()
        self.is_ready = True

    def assign_partition(self, partition_id: int) -> PartitionView:
        """Return a new sink for `partition_id`. The uncommitted counts of an earlier one are discarded."""
        view = PartitionView(partition_id, self._settings.headways, self._wall_clock, self._publish_snapshots)
        self._views[partition_id] = view
        self._publish_snapshots(())
        return view

    def revoke_partition(self, partition_id: int) -> None:
        self._views.pop(partition_id, None)
        self._publish_snapshots(())

    def evict_inactive_routes(self) -> None:
        """Delete the metric totals of routes that have expired or moved to another replica."""
        self._published = self._published[0], self.get_snapshot().get_active_totals()
        self._next_eviction_at = self._wall_clock() + EVICTION_INTERVAL_S

    def _publish_snapshots(self, increments: Iterable[Increment]) -> None:
        totals = self._published[1]
        changed: dict[str, dict[Labels, np.ndarray]] = {}
        for metric, labels, amounts in increments:
            if metric not in changed:
                changed[metric] = dict(totals.get(metric, {}))
            changed[metric][labels] = changed[metric].get(labels, 0.0) + amounts
        snapshots = (view.snapshot for view in self._views.values() if view.snapshot)
        self._published = [snapshot for snapshot in snapshots if isfinite(snapshot.stream_time)], {**totals, **changed}
        if changed and self._wall_clock() >= self._next_eviction_at:
            self.evict_inactive_routes()
