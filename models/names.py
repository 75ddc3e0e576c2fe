"""Models identify routes, stops and links by name, so that they work on any network that has them."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from ..transit.network.index import NetworkIndex, cache_per_index

QualifiedName = tuple[str | int, ...]  # operator, route, then the key within the route


def get_route_names(network_index: NetworkIndex) -> list[QualifiedName]:
    return list(network_index.routes)


def get_node_names(network_index: NetworkIndex) -> list[QualifiedName]:
    routes = get_route_names(network_index)
    directions = [(*routes[route], direction) for route, direction in network_index.directions]
    return [(*directions[direction], stop, visits) for direction, stop, visits in network_index.nodes]


def get_link_names(network_index: NetworkIndex) -> list[QualifiedName]:
    nodes = get_node_names(network_index)
    return [nodes[start] + nodes[end][-2:] for start, end in network_index.links]


class NameLookup:
    """Maps a network's routes, nodes or links to the indices of their `names` in a model's arrays."""

    def __init__(
        self, names: Sequence[Sequence[str | int]], get_names: Callable[[NetworkIndex], list[QualifiedName]]
    ) -> None:
        self._indices = {tuple(name): index for index, name in enumerate(names)}
        # An empty operator matches any: in the model, or in the network if the model has only one match.
        counts = Counter(name[1:] for name in self._indices)
        self._unambiguous_indices = {name[1:]: index for name, index in self._indices.items() if counts[name[1:]] == 1}
        self._get_names = get_names
        self.get_indices = cache_per_index(self._find_indices)

    def _find_indices(self, network_index: NetworkIndex) -> np.ndarray:
        """Return the model's index for each name in `network_index`, or -1 if the model lacks it."""
        return np.array([self._find_index(name) for name in self._get_names(network_index)], np.int32)

    def _find_index(self, name: QualifiedName) -> int:
        index_without_operator = -1 if name[0] else self._unambiguous_indices.get(name[1:], -1)
        return self._indices.get(name, self._indices.get(("", *name[1:]), index_without_operator))
