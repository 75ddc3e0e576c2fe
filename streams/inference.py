"""Infers a live feed's routes as its batches arrive, with state that survives a restart."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from math import inf

import numpy as np
import orjson
import pyarrow as pa

from ..transit.errors import InputError, StorageError
from ..transit.inference.compaction import NetworkCompactor
from ..transit.inference.incremental import ErrorHandler, IncrementalInference
from ..transit.network.model import Network
from ..transit.pings import Batch, split_batch
from ..transit.settings import TrackingSettings
from ..transit.timestamps import to_seconds

MIN_TICK_INTERVAL_S = 120.0
MAX_TICK_INTERVAL_S = 1800.0
SNAPSHOT_VERSION = 1


def raise_error(error: InputError) -> None:
    raise error


class NetworkInference:
    """Revises `network` at ticks of stream time. The first ping after a tick schedules the next one.

    The state always reflects exactly the batches yielded so far, so a snapshot is valid after any of them. It excludes
    `network`, which the runner stores and assigns after a restart.
    """

    def __init__(
        self,
        network: Network,
        stops: pa.Table | None = None,
        settings: TrackingSettings | None = None,
        on_error: ErrorHandler = raise_error,
    ) -> None:
        """`on_error` receives the reason whenever pings are discarded as unusable for inference."""
        self._stops, self._settings, self._on_error = stops, settings or TrackingSettings(), on_error
        self.reset_state(network)

    def reset_state(self, network: Network) -> None:
        """Continue from `network` and discard the accumulated state, as when stream time steps back."""
        self.network = network
        self._incremental, self._compactor = IncrementalInference(self._stops, self._settings), NetworkCompactor()
        self._started_at = self._next_tick_at = inf
        self._has_restored_pings = False

    def process_batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            yield from self.process_batch(batch)

    def process_batch(self, batch: Batch) -> Iterator[Batch]:
        """Yield `batch`, split at each tick. A part that follows a revision carries it as its `network`."""
        while True:
            if self._next_tick_at == inf and len(batch.pings):
                first_received_at = float(to_seconds(batch.pings["received"][:1])[0])
                if compacted_network := self._compactor.compact_network(self.network, first_received_at):
                    head, batch = split_batch(batch, first_received_at - 0.001)
                    yield head
                    self._compactor.record_compaction(first_received_at)
                    self.network = compacted_network
                    self._incremental = IncrementalInference(self._stops, self._settings)
                    batch = replace(batch, network=compacted_network)
                self._schedule_tick(first_received_at)
            if not self._next_tick_at < batch.stream_time < inf:
                break
            head, batch = split_batch(batch, self._next_tick_at)
            self._add_pings(head.pings)
            yield head
            batch = replace(batch, network=self._revise_network())
        self._add_pings(batch.pings)
        yield batch

    def replay_batch(self, batch: Batch) -> None:
        """Advance over a batch that was output before a restart. `batch.network` overrides any revision."""
        network = batch.network or self.network
        on_error, self._on_error = self._on_error, lambda error: None
        try:
            for _ in self.process_batch(batch):
                pass
        finally:
            self._on_error = on_error
        self.network, self._has_restored_pings = network, True

    def create_snapshot(self) -> dict[str, np.ndarray]:
        metadata = {
            "version": SNAPSHOT_VERSION,
            # JSON has no infinity, and orjson writes it as null.
            "started_at": self._started_at,
            "next_tick_at": self._next_tick_at,
            "routes": self._incremental.dump_histories(),
            "renewal": self._compactor.dump_state(),
        }
        return {
            "metadata": np.frombuffer(orjson.dumps(metadata), np.uint8),
            "pings": np.frombuffer(self._incremental.dump_pings(), np.uint8),
        }

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        """Restore `snapshot`. An empty one, as in a checkpoint that predates this state, changes nothing."""
        if not snapshot:
            return
        metadata = orjson.loads(snapshot["metadata"].tobytes())
        if (version := metadata["version"]) != SNAPSHOT_VERSION:
            raise StorageError(
                f"the checkpoint's route inference state has version {version}, and this unbunch reads"
                f" version {SNAPSHOT_VERSION}: upgrade to resume it"
            )
        self._started_at, self._next_tick_at = (
            inf if metadata[name] is None else metadata[name] for name in ("started_at", "next_tick_at")
        )
        self._incremental.load_state(metadata["routes"], snapshot["pings"].tobytes())
        self._compactor.load_state(metadata["renewal"])
        self._has_restored_pings = True

    def _schedule_tick(self, now: float) -> None:
        self._started_at = min(self._started_at, now)
        interval_s = (now - self._started_at) / 4
        self._next_tick_at = now + min(max(interval_s, MIN_TICK_INTERVAL_S), MAX_TICK_INTERVAL_S)

    def _add_pings(self, pings: pa.Table) -> None:
        self._incremental.add_pings(pings)
        self._compactor.observe_pings(pings)

    def _revise_network(self) -> Network | None:
        errors: list[InputError] = []
        revision = self._incremental.revise_network(self.network, self._next_tick_at, errors.append)
        self.network, self._next_tick_at = revision or self.network, inf
        # Restored pings may predate the option that corrected them. If the feed is still wrong, the next
        # tick reports it.
        has_restored_pings, self._has_restored_pings = self._has_restored_pings, False
        for error in () if has_restored_pings else errors:
            self._on_error(error)
        return revision
