"""Formats rejected rows as JSON objects of their non-null cells."""

import orjson
import pyarrow as pa

from .arrow import pc


def _format_json_members(name: str, cells: pa.ChunkedArray) -> pa.Array:
    """Return `,"name":"cell"` for each of `cells`, or null for a null cell."""
    key = f",{orjson.dumps(name).decode()}:"
    if pa.types.is_timestamp(cells.type):
        # Drop the time zone, because formatting a zoned timestamp is ten times slower.
        text = cells.cast(pa.timestamp(cells.type.unit)).cast(pa.string())
        return pc.binary_join_element_wise(f'{key}"', text, 'Z"' if cells.type.tz else '"', "")
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return pc.binary_join_element_wise(f'{key}"', cells.cast(pa.string()), '"', "")
    encoded = cells.cast(pa.string()).combine_chunks().dictionary_encode()
    members = [key + orjson.dumps(text).decode() for text in encoded.dictionary.to_pylist()]
    return pa.array(members, pa.string()).take(encoded.indices)


def format_json_rows(table: pa.Table) -> pa.Array:
    """Return one JSON object for each row of `table`, with its non-null cells as strings."""
    members = [
        _format_json_members(name, table[name]) for name in table.column_names if table[name].null_count < len(table)
    ]
    empty_strings = pa.chunked_array([pa.repeat("", len(table))])
    joined = pc.binary_join_element_wise(empty_strings, *members, "", null_handling="skip")
    return pc.binary_join_element_wise("{", pc.utf8_ltrim(joined, ","), "}", "").combine_chunks()
