"""Reads recordings of a live feed: Arrow streams of pings, with the stream time and the network as metadata.

They hold only parsed fields, so never an API key or a driver id. A file that ends in the middle of a batch, as after a
crash, is read up to that batch.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ...storage.envelope import decode_table
from ...transit.conditions import CONDITION_SCHEMA
from ...transit.errors import StorageError
from ...transit.network.merge import merge_network
from ...transit.network.model import Network
from ...transit.network.serialization import deserialize_network
from ...transit.pings import PING_SCHEMA, REJECTED_SCHEMA, Batch, build_table, split_batch
from ...transit.schema import StateMismatchError
from ..formats.conversion import ParsedPings, PingConverter
from ..formats.errors import CorruptFileError
from ..formats.fields import FEED_PROFILE
from ..options import ReadOptions
from ..sources import Source
from ..tables.rows import ParseContext
from .rows import TypedRows

RECORDING_VERSION = "1"
VERSION_KEY = b"unbunch.recording"
RECORDED_COLUMNS = [name for name in PING_SCHEMA.names if name not in ("source", "row")]
METADATA_TABLES = {"rejected": REJECTED_SCHEMA, "conditions": CONDITION_SCHEMA}  # stored in each batch's metadata
CHUNK_ROWS = 1 << 16


@dataclass(frozen=True)
class NetworkRevision:
    """A serialized network, and the stream time after which it applies."""

    after_time: float  # the stream time of the preceding batch
    network: bytes


def is_recording(source: Source) -> bool:
    head = source.read_head(1024)
    return head.startswith(b"\xff\xff\xff\xff") and VERSION_KEY in head


class RecordingFile:
    """One file of a recording."""

    format = "unbunch recording"
    encoding = None

    def __init__(self, source: Source, options: ReadOptions) -> None:
        try:
            source.stream.seek(0)
            self._reader = pa.ipc.open_stream(source.stream)
        except (pa.ArrowException, OSError):
            raise CorruptFileError(f"{source.name} is a recording that ends before its first reply") from None
        metadata = {key: value.decode() for key, value in self._reader.schema.metadata.items()}
        if metadata[VERSION_KEY] != RECORDING_VERSION:
            raise StorageError(
                f"{source.name} has recording format {metadata[VERSION_KEY]}; this unbunch reads {RECORDING_VERSION}"
            )
        self.network_source_id = metadata[b"made_from"]
        self.epoch = int(metadata.get(b"epoch", 0))  # rises when stream time steps back
        # Positions and speeds were converted when they were recorded.
        options = replace(options, crs=None, speed_unit=None)
        headers = {name: name for name in RECORDED_COLUMNS}
        self.context = ParseContext(source.name, options, headers, format_timezone=metadata[b"timezone"])
        self.converter = PingConverter(FEED_PROFILE)
        self.problems: list[str] = []
        self.revisions: list[NetworkRevision] = []
        self.stream_time = -np.inf

    def iter_batches(self) -> Iterator[Batch]:
        """Yield the batches as recorded, but without their networks, which are collected in `revisions`."""
        try:
            for pings, metadata in self._reader.iter_batches_with_custom_metadata():
                pings.validate(full=True)
                self.stream_time = float(metadata[b"clock"])
                if b"network" in metadata:
                    self.revisions.append(NetworkRevision(float(metadata[b"after"]), metadata[b"network"]))
                metadata_tables = {
                    name: decode_table(np.frombuffer(metadata[name.encode()], np.uint8), schema)
                    for name, schema in METADATA_TABLES.items()
                    if name.encode() in metadata
                }
                yield Batch(_conform_pings(pings), self.stream_time, **metadata_tables)  # type: ignore[arg-type]
        except (pa.ArrowException, OSError):
            self.problems.append(f"{self.context.source_name} ends in the middle of a reply, and was read up to there")

    def __iter__(self) -> Iterator[ParsedPings]:
        pending_batches: list[Batch] = []
        first_row, row_count = 1, 0
        for batch in self.iter_batches():
            pending_batches.append(batch)
            if (row_count := row_count + len(batch.pings)) >= CHUNK_ROWS:
                yield self._convert_batches(pending_batches, first_row)
                pending_batches, first_row, row_count = [], first_row + row_count, 0
        if pending_batches:
            yield self._convert_batches(pending_batches, first_row)

    def _convert_batches(self, batches: list[Batch], first_row: int) -> ParsedPings:
        pings = pa.concat_tables([batch.pings for batch in batches])
        cells = {name: pings[name].combine_chunks() for name in RECORDED_COLUMNS}
        parsed = self.converter(TypedRows(cells, np.arange(first_row, first_row + len(pings)), self.context))
        return replace(parsed, rejected=pa.concat_tables([*(batch.rejected for batch in batches), parsed.rejected]))


def _conform_pings(pings: pa.RecordBatch) -> pa.Table:
    """Return `pings` in PING_SCHEMA. Columns that were added since it was recorded are null."""
    if unknown_columns := set(pings.schema.names).difference(PING_SCHEMA.names):
        raise StateMismatchError(min(unknown_columns), "is an unknown column of a recording")
    return build_table(PING_SCHEMA, dict(zip(pings.schema.names, pings.columns, strict=True)))


def apply_revisions(batches: Iterable[Batch], revisions: Iterable[NetworkRevision]) -> Iterator[Batch]:
    """Yield `batches`, split where the live run changed its network, with each of `revisions` attached there."""
    pending_revisions = sorted(revisions, key=lambda revision: revision.after_time)[::-1]
    network_bytes, network, stream_time = b"", None, None
    for batch in batches:
        while pending_revisions and pending_revisions[-1].after_time < batch.stream_time:
            revision = pending_revisions.pop()
            if revision.network == network_bytes:
                continue
            earlier, later = split_batch(batch, revision.after_time)
            if len(earlier.pings) or (stream_time is not None and revision.after_time > stream_time):
                yield earlier
                batch, stream_time = later, earlier.stream_time
            network_bytes = revision.network
            previous_network = None if stream_time is None else network
            network = _choose_next_network(previous_network, deserialize_network(network_bytes))
            batch = replace(batch, network=network)
        yield batch
        stream_time = batch.stream_time


def _choose_next_network(old: Network | None, new: Network) -> Network:
    """Return `new`, merged into `old` if it comes from another live run, since stages hold indexes into `old`."""

    def list_pattern_keys(network: Network) -> list[object]:
        return [(pattern.route, pattern.id, pattern.stops, pattern.offsets.tobytes()) for pattern in network.patterns]

    if old is None or new.epoch > old.epoch or list_pattern_keys(new)[: len(old.patterns)] == list_pattern_keys(old):
        return new
    return merge_network(old, new)
