"""Replay of a recording whose stream time stepped back, in the order it was recorded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf

from ..transit.pings import Batch
from .feeds.recording import NetworkRevision, RecordingFile, apply_revisions


@dataclass
class RecordingEpoch:
    """The files of a recording between two backward steps of stream time."""

    sources: set[str] = field(default_factory=set)
    revisions: list[NetworkRevision] = field(default_factory=list)
    end_time: float = -inf

    def add_file(self, file: RecordingFile) -> None:
        self.sources.add(file.context.source_name)
        self.revisions += file.revisions
        self.end_time = max(self.end_time, file.stream_time)


def replay_epochs(
    epochs: Sequence[RecordingEpoch], read_batches: Callable[[RecordingEpoch], Iterable[Batch]]
) -> Iterator[Batch]:
    """Yield the batches of each of `epochs`, with increasing network epochs so that the stages reset between them."""
    network_epoch = -1
    for epoch in epochs:
        epoch_offset = None
        for batch in apply_revisions(read_batches(epoch), epoch.revisions):
            if network := batch.network:
                if epoch_offset is None:
                    epoch_offset = max(network_epoch + 1 - network.epoch, 0)
                network_epoch = network.epoch + epoch_offset
                batch = replace(batch, network=replace(network, epoch=network_epoch))
            yield batch
