"""The checkpoint format: the stages' state arrays, and metadata such as the runner's input position."""

from typing import Any, NamedTuple

import numpy as np

from .envelope import Arrays, Envelope
from .limits import MEBIBYTE

ENVELOPE = Envelope("a checkpoint", b"UBCK", 1, max_bytes=2000 * MEBIBYTE)  # LZ4 takes up to 2,016 MiB


class Checkpoint(NamedTuple):
    metadata: dict[str, Any]
    arrays: dict[str, np.ndarray]  # for `restore_snapshot`


def serialize_checkpoint(arrays: Arrays, **metadata: object) -> bytes:
    """Serialize `arrays` and `metadata`. `metadata` is stored as JSON, so it cannot contain infinity."""
    return ENVELOPE.encode_payload(metadata, arrays)


def deserialize_checkpoint(data: bytes) -> Checkpoint:
    return Checkpoint(*ENVELOPE.decode_payload(data))
