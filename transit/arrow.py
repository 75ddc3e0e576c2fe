"""Arrow helpers: an untyped handle on `pyarrow.compute`, and IPC serialisation."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

pc: Any = pyarrow.compute  # its functions are made at run time, so type checkers cannot see them


def serialize_table(table: pa.Table) -> np.ndarray:
    """Return `table` as an Arrow IPC stream in a uint8 array."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)
