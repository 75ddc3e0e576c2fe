"""Selection of an identifier for each vehicle of a response, where the vehicle id may be missing or not unique."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ..formats.positions import is_impossible_move
from ..tables.cells import mask_values
from ..tables.rows import FieldRows

MAX_COMPARED_ROWS = 20  # of one id in one response
# Buses that share an id are not always in service together, so a conflict that repeats lasts this long.
CONFLICT_TIMEOUT_S = 86_400.0


@dataclass(frozen=True)
class IdSource:
    """A field that can identify a vehicle. It is decoded only if the preceding fields leave a row without an id."""

    path: str
    decode: Callable[[], pa.Array]


def choose_vehicle_ids(rows: FieldRows, sources: Iterable[IdSource]) -> tuple[pa.Array, list[str]]:
    """Return each row's first id among `sources` that no other bus of its route has, and notices."""
    chosen_ids = fallback_ids = pa.nulls(len(rows), pa.string())
    notices, primary_path = [], None
    for source in sources:
        ids = source.decode()
        if primary_path:
            ids = mask_values(ids, chosen_ids.is_null())
        unique_ids = mask_values(ids, pa.array(~_find_shared_ids(rows, ids)))
        if primary_path and unique_ids.null_count < len(unique_ids):
            notices.append(
                f"{primary_path} is missing or shared by several buses; {source.path} identifies them instead"
            )
        primary_path = primary_path or source.path
        chosen_ids, fallback_ids = pc.coalesce(chosen_ids, unique_ids), pc.coalesce(fallback_ids, ids)
        if not chosen_ids.null_count:
            return chosen_ids, notices
    if fallback_ids.null_count < chosen_ids.null_count:
        notices.append(
            f"{primary_path} is shared by several buses of a route, and no other field tells them apart:"
            " their arrivals and headways are unreliable"
        )
    return pc.coalesce(chosen_ids, fallback_ids), notices


def _find_shared_ids(rows: FieldRows, ids: pa.Array) -> np.ndarray:
    """Return a mask of the `ids` that several buses report: one id at positions too far apart for one bus.

    New conflicts are recorded in the feed state's `vehicle_id_conflicts`.
    """
    conflicts, now = rows.context.feed_state.vehicle_id_conflicts, float(rows.context.feed_state.time)
    if not conflicts and pc.count_distinct(ids).as_py() == len(ids) - ids.null_count:
        return np.zeros(len(ids), bool)
    scopes = [rows.read_identifiers(name).fill_null("") for name in ("operator", "route", "route_id")]
    keys = pc.binary_join_element_wise(*scopes, ids, "\n").to_pylist()
    for key in [key for key, (_, last_seen_at) in conflicts.items() if now - last_seen_at > CONFLICT_TIMEOUT_S]:
        del conflicts[key]
    # A conflict outlasts its response only once two responses have shown it.
    shared_keys = {key for key, (first_seen_at, last_seen_at) in conflicts.items() if last_seen_at > first_seen_at}
    if pairs := list(_pair_equal_keys(keys)):
        first, second = np.array(pairs).T
        time, lat, lon = rows.read_times("time"), rows.read_numbers("lat"), rows.read_numbers("lon")
        lat = np.where((lat == 0) & (lon == 0), np.nan, lat)
        is_impossible = is_impossible_move(time[second] - time[first], lat, lon, first, second)
        for key in {keys[row] for row in first[is_impossible]}:
            first_seen_at, _ = conflicts.get(key, (now, now))
            conflicts[key] = first_seen_at, now
            shared_keys.add(key)
    return np.array([key in shared_keys for key in keys], bool)


def _pair_equal_keys(keys: list[str | None]) -> Iterator[tuple[int, int]]:
    rows_by_key = defaultdict(list)
    for row, key in enumerate(keys):
        if key is not None:
            rows_by_key[key].append(row)
    for rows in rows_by_key.values():
        yield from combinations(rows[:MAX_COMPARED_ROWS], 2)
