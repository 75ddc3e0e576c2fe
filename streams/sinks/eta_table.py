"""Builds the table of ETAs. It is by far the largest, so its text is dictionary-encoded and its ETAs whole seconds."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ...transit.forecast.records import TripEtas
from ...transit.prediction.etas import SOURCE_NAMES
from ..engine import BatchResult
from .columns import StringLookup, declare_nullable, get_network_names
from .trip_columns import build_trip_id_column

_SOURCES = StringLookup(SOURCE_NAMES)


def split_etas(result: BatchResult, row_count: int) -> Iterator[BatchResult]:
    """Yield copies of `result`, at least one, each with about `row_count` of its ETAs. No fix's rows are divided."""
    offsets, *columns = result.trip_etas
    starts = offsets[np.searchsorted(offsets, np.arange(0, max(offsets[-1], 1), row_count))]
    for start, end in pairwise([*starts, offsets[-1]]):
        etas = TripEtas(offsets.clip(start, end) - start, *(column[start:end] for column in columns))
        yield replace(result, trip_etas=etas)


def _find_trip_starts(etas: TripEtas) -> np.ndarray:
    """Return the first row of each run of rows with the same fix and trip."""
    is_start = np.ones(len(etas.stop) + 1, bool)
    np.not_equal(etas.trips_ahead[1:], etas.trips_ahead[:-1], out=is_start[1:-1])
    is_start[etas.offsets] = True
    return np.flatnonzero(is_start[:-1])


def _create_array(values: np.ndarray, is_valid: np.ndarray, data_type: pa.DataType) -> pa.Array:
    """Wrap `values` without a copy. It is ten times as fast as `pa.array` with a mask."""
    buffers = [pa.py_buffer(np.packbits(is_valid, bitorder="little")), pa.py_buffer(values)]
    return pa.Array.from_buffers(data_type, len(values), buffers)


def _add_seconds(times_ms: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return `times_ms` plus the rounded `seconds`. The result is arbitrary for NaN."""
    with np.errstate(invalid="ignore"):
        return times_ms + np.rint(seconds).astype(np.int32) * np.int32(1000)


def build_eta_table(result: BatchResult) -> pa.Table:
    """Return a row for each of `result.trip_etas`. What a fix's rows on one trip have in common is computed once."""
    tracking, etas, labels = result.tracking, result.trip_etas, result.completion.labels
    network_index, fixes, arrays = tracking.network_index, tracking.fixes, tracking.network_index.arrays
    names, timestamp_type = get_network_names(network_index), pa.timestamp("ms", network_index.network.timezone)
    starts = _find_trip_starts(etas)
    counts, fix_indexes = np.diff(starts, append=len(etas.stop)), np.searchsorted(etas.offsets, starts, "right") - 1
    directions = arrays.patterns["direction"][arrays.stops["pattern"][etas.stop[starts]]]
    journeys, is_current = labels.fix_journeys[fix_indexes], etas.trips_ahead[starts] == 0
    feed_trip_ids = labels.feed_trip_ids.take(labels.fix_feed_trips[fix_indexes] * is_current)
    trip_ids = build_trip_id_column(network_index, etas.trip[starts], feed_trip_ids).dictionary_encode()
    trip_codes = trip_ids.indices.fill_null(-1).to_numpy().repeat(counts)
    times_ms, received_ms = (
        np.rint(fixes[name][fix_indexes] * 1000).astype(np.int64).repeat(counts) for name in ("time", "received")
    )
    table = pa.table(
        {
            "operator": names.operator.take_encoded(directions, counts),
            "route": names.route.take_encoded(directions, counts),
            "direction": names.direction.take_encoded(directions, counts),
            "vehicle": StringLookup(tracking.vehicle_ids).take_encoded(fixes["vehicle"][fix_indexes], counts),
            "time": pa.array(times_ms, timestamp_type),
            "stop_id": names.stop_id.take_encoded(etas.stop),
            "stops_ahead": etas.get_stops_ahead(),
            **{
                name: pa.array(_add_seconds(times_ms, seconds), timestamp_type)
                for name, seconds in (("eta", etas.seconds), ("low", etas.low), ("high", etas.high))
            },
            "source": _SOURCES.take_encoded(etas.source),
            "known_at": pa.array(received_ms, timestamp_type),
            "journey": _create_array(
                journeys.repeat(counts), (is_current & (journeys >= 0)).repeat(counts), pa.int64()
            ),
            "trip_id": pa.DictionaryArray.from_arrays(
                _create_array(trip_codes, trip_codes >= 0, pa.int32()), trip_ids.dictionary, safe=False
            ),
            "departure_eta": _create_array(
                _add_seconds(times_ms, etas.departure), ~np.isnan(etas.departure), timestamp_type
            ),
            "trips_ahead": etas.trips_ahead,
        }
    )
    return declare_nullable(table, "journey", "trips_ahead")
