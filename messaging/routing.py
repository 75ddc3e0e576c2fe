"""Partitions pings and networks by route, whichever of its names a feed uses for the route."""

import zlib
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ..transit.network.model import Network, Pattern
from ..transit.network.route_matching import RouteReference, create_route_matcher, encode_references

BlockKey = tuple[str, str]  # operator, block_id


def hash_route(route: str, partition_count: int) -> int:
    """Return the partition of the route named `route`."""
    return zlib.crc32(route.encode()) % partition_count


def split_network(network: Network, partition_count: int) -> list[Network]:
    """Return for each partition the subnetwork that its pings can match, so state is divided like the load.

    A shard also has the patterns that share a block with its own, from which it predicts a bus's trips on other routes.
    A route is the partition's own if `hash_route` of its name says so. Appending to `network` only appends to shards.
    """
    shards: list[dict[int, None]] = [{} for _ in range(partition_count)]  # ordered sets of pattern indexes
    patterns_by_block: dict[BlockKey, list[int]] = defaultdict(list)
    partitions_by_block: dict[BlockKey, set[int]] = defaultdict(set)
    for index, pattern in enumerate(network.patterns):
        home_partitions, block_keys = _compute_partitions(pattern, partition_count), _list_block_keys(pattern)
        for partition in home_partitions:
            earlier_indexes = {earlier for key in block_keys for earlier in patterns_by_block[key]}
            shards[partition] |= dict.fromkeys(sorted(earlier_indexes))
        for key in block_keys:
            patterns_by_block[key].append(index)
            partitions_by_block[key] |= home_partitions
        for partition in home_partitions.union(*(partitions_by_block[key] for key in block_keys)):
            shards[partition][index] = None
    return [replace(network, patterns=tuple(network.patterns[index] for index in shard)) for shard in shards]


def _compute_partitions(pattern: Pattern, partition_count: int) -> set[int]:
    """Return the partitions that can receive pings with a name of the route of `pattern`."""
    # A label of two routes is ambiguous, and must stay so on the partition that receives its pings.
    names = [pattern.route]
    if pattern.operator or pattern.route == pattern.route_id:
        names += pattern.route_labels
        names += [pattern.route_id] if pattern.schedule and pattern.route_id else []
    return {hash_route(name, partition_count) for name in names}


def _list_block_keys(pattern: Pattern) -> set[BlockKey]:
    return {
        (pattern.operator, block_id) for block_id in (pattern.schedule.blocks if pattern.schedule else ()) if block_id
    }


class RoutePartitioner:
    """Assigns each ping to the partition of its route."""

    def __init__(self, network: Network, partition_count: int) -> None:
        self._matcher, self._partition_count = create_route_matcher(network), partition_count
        self._get_partition = lru_cache(maxsize=100_000)(self._compute_partition)

    def partition_pings(self, pings: pa.Table) -> list[pa.Table]:
        """Split `pings` into one table for each partition, preserving their order."""
        if not len(pings) or self._partition_count == 1:
            return [pings] * self._partition_count
        references, indices = encode_references(pings, self._matcher.needs_trips(pings))
        partitions = np.array(list(map(self._get_partition, references)), np.int16).take(indices)
        sorted_pings = pings.take(np.argsort(partitions, kind="stable"))
        ends = np.bincount(partitions, minlength=self._partition_count).cumsum().tolist()
        return [sorted_pings.slice(start, end - start) for start, end in pairwise([0, *ends])]

    def _compute_partition(self, reference: RouteReference) -> int:
        candidates = self._matcher.find_candidates(reference)
        if len(candidates) == 1:
            return hash_route(candidates[0].name, self._partition_count)
        labels = [{route.name, route.route_id, *route.labels} - {""} for route in candidates]
        shared_labels = set.intersection(*labels) if labels else ()
        return hash_route(min(shared_labels, default=reference.route), self._partition_count)
