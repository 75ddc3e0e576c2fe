"""Builds the columns that the output tables have in common."""

import numpy as np
import orjson
import pyarrow as pa

from ...transit.network.index import NetworkIndex, cache_per_index

_PANDAS_DTYPES = {pa.int8(): "Int8", pa.int64(): "Int64", pa.bool_(): "boolean"}


class StringLookup:
    """Maps indexes to strings through a dictionary, so that a lookup copies only small integers."""

    def __init__(self, strings: list[str] | tuple[str, ...] | pa.Array) -> None:
        encoded = pa.array(strings, pa.string()).dictionary_encode()
        self._codes, self._dictionary = encoded.indices.to_numpy(), encoded.dictionary

    def take_encoded(self, indexes: np.ndarray, repeats: np.ndarray | None = None) -> pa.Array:
        """Return the strings at `indexes` as a dictionary array, each repeated `repeats` times."""
        codes = self._codes.take(indexes)
        codes = codes if repeats is None else codes.repeat(repeats)
        return pa.DictionaryArray.from_arrays(codes, self._dictionary, safe=False)

    def __call__(self, indexes: np.ndarray, null_mask: np.ndarray | None = None) -> pa.Array:
        return self._dictionary.take(pa.array(self._codes.take(indexes), mask=null_mask))


class NetworkNames:
    """The names of a network index's directions, nodes, stops and patterns, by index."""

    def __init__(self, network_index: NetworkIndex) -> None:
        routes = list(network_index.routes)
        self.operator = StringLookup([routes[route][0] for route, _ in network_index.directions])
        self.route = StringLookup([routes[route][1] for route, _ in network_index.directions])
        self.direction = StringLookup([direction for _, direction in network_index.directions])
        self.node_id = StringLookup([stop_id for _, stop_id, _ in network_index.nodes])
        stops = [stop for pattern in network_index.network.patterns for stop in pattern.stops]
        self.stop_id = StringLookup([stop.id for stop in stops])
        self.stop_name = StringLookup([stop.name for stop in stops])
        self.pattern = StringLookup([pattern.id for pattern in network_index.network.patterns])

    def get_direction_columns(self, directions: np.ndarray) -> dict[str, pa.Array]:
        lookups = {"operator": self.operator, "route": self.route, "direction": self.direction}
        return {name: lookup(directions) for name, lookup in lookups.items()}


get_network_names = cache_per_index(NetworkNames)


def declare_nullable(table: pa.Table, *names: str) -> pa.Table:
    """Make pandas read the columns `names` as nullable types. Its default, float64, would round a journey's id."""
    columns = [
        {"name": name, "field_name": name, "pandas_type": dtype.lower(), "numpy_type": dtype, "metadata": None}
        for name in names
        for dtype in [_PANDAS_DTYPES[table.schema.field(name).type]]
    ]
    metadata = {"index_columns": [], "column_indexes": [], "columns": columns}
    return table.replace_schema_metadata({"pandas": orjson.dumps(metadata)})
