"""Prediction frames, the messages of the forecasts topic: the control stage's input for one ping frame."""

from dataclasses import dataclass
from math import inf

import numpy as np
import pyarrow as pa

from ...messaging.chunking import SequenceKey
from ...messaging.frames import OPEN, parse_header
from ...storage.envelope import Arrays, DecodeError, Envelope, decode_table, encode_table
from ...transit.conditions import CONDITION_SCHEMA
from ...transit.network.index import NetworkIndex
from ...transit.pings import REJECTED_SCHEMA
from ...transit.prediction.etas import Etas
from ...transit.schema import StateMismatchError, declare_changes, dump_fields, dump_rows, load_rows
from ...transit.tracking.records import Fix, StopEvent
from ...transit.tracking.tracker import TrackingResult

ENVELOPE = Envelope("a frame of forecasts", b"UBFF", 1)
REPLACED = "replaced"  # the status in the last frame of a run that a newer run replaced

_RECORD_DTYPES = {"fixes": Fix.dtype, "arrivals": StopEvent.dtype, "stop_events": StopEvent.dtype}
_DTYPES = {
    **_RECORD_DTYPES,
    **dict.fromkeys(("counts", "steps", "slots"), np.dtype("i4")),
    **dict.fromkeys(("seconds", "low", "high"), np.dtype("f4")),
    "source": np.dtype("i1"),
}
_NAME_SCHEMA = pa.schema([("name", pa.string())])
_NO_REJECTED_ROWS, _NO_CONDITIONS = REJECTED_SCHEMA.empty_table(), CONDITION_SCHEMA.empty_table()


@dataclass(frozen=True)
class PredictionHeader:
    run_id: int
    sequence: int  # derived from the ping frame's offset, so every worker assigns the same number
    previous_sequence: int  # -1 in the first frame
    origin_offset: int  # of the first ping frame in the worker's state; vehicle slots depend on it
    is_live: bool
    network_id: str
    shard_id: str  # the subnetwork to which the indices refer
    stream_time: float
    status: str
    slot_count: int  # of vehicle slots
    duplicate_count: int
    fallback_count: int
    lost_row_count: int  # rows that never reached the worker
    stage_s: dict[str, float]

    @property
    def sequence_key(self) -> SequenceKey:
        return self.run_id, self.sequence


declare_changes(
    PredictionHeader,
    stored_as={
        "run_id": "run",
        "previous_sequence": "after",
        "origin_offset": "origin",
        "is_live": "live",
        "network_id": "network",
        "shard_id": "share",
        "stream_time": "clock",
        "status": "mark",
        "slot_count": "fleet",
        "duplicate_count": "duplicates",
        "fallback_count": "fallbacks",
        "lost_row_count": "lost",
    },
)


def encode_prediction_frame(header: PredictionHeader, tracking: TrackingResult, etas: Etas) -> bytes:
    arrays: dict[str, np.ndarray] = {name: getattr(tracking, name) for name in _RECORD_DTYPES}
    tables = {"rejected": tracking.rejected, "conditions": tracking.conditions}
    # Only the vehicles that this frame refers to: the control consumer retains the other ids.
    slots = arrays["slots"] = np.unique(np.concatenate([arrays[name]["vehicle"] for name in _RECORD_DTYPES]))
    for name, names in (("vehicles", tracking.vehicle_ids.take(slots)), ("trips", tracking.trip_ids)):
        if names.null_count < len(names):
            arrays[name] = encode_names(names)
    arrays |= {name: encode_table(table) for name, table in tables.items() if len(table)}
    arrays |= {name: dump_rows(arrays[name]) for name in _RECORD_DTYPES} | _encode_etas(etas)
    return ENVELOPE.encode_payload(dump_fields(header), arrays)


def decode_prediction_frame(data: bytes) -> tuple[PredictionHeader, Arrays]:
    """Return the validated header and arrays in `data`, or raise DecodeError."""
    values, arrays = ENVELOPE.decode_payload(data)
    for name, dtype in _DTYPES.items():
        if name not in arrays:
            raise DecodeError("wrong_schema", f"the prediction frame has no array {name!r}")
        if arrays[name].dtype != dtype or arrays[name].ndim != 1:
            try:
                arrays[name] = load_rows(arrays[name], dtype)
            except StateMismatchError as error:
                raise DecodeError("wrong_schema", str(error.add_prefix(name))) from None
    return parse_header(PredictionHeader, values), arrays


def build_predictions(
    header: PredictionHeader, arrays: Arrays, network_index: NetworkIndex, vehicle_ids: pa.Array
) -> tuple[TrackingResult, Etas]:
    """Build the control stage's input from a decoded frame. `vehicle_ids` are those as of the previous frame."""

    def get_table(name: str, empty: pa.Table) -> pa.Table:
        return decode_table(arrays[name], empty.schema) if name in arrays else empty

    frame_vehicle_ids = decode_names(arrays, "vehicles")
    tracking = TrackingResult(
        network_index=network_index,
        stream_time=header.stream_time if header.status == OPEN else inf,
        fixes=Fix.cast_rows(arrays["fixes"]),
        arrivals=StopEvent.cast_rows(arrays["arrivals"]),
        stop_events=StopEvent.cast_rows(arrays["stop_events"]),
        vehicle_ids=_update_vehicle_ids(vehicle_ids, header.slot_count, arrays["slots"], frame_vehicle_ids),
        trip_ids=decode_names(arrays, "trips", len(arrays["fixes"])),
        duplicate_count=header.duplicate_count,
        rejected=get_table("rejected", _NO_REJECTED_ROWS),
        conditions=get_table("conditions", _NO_CONDITIONS),
    )
    return tracking, _decode_etas(arrays)


def encode_names(names: pa.Array) -> np.ndarray:
    return encode_table(pa.Table.from_arrays([names], schema=_NAME_SCHEMA))


def decode_names(arrays: Arrays, key: str, count: int = 0) -> pa.Array:
    """Decode the strings in `arrays[key]`, or return `count` nulls if `key` is absent."""
    if key not in arrays:
        return pa.nulls(count, pa.string())
    return decode_table(arrays[key], _NAME_SCHEMA)["name"].combine_chunks()


def _update_vehicle_ids(vehicle_ids: pa.Array, slot_count: int, slots: np.ndarray, names: pa.Array) -> pa.Array:
    """Return `vehicle_ids` resized to `slot_count`, with `names` at `slots`."""
    if len(vehicle_ids) == slot_count and vehicle_ids.take(slots).equals(names):
        return vehicle_ids
    indices = np.minimum(np.arange(slot_count), len(vehicle_ids))
    indices[slots] = len(vehicle_ids) + 1 + np.arange(len(slots))
    return pa.concat_arrays([vehicle_ids, pa.array([""]), names]).take(indices)


def _encode_etas(etas: Etas) -> dict[str, np.ndarray]:
    """Delta-encode the stop indices so that they compress well. Times stay exact, since advice depends on them."""
    stop_deltas = etas.stop.copy()
    stop_deltas[1:] -= etas.stop[:-1]
    columns = {"seconds": etas.seconds, "low": etas.low, "high": etas.high, "source": etas.source}
    return {"counts": np.diff(etas.offsets).astype(np.int32), "steps": stop_deltas, **columns}


def _decode_etas(arrays: Arrays) -> Etas:
    row_starts = np.zeros(len(arrays["counts"]) + 1, np.int64)
    np.cumsum(arrays["counts"], out=row_starts[1:])
    stops = np.cumsum(arrays["steps"], dtype=np.int32)
    return Etas(
        row_starts, stops, seconds=arrays["seconds"], low=arrays["low"], high=arrays["high"], source=arrays["source"]
    )
