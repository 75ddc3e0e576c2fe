"""The status of the latest run, read from the last frame on each partition."""

from dataclasses import dataclass
from time import time
from typing import NamedTuple

import numpy as np

from .frames import ENDED, OPEN, FrameHeader, count_rows, decode_frame
from .messages import Message
from .reader import PartitionReader
from .topics import FRAMES

LEASE_S = 90.0  # a run that is idle for this long no longer locks other feeds out


class PartitionTail(NamedTuple):
    """The last frame on one partition."""

    header: FrameHeader
    row_counts: np.ndarray  # of each table, up to and including this frame
    sent_at: float


@dataclass(frozen=True)
class LatestRun:
    header: FrameHeader  # of its newest frame
    tails: dict[int, PartitionTail]  # by partition, for those that it has reached
    has_ended: bool

    @property
    def idle_s(self) -> float:
        return max(0.0, time() - max(tail.sent_at for tail in self.tails.values()))

    @property
    def is_active(self) -> bool:
        """Whether the run is open and its lease has not expired."""
        return any(tail.header.status == OPEN for tail in self.tails.values()) and self.idle_s < LEASE_S


def read_latest_run(reader: PartitionReader, partition_count: int) -> LatestRun | None:
    """Return the newest run on the frames topic, or None if the topic has no readable frame."""
    last_frames = (reader.find_latest((FRAMES, partition), _parse_tail) for partition in range(partition_count))
    all_tails = {partition: tail for partition, tail in enumerate(last_frames) if tail}
    if not all_tails:
        return None
    header = max((tail.header for tail in all_tails.values()), key=lambda header: (header.run_id, header.sequence))
    tails = {partition: tail for partition, tail in all_tails.items() if tail.header.run_id == header.run_id}
    return LatestRun(header, tails, sum(tail.header.status == ENDED for tail in tails.values()) == partition_count)


def _parse_tail(message: Message) -> PartitionTail:
    header, batch = decode_frame(message.value)
    return PartitionTail(header, header.row_offsets + count_rows(batch), message.timestamp)
