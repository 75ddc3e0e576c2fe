from dataclasses import replace

import numpy as np
import pytest

from tests.support.synthetic import build_street
from unbunch.messaging.routing import RoutePartitioner, hash_route, split_network
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.network.model import Network, PatternSchedule
from unbunch.transit.pings import build_ping_table

NETWORK = Network(
    (
        *(pattern for number in range(12) for pattern in build_street(route=f"r{number}", route_labels=(f"{number}",))),
        *build_street(route="red-x", operator="red", route_labels=("X",)),
        *build_street(route="blue-x", operator="blue", route_labels=("X",)),
    )
)


def resolve_route(network, operator, name):
    network_index = NetworkIndex(network)
    index = network_index.labels.find_route(operator, name)
    return list(network_index.routes)[index] if index >= 0 else None


@pytest.mark.parametrize("partition_count", range(1, 9))
def test_route_resolves_identically_in_shard_and_full_network(partition_count):
    operators, routes = [None, None, "red", "blue", None, None], ["r3", "7", "X", "X", "X", "new"]
    pings = build_ping_table(time=[0] * 6, operator=operators, route=routes)
    parts = RoutePartitioner(NETWORK, partition_count).partition_pings(pings)
    actual = {
        (ping["operator"], ping["route"]): resolve_route(shard, ping["operator"], ping["route"])
        for shard, part in zip(split_network(NETWORK, partition_count), parts, strict=True)
        for ping in part.to_pylist()
    }
    assert actual == {name: resolve_route(NETWORK, *name) for name in zip(operators, routes, strict=True)}
    assert actual["red", "X"] == ("red", "red-x") and actual[None, "X"] is None


def test_shards_are_disjoint_and_a_revision_changes_only_one():
    base_network = Network(NETWORK.patterns[:24])
    before, after = (
        split_network(network, 4) for network in (base_network, base_network.replace_routes(build_street(route="r3")))
    )
    assert sum(len(shard.patterns) for shard in before) == 24
    growth = [len(new.patterns) - len(old.patterns) for old, new in zip(before, after, strict=True)]
    assert sorted(growth) == [0, 0, 0, 2]


def build_blocked_route(route, *blocks):
    """Return a pattern of `route` with one trip in each of `blocks`."""
    pattern, trip_count = build_street(route=route)[0], len(blocks)
    times, services = np.zeros((trip_count, len(pattern.stops))), np.zeros(trip_count, int)
    trip_ids = tuple(f"{route}-{block}" for block in blocks)
    return replace(pattern, schedule=PatternSchedule(trip_ids, times, services, (np.zeros(0, int),), blocks=blocks))


def test_shard_includes_the_patterns_that_its_blocks_reach():
    patterns = [("a", "x", ""), ("b", "x", "y"), ("c", "y"), ("d", "")]
    shards = split_network(Network(tuple(build_blocked_route(*pattern) for pattern in patterns)), 64)
    actual = {route: "".join(pattern.route for pattern in shards[hash_route(route, 64)].patterns) for route in "abcd"}
    assert actual == {"a": "ab", "b": "abc", "c": "bc", "d": "d"}


@pytest.mark.parametrize("seed", range(5))
def test_revisions_only_append_to_shards_with_interlined_blocks(seed):
    random, network = np.random.default_rng(seed), Network()
    for _ in range(20):
        pattern = build_blocked_route(f"r{random.integers(8)}", *map(str, random.integers(15, size=2)))
        previous_shards, network = split_network(network, 3), network.replace_routes((pattern,))
        for previous, shard in zip(previous_shards, split_network(network, 3), strict=True):
            schedules = [pattern.schedule for pattern in shard.patterns]
            assert schedules[: len(previous.patterns)] == [pattern.schedule for pattern in previous.patterns]
