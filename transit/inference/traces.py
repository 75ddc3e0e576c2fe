"""Step 2, traces: sorts, deduplicates and projects the pings.

Input: a table of pings. Output: one `Traces` per route, which every later step reads.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa

from ..network.geometry import Plane
from ..network.model import GPS_ERROR_M
from ..pings import ServiceStatus
from ..settings import TrackingSettings
from ..timestamps import to_seconds

UNLABELLED = -1
MAX_PING_GAP_S = 900.0
LABEL_COLUMNS = ("operator", "route", "vehicle", "direction", "pattern", "trip", "next_stop", "next_stop_name")
INFERENCE_COLUMNS = (*LABEL_COLUMNS, "route_id", "time", "lat", "lon", "distance_to_stop", "status")


@dataclass(frozen=True, eq=False)
class Traces:
    """One route's pings as columns, sorted by vehicle and time.

    A label is an index into `vocabulary[column]`, or `UNLABELLED`.
    """

    operator: str
    route: str
    settings: TrackingSettings
    plane: Plane
    vocabulary: dict[str, list[str]]
    time: np.ndarray
    vehicle: np.ndarray
    direction: np.ndarray
    pattern: np.ndarray
    trip: np.ndarray
    next_stop: np.ndarray
    next_stop_name: np.ndarray
    distance: np.ndarray  # metres to the next stop; NaN when unknown
    point: np.ndarray  # on `plane`; NaN when unknown
    is_layover: np.ndarray

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: np.ndarray | slice) -> "Traces":
        values = {column.name: getattr(self, column.name) for column in fields(self)}
        return replace(self, **{k: v[rows] for k, v in values.items() if isinstance(v, np.ndarray)})

    def list_labels(self, column: str, rows: np.ndarray | slice = slice(None)) -> tuple[str, ...]:
        """Return the distinct labels in `rows` of `column`, the most frequent first."""
        codes = getattr(self, column)[rows]
        return tuple(self.vocabulary[column][code] for code in sort_by_frequency(codes[codes != UNLABELLED]))

    def estimate_interval_s(self) -> float:
        """Return the median seconds between consecutive pings of a vehicle."""
        gaps = np.diff(self.time)[np.diff(self.vehicle) == 0]
        return float(np.median(gaps)) if len(gaps) else 30.0

    def compute_trace_ids(self, *labels: np.ndarray) -> np.ndarray:
        """Return each ping's trace id.

        A trace is an uninterrupted sequence of one vehicle's pings with constant `labels`.
        """
        is_boundary = np.diff(self.time) > max(MAX_PING_GAP_S, 2.5 * self.estimate_interval_s())
        for column in (self.vehicle, *labels):
            is_boundary |= np.diff(column) != 0
        return np.concatenate([[0], np.cumsum(is_boundary)])[: len(self)]


def sort_by_frequency(values: np.ndarray) -> np.ndarray:
    """Return the distinct `values`, the most frequent first."""
    distinct_values, counts = np.unique(values, return_counts=True)
    return distinct_values[np.argsort(-counts, kind="stable")]


def build_route_traces(pings: pa.Table, settings: TrackingSettings) -> Iterator[Traces]:
    """Yield each route's pings, without duplicates or off-duty vehicles. The order of `pings` has no effect."""
    vocabulary: dict[str, list[str]] = {}
    codes: dict[str, np.ndarray] = {}
    for column in LABEL_COLUMNS:
        vocabulary[column], codes[column] = _encode_labels(pings[column])
    time = to_seconds(pings["time"])
    lat, lon, distance, status = (
        pings[column].to_numpy().astype(float) for column in ("lat", "lon", "distance_to_stop", "status")
    )
    route = (codes["operator"] + 1) * len(vocabulary["route"]) + codes["route"]
    order = np.lexsort((time, route.astype(np.int64) * len(vocabulary["vehicle"]) + codes["vehicle"]))
    order = order[status[order] != ServiceStatus.OFF_DUTY]
    for rows in np.split(order, np.flatnonzero(np.diff(route[order])) + 1) if len(order) else []:
        is_distinct = (np.diff(time[rows], prepend=-np.inf) != 0) | (np.diff(codes["vehicle"][rows], prepend=-1) != 0)
        rows = rows[is_distinct]
        plane = Plane.from_coordinates(lat[rows], lon[rows])
        point = plane.project_coordinates(lat[rows], lon[rows])
        point[_find_outliers(point, time[rows], codes["vehicle"][rows], settings.max_speed_mps)] = np.nan
        yield Traces(
            operator=[*vocabulary["operator"], ""][codes["operator"][rows[0]]],
            route=vocabulary["route"][codes["route"][rows[0]]],
            settings=settings,
            plane=plane,
            vocabulary=vocabulary,
            time=time[rows],
            distance=distance[rows],
            point=point,
            is_layover=status[rows] == ServiceStatus.LAYOVER,
            **{column: codes[column][rows] for column in LABEL_COLUMNS[2:]},
        )


def _find_outliers(point: np.ndarray, time: np.ndarray, vehicle: np.ndarray, max_speed_mps: float) -> np.ndarray:
    """Return a mask of the points that are unreachable from every adjacent point of the same vehicle."""
    is_same_vehicle = np.diff(vehicle) == 0
    is_jump = is_same_vehicle & (np.abs(np.diff(point)) > max_speed_mps * np.diff(time) + GPS_ERROR_M)
    is_reachable = is_same_vehicle & ~is_jump
    return (np.r_[False, is_jump] | np.r_[is_jump, False]) & ~(np.r_[False, is_reachable] | np.r_[is_reachable, False])


def _encode_labels(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """Return the sorted distinct values of `column`, and each row's index among them or `UNLABELLED`."""
    encoded = column.combine_chunks().dictionary_encode()
    vocabulary = encoded.dictionary.to_pylist()
    ranks = np.argsort(np.argsort(np.array(vocabulary, object)))
    indices = encoded.indices.fill_null(UNLABELLED).to_numpy()
    return sorted(vocabulary), np.append(ranks, UNLABELLED).astype(np.int32)[indices]
