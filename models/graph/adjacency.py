"""The two graphs of a pattern, as normalised adjacency matrices for graph convolution."""

import numpy as np


def build_link_graph(lengths: np.ndarray, is_ring: bool = False) -> np.ndarray:
    """Connect each link to itself and its two neighbours, weighted by a Gaussian of their distance.

    This is equation 3 of the paper in docs/graph-nets.md.
    The distance is between midpoints and the bandwidth is its mean, so `lengths` can have any unit.
    """
    distances = (lengths + np.roll(lengths, -1)) / 2
    bandwidth = max(float(distances.mean()), 1e-9)
    return _build_chain_graph(np.exp(-(distances**2) / (2 * bandwidth**2)), is_ring)


def build_stop_graph(stop_count: int, is_ring: bool = False) -> np.ndarray:
    """Connect each stop to itself and its two neighbours, with weight one."""
    return _build_chain_graph(np.ones(stop_count), is_ring)


def _build_chain_graph(weights: np.ndarray, is_ring: bool) -> np.ndarray:
    """Return D^-1/2 (A + I) D^-1/2, where `weights[i]` connects node i to the next."""
    node_count = len(weights)
    sources = np.arange(node_count if is_ring else node_count - 1)
    matrix = np.zeros((node_count, node_count))
    targets = (sources + 1) % node_count
    matrix[sources, targets] = matrix[targets, sources] = weights[sources]
    np.fill_diagonal(matrix, 1.0)
    scale = matrix.sum(axis=1) ** -0.5
    return (scale[:, None] * matrix * scale).astype(np.float32)
