"""Selects each bus's newest prediction. After a change of route it has two, perhaps on two replicas."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...transit.network.index import NetworkIndex, cache_per_index
from ...transit.network.model import GPS_ERROR_M, METRES_PER_DEGREE

MAX_SPEED_MPS = 35.0


class PredictionOrigins(NamedTuple):
    """The fixes from which the buses' predictions were made."""

    keys: pa.Array  # operator and vehicle
    times: np.ndarray
    lat: np.ndarray
    lon: np.ndarray


@cache_per_index
def _get_route_operators(network_index: NetworkIndex) -> pa.Array:
    return pa.array([operator for operator, _ in network_index.routes], pa.string())


def build_origins(network_index: NetworkIndex, fixes: np.ndarray, vehicle_ids: pa.Array) -> PredictionOrigins:
    """Return the origins of the predictions from `fixes`. `vehicle_ids` is indexed by slot."""
    operators, vehicles = _get_route_operators(network_index).take(fixes["route"]), vehicle_ids.take(fixes["vehicle"])
    keys = pc.call_function("binary_join_element_wise", [operators, vehicles, pa.scalar("\n")])
    return PredictionOrigins(keys, fixes["time"], fixes["lat"], fixes["lon"])


def concatenate_origins(parts: Sequence[PredictionOrigins]) -> PredictionOrigins:
    keys = pa.concat_arrays([pa.array([], pa.string()), *(part.keys for part in parts)])
    return PredictionOrigins(keys, *(np.concatenate([[], *(part[column] for part in parts)]) for column in (1, 2, 3)))


def find_superseded(origins: PredictionOrigins) -> np.ndarray:
    """Return a mask of the `origins` whose bus has a newer one."""
    codes, times = origins.keys.dictionary_encode("encode").indices.to_numpy(), origins.times
    newest_times = np.full(len(codes), -inf)
    np.maximum.at(newest_times, codes, times)
    newest_rows, is_newest = np.zeros(len(codes), np.int64), times == newest_times[codes]
    newest_rows[codes[is_newest]] = np.flatnonzero(is_newest)
    newest = newest_rows[codes]
    # Some feeds number each route's buses from one, so an equal id that is out of reach is another bus.
    east = (origins.lon[newest] - origins.lon) * np.cos(np.radians(origins.lat))
    distance_m = np.hypot(origins.lat[newest] - origins.lat, east) * METRES_PER_DEGREE
    return ~is_newest & ~(distance_m > GPS_ERROR_M + MAX_SPEED_MPS * (times[newest] - times))
