"""A matrix product of 16-bit integers, computed one register tile at a time."""

from typing import NamedTuple

import numpy as np

from ...transit.jit import compile_step
from .intrinsics import TILE_COLUMNS, TILE_ROWS, WINOGRAD_VECTORS, compute_int16_dot, multiply_tile

MAX_OPERAND = 16_383  # so that the sum of an input and a weight fits in 16 bits


class PackedMatrix(NamedTuple):
    panels: np.ndarray  # [tile, pair of inputs, column, 2]
    terms: np.ndarray  # [tile, column]: the dot product of the two halves of the column's weights


def pack_matrix(weights: np.ndarray) -> PackedMatrix:
    """Reorder `weights` [output, input] for the tile kernel. The input count must be a multiple of 16."""
    output_count, input_count = weights.shape
    paired = weights.reshape(output_count // TILE_COLUMNS, TILE_COLUMNS, input_count // 2, 2).transpose(0, 2, 1, 3)
    # Aligned, so that no load straddles two cache lines.
    buffer = np.empty(weights.size + 32, np.int16)
    panels = buffer[-buffer.ctypes.data % 64 // 2 :][: weights.size].reshape(paired.shape)
    panels[:] = paired
    terms = np.multiply(*np.hsplit(weights.astype(np.int64), 2)).sum(axis=1)
    return PackedMatrix(panels, terms.astype(np.int32).reshape(-1, TILE_COLUMNS))


@compile_step
def multiply_matrix(inputs: np.ndarray, start: int, matrix: PackedMatrix, terms: np.ndarray, sums: np.ndarray) -> None:
    """Compute `sums = inputs[:, start:] @ matrix` in full tiles. `terms` is scratch space of one int32 per row."""
    half = matrix.panels.shape[1]
    for row in range(len(inputs) if WINOGRAD_VECTORS else 0):
        terms[row] = compute_int16_dot(inputs[row][start:], inputs[row][start + half :], half)
    for tile in range(len(matrix.panels)):
        for row in range(0, len(inputs), TILE_ROWS):
            tile_sums = sums[row:, tile * TILE_COLUMNS :]
            multiply_tile(inputs[row:, start:], terms[row:], matrix.panels[tile], matrix.terms[tile], tile_sums)
