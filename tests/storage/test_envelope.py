import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbunch.storage.envelope import DecodeError, Envelope, decode_table, encode_table
from unbunch.transit.pings import PING_SCHEMA, build_ping_table

ENVELOPE = Envelope("a test", b"TEST", 1)
ROW = np.dtype(
    [("flag", "?"), ("at", "f8"), ("trail", "f4", 3), ("inner", [("code", "i1"), ("count", "i8")])], align=True
)
ROWS = np.zeros((2, 3), ROW)
ROWS["at"], ROWS["trail"], ROWS["inner"]["count"] = -np.inf, 1.5, 7
PAYLOAD = ENVELOPE.encode_payload({"offset": 5}, {"odd": np.arange(3, dtype=np.int8), "rows": ROWS, "none": ROWS[:0]})


def test_decoded_arrays_are_aligned_and_writeable():
    header, arrays = ENVELOPE.decode_payload(PAYLOAD)
    rows = arrays["rows"]
    assert header == {"offset": 5}
    assert rows.tobytes() == ROWS.tobytes()
    assert (rows.dtype, rows.shape, arrays["none"].shape) == (ROW, (2, 3), (0, 3))
    assert rows.dtype.isalignedstruct and rows.flags.aligned and rows.flags.writeable


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "bad_bytes"),
        (PAYLOAD[:-1], "bad_bytes"),
        (Envelope("another", b"ELSE", 1).encode_payload({}, {}), "bad_bytes"),
        (Envelope("a test", b"TEST", 2).encode_payload({}, {}), "newer_format"),
        (PAYLOAD[:10] + b"\xff" * 4 + PAYLOAD[14:], "too_large"),
    ],
)
def test_decode_error_has_a_reason(data, reason):
    with pytest.raises(DecodeError) as caught:
        ENVELOPE.decode_payload(data)
    assert caught.value.reason == reason


@settings(derandomize=True, deadline=None)
@given(st.integers(18, len(PAYLOAD) - 1), st.integers(1, 255))
def test_corrupted_byte_is_detected(index, xor_mask):
    damaged = bytearray(PAYLOAD)
    damaged[index] ^= xor_mask
    with pytest.raises(DecodeError):
        ENVELOPE.decode_payload(bytes(damaged))


def test_table_round_trip_keeps_null_columns():
    pings = build_ping_table(time=[1000, 2000], route=["5", "5"], vehicle=["007", "8"], lat=[1.0, None])
    assert decode_table(encode_table(pings), PING_SCHEMA).equals(pings)
    assert decode_table(encode_table(pings[:0]), PING_SCHEMA).equals(PING_SCHEMA.empty_table())


def test_column_of_another_type_is_rejected():
    with pytest.raises(DecodeError, match="vehicle: int64"):
        decode_table(encode_table(pa.table({"vehicle": [7]})), PING_SCHEMA)
