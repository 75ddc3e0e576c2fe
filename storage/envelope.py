"""The binary envelope of frames and checkpoints: a JSON header and named arrays, compressed and checksummed."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from crc32c import crc32c

from ..transit.arrow import serialize_table
from ..transit.errors import DataError, StorageError
from .limits import MEBIBYTE

MAX_PAYLOAD_BYTES = 256 * MEBIBYTE  # decompressed
_PREFIX = struct.Struct("<4sHIII")  # magic, format version, header bytes, decompressed bytes, checksum
_ALIGNMENT = 16
_CODEC = pa.Codec("lz4_raw")

Arrays = Mapping[str, np.ndarray]
_DtypeDescription = str | dict[str, Any]  # JSON: a type code, or the fields of a structured dtype


class DecodeError(DataError):
    """A payload that cannot be used. `reason` is a dead-letter reason, such as bad_bytes or wrong_schema."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass(frozen=True)
class Envelope:
    """A versioned binary format. `name` describes it in error messages, and `magic` identifies it."""

    name: str
    magic: bytes
    version: int
    max_bytes: int = MAX_PAYLOAD_BYTES  # decompressed

    def encode_payload(self, header: object, arrays: Arrays) -> bytes:
        """Serialize the JSON-compatible `header` and `arrays`. Raise StorageError above `max_bytes`."""
        array_index = [(name, _describe_dtype(array.dtype), array.shape) for name, array in arrays.items()]
        metadata = orjson.dumps((header, array_index), option=orjson.OPT_SERIALIZE_NUMPY)
        sections: list[Any] = []
        for section in (np.frombuffer(metadata, np.uint8), *arrays.values()):
            sections += np.ascontiguousarray(section).reshape(-1).view(np.uint8), _make_padding(section.nbytes)
        body = b"".join(sections)
        if len(body) > self.max_bytes:
            raise StorageError(f"{self.name} has {len(body):,} bytes; the limit is {self.max_bytes:,}")
        compressed = _CODEC.compress(body)
        prefix = _PREFIX.pack(self.magic, self.version, len(metadata), len(body), crc32c(compressed))
        return b"".join((prefix, compressed))

    def decode_payload(self, data: bytes) -> tuple[Any, dict[str, np.ndarray]]:
        """Return the header and the arrays in `data`, or raise DecodeError."""
        if len(data) < _PREFIX.size or not data.startswith(self.magic):
            raise DecodeError("bad_bytes", f"the payload is not {self.name}")
        _, version, offset, body_bytes, checksum = _PREFIX.unpack_from(data)
        compressed = memoryview(data)[_PREFIX.size :]
        if version > self.version:
            raise DecodeError("newer_format", f"a newer unbunch wrote it (format {version} > {self.version}): upgrade")
        if body_bytes > self.max_bytes:
            raise DecodeError("too_large", f"payload size {body_bytes:,} exceeds {self.max_bytes:,} bytes")
        if crc32c(compressed) != checksum:
            raise DecodeError("bad_bytes", "checksum mismatch: the payload is damaged or truncated")
        try:
            body = np.frombuffer(_CODEC.decompress(compressed, body_bytes), np.uint8)
            header, array_index = orjson.loads(body[:offset].tobytes())
            arrays = {}
            for name, description, shape in array_index:
                offset += len(_make_padding(offset))
                dtype = _parse_dtype(orjson.dumps(description))
                arrays[name] = np.frombuffer(body, dtype, prod(shape), offset).reshape(shape)
                offset += arrays[name].nbytes
        except (ValueError, TypeError, KeyError, OverflowError, OSError, pa.ArrowException) as error:
            raise DecodeError("bad_bytes", f"the payload is damaged: {error}") from None
        return header, arrays


def _make_padding(size: int) -> bytes:
    return bytes(-size % _ALIGNMENT)


@lru_cache(256)
def _describe_dtype(dtype: np.dtype) -> _DtypeDescription:
    if dtype.names is None:
        return dtype.str
    fields = [(name, _describe_dtype(dtype[name].base), dtype[name].shape) for name in dtype.names]
    return {"fields": fields, "align": dtype.isalignedstruct}


@lru_cache(256)
def _parse_dtype(description_json: bytes) -> np.dtype:
    return _build_dtype(orjson.loads(description_json))


def _build_dtype(description: _DtypeDescription) -> np.dtype:
    if isinstance(description, str):
        return np.dtype(description)
    fields = [(name, _build_dtype(field_type), tuple(shape)) for name, field_type, shape in description["fields"]]
    return np.dtype(fields, align=description["align"])


def encode_table(table: pa.Table) -> np.ndarray:
    """Serialize `table` as an Arrow IPC stream in a uint8 array, omitting columns that are entirely null."""
    table = table.select([index for index, column in enumerate(table.columns) if column.null_count < len(table)])
    return serialize_table(table.unify_dictionaries().combine_chunks())


def decode_table(array: np.ndarray, schema: pa.Schema) -> pa.Table:
    """Deserialize the result of `encode_table` to `schema`, filling omitted columns with nulls."""
    try:
        table = pa.ipc.open_stream(pa.py_buffer(array)).read_all()
        table.validate(full=True)
        stored = dict(zip(table.column_names, table.columns, strict=True))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DecodeError("bad_bytes", f"the Arrow table is damaged: {error}") from None
    types = dict(zip(schema.names, schema.types, strict=True))
    for name, column in stored.items():
        if types.get(name) != column.type:
            raise DecodeError("wrong_schema", f"the Arrow table has an unexpected column, {name}: {column.type}")
    columns = [stored[name] if name in stored else pa.nulls(len(table), types[name]) for name in types]
    return pa.Table.from_arrays(columns, schema=schema)
