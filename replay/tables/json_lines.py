"""Tables of JSON objects: one on each line, or all in one array."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from ...storage import limits
from ...transit.errors import DataError
from ..sources import Source
from .cells import format_number
from .chunks import ColumnChunk
from .lines import is_comment_line, iter_line_blocks

# A column that starts with an integer has no fixed type, since later values may be floats or text.
ARROW_TYPES = {str: pa.string(), float: pa.float64(), int: None}
BOOLEAN_KEYS = {"load_estimated"}
MAX_NESTING_DEPTH = 8  # deeper objects give no columns


class JsonTableFile:
    format = "JSON Lines"
    decimal_mark: str | None = "."

    def __init__(self, source: Source, encoding: str, is_array: bool) -> None:
        if is_array:
            self.format = "JSON"
            rows = parse_json(source.name, source.read_document().decode(encoding, "replace"))
            source, encoding = build_json_lines(source.name, rows), "utf-8"
        self.source, self.encoding = source, encoding
        # A key may be left out of the rows where it has no value, so every row is searched.
        paths: dict[tuple[str, ...], None] = {}
        for text in iter_line_blocks(source, encoding):
            for path in _iter_key_paths(list(filter(None, map(_parse_object, text.split("\n"))))):
                paths[path] = None
                limits.check_column_count(source.name, len(paths))
        self.paths = list(paths)
        self.headers = [".".join(path) for path in self.paths]

    def iter_chunks(self, column_indexes: Sequence[int]) -> Iterator[ColumnChunk]:
        first_line = 1
        for text in iter_line_blocks(self.source, self.encoding):
            lines = dict(enumerate(text.split("\n")[:-1], first_line))
            first_line += len(lines)
            parsed = {row: _parse_object(line) for row, line in lines.items() if not is_comment_line(line)}
            objects = {row: value for row, value in parsed.items() if value is not None}
            malformed_lines = {row: lines[row] for row in parsed.keys() - objects.keys()}
            values = (_get_path_values(list(objects.values()), self.paths[index]) for index in column_indexes)
            columns = list(map(decode_json_field, (self.headers[index] for index in column_indexes), values))
            yield ColumnChunk(columns, np.array(list(objects), np.int64), malformed_lines=malformed_lines)


def convert_geojson_points(source: Source, encoding: str) -> Source:
    """Return the Point features of the GeoJSON `source` as JSON Lines, each with its position and properties."""
    document = parse_json(source.name, source.read_document().decode(encoding, "replace"))
    try:
        rows = [
            {"id": feature.get("id"), **(feature.get("properties") or {})}
            | dict(zip(("lon", "lat"), feature["geometry"]["coordinates"], strict=False))
            for feature in document["features"]
            if (feature.get("geometry") or {}).get("type") == "Point"
        ]
    except (AttributeError, KeyError, TypeError):
        raise DataError(f"{source.name} is not valid GeoJSON: expected features that have coordinates") from None
    if not rows:
        raise DataError(f"{source.name} is GeoJSON with no points in it")
    return build_json_lines(source.name, rows)


def build_json_lines(name: str, rows: Iterable[object]) -> Source:
    return Source.from_bytes(name, b"".join(orjson.dumps(row) + b"\n" for row in rows))


def parse_json(name: str, content: bytes | str) -> Any:
    try:
        return orjson.loads(content.removeprefix("\ufeff") if isinstance(content, str) else content)
    except orjson.JSONDecodeError as error:
        raise DataError(f"{name} is not valid JSON: {error}") from None


def build_json_column(values: list[Any], unwrap: Callable[[object], object] | None = None) -> pa.Array:
    """Return `values` as an array of one type, which is text if their types differ.

    `unwrap` extracts the scalar from a list or an object.
    """
    first_value = next((value for value in values if value is not None), "")
    data_type = ARROW_TYPES.get(type(first_value))
    if data_type and (isinstance(first_value, str) or bool not in set(map(type, values))):  # Arrow reads true as 1.0
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, data_type, from_pandas=False)
    if unwrap:
        return build_json_column(list(map(unwrap, values)))
    return pa.array([_format_scalar(value) if type(value) in ARROW_TYPES else None for value in values], pa.string())


def _format_scalar(value: str | float) -> str:
    return format_number(value) if type(value) is float else str(value)


def decode_json_field(name: str, values: list[Any]) -> pa.Array:
    """Return the column for the key `name`. Outside BOOLEAN_KEYS, true and false count as missing."""
    if name in BOOLEAN_KEYS:
        values = [int(value) if type(value) is bool else value for value in values]
    return build_json_column(values)


def _parse_object(line: str) -> dict[str, Any] | None:
    try:
        value = orjson.loads(line)
    except orjson.JSONDecodeError:
        return None
    return value if isinstance(value, dict) else None


def _iter_key_paths(objects: list[dict[str, Any]], parent_path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for key in dict.fromkeys(chain.from_iterable(objects)):
        values = [value[key] for value in objects if key in value]
        nested_objects = [value for value in values if type(value) is dict]
        if len(nested_objects) < len(values):
            yield (*parent_path, key)
        if len(parent_path) < MAX_NESTING_DEPTH:
            yield from _iter_key_paths(nested_objects, (*parent_path, key))


def _get_path_values(objects: list[Any], path: tuple[str, ...]) -> list[Any]:
    for key in path:
        objects = [value.get(key) if type(value) is dict else None for value in objects]
    return objects
