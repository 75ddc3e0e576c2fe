"""The sink that maintains the snapshot of one partition. The embedded runner has a single partition."""

from collections.abc import Callable, Iterable
from math import inf, isfinite

from ...transit.network.index import NetworkIndex, cache_per_index
from ...transit.prediction.error_sampler import EtaErrorSampler
from ...transit.rejection_rate import RejectionWindow
from ...transit.settings import HeadwaySettings
from ...transit.state import CompositeState
from ..engine import BatchResult, Sink
from .buses import LatestBuses
from .pending_counts import Increment, Labels, PendingCounts
from .recent_headways import RecentHeadways
from .snapshot import PartitionSnapshot
from .trails import Trails


@cache_per_index
def _get_direction_labels(network_index: NetworkIndex) -> list[Labels]:
    routes = list(network_index.routes)
    return [(*routes[route], direction) for route, direction in network_index.directions]


class PartitionView(Sink):
    """Mutable state that only the pipeline's thread uses. It replaces `snapshot` after each batch."""

    def __init__(
        self,
        partition_id: int,
        settings: HeadwaySettings,
        wall_clock: Callable[[], float],
        publish: Callable[[Iterable[Increment]], None],
    ) -> None:
        """`publish` is called after each change, with any increments to the metric totals."""
        self._partition_id, self._wall_clock, self._publish = partition_id, wall_clock, publish
        self._buses = LatestBuses()
        self._recent_headways = RecentHeadways(settings)
        self._trails = Trails()
        self._rejections = RejectionWindow()
        self._error_sampler = EtaErrorSampler()
        self._pending_counts = PendingCounts()
        self._stream_time, self._written_at = -inf, wall_clock()
        self._first_received_at, self._has_advanced = inf, False
        self.state = CompositeState(
            buses=self._buses, recent=self._recent_headways.state, check=self._error_sampler.state
        )
        self.snapshot: PartitionSnapshot | None = None

    def write_result(self, result: BatchResult) -> None:
        tracking, network_index = result.tracking, result.tracking.network_index
        if isfinite(tracking.stream_time):
            self._stream_time, self._written_at = tracking.stream_time, self._wall_clock()
        if len(tracking.fixes) and not self._has_advanced:
            self._first_received_at = min(self._first_received_at, tracking.fixes["received"][0])
            self._has_advanced = bool(tracking.fixes["received"][-1] > self._first_received_at)
        self._buses.add_result(result)
        self._recent_headways.add_headways(network_index, result.control.headways)
        self._trails.add_result(result, self._stream_time)
        self._rejections.add_result(tracking)
        self._pending_counts.count_result(result, self._error_sampler.score_etas(tracking, result.etas))
        self.snapshot = PartitionSnapshot(
            partition_id=self._partition_id,
            network_index=network_index,
            direction_labels=_get_direction_labels(network_index),
            lazy_buses=self._buses.lazy_table,
            headway_bins=self._recent_headways.copy_bins(),
            trail_pages=self._trails.get_pages(),
            ping_counts=self._rejections.get_ping_counts(),
            has_ended=tracking.stream_time == inf,
            has_advanced=self._has_advanced,
            stream_time=self._stream_time,
            written_at=self._written_at,
            read_at=self._written_at,
        )
        self._publish(())

    def commit_counts(self) -> None:
        """Add the pending counts to the metrics. Call it once no restart can count their batches again."""
        pending_counts, self._pending_counts = self._pending_counts, PendingCounts()
        self._publish(pending_counts.iter_increments(self.snapshot.direction_labels if self.snapshot else ()))
