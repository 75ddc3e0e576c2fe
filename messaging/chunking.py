"""Splits a payload that exceeds the broker's message size limit into chunks, and reassembles it."""

import struct
from collections.abc import Iterator

from crc32c import crc32c

from ..storage.envelope import MAX_PAYLOAD_BYTES, DecodeError
from .messages import Headers, Message

CHUNK_BYTES = 900_000  # under the broker's default limit of 1 MiB
MAX_INCOMPLETE_PAYLOADS = 8
CHUNK_HEADER = "unbunch-piece"
_HEADER_FORMAT = struct.Struct("<qqIII")  # run id, sequence, payload checksum, chunk count, chunk index

SequenceKey = tuple[int, int]  # run id and sequence number


def split_payload(payload: bytes, sequence_key: SequenceKey) -> Iterator[tuple[bytes, Headers]]:
    """Yield the value and headers of each chunk of `payload`."""
    starts, checksum = range(0, len(payload), CHUNK_BYTES), crc32c(payload)
    for index, start in enumerate(starts):
        header = _HEADER_FORMAT.pack(*sequence_key, checksum, len(starts), index)
        yield payload[start : start + CHUNK_BYTES], [(CHUNK_HEADER, header)]


class ChunkAssembler:
    """Reassembles one partition's chunks, which may be interleaved with those of a crashed or zombie producer."""

    def __init__(self, max_bytes: int = MAX_PAYLOAD_BYTES) -> None:
        self._max_chunk_count = max_bytes // CHUNK_BYTES + 1
        self._incomplete: dict[tuple[int, ...], dict[int, Message]] = {}

    @property
    def first_offset(self) -> int | None:
        """The offset of the earliest buffered chunk, from which a restarted consumer must read."""
        return min((chunks[0].offset for chunks in self._incomplete.values()), default=None)

    def add_message(self, message: Message) -> Message | None:
        """Buffer `message`. If it completes a payload, return that payload with the offset of its first chunk."""
        header = dict(message.headers).get(CHUNK_HEADER)
        if header is None:
            return message
        if len(header) != _HEADER_FORMAT.size:
            raise DecodeError(
                "bad_bytes",
                f"header {CHUNK_HEADER} has {len(header)} bytes; expected {_HEADER_FORMAT.size}",
            )
        run_id, sequence, checksum, chunk_count, index = _HEADER_FORMAT.unpack(header)
        if chunk_count > self._max_chunk_count:
            raise DecodeError("too_large", f"chunk count {chunk_count:,} exceeds {self._max_chunk_count:,}")
        if index >= chunk_count:
            raise DecodeError("bad_bytes", f"chunk index {index} is out of range for {chunk_count} chunks")
        payload_key = (run_id, sequence, checksum, chunk_count)
        if index and payload_key not in self._incomplete:
            return None  # the first chunk precedes the offset at which reading started
        chunks = self._incomplete.setdefault(payload_key, {})
        chunks.setdefault(index, message)
        if len(chunks) < chunk_count:
            if len(self._incomplete) > MAX_INCOMPLETE_PAYLOADS:
                del self._incomplete[min(self._incomplete)]
            return None
        # Discard incomplete payloads with a lower sequence key. Run id 0 marks payloads outside any run.
        for key in list(self._incomplete):
            if key[:2] <= payload_key[:2] and bool(key[0]) == bool(run_id):
                del self._incomplete[key]
        return chunks[0]._replace(value=b"".join(chunks[index].value for index in range(chunk_count)))
