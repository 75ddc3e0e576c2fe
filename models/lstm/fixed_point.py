"""CPU inference for the LSTM in 16-bit fixed point.

The scales are constant and pings are computed independently, so a result never depends on the batch.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...transit.jit import compile_fused_step, compile_kernel, compile_step
from ..backends.intrinsics import TILE_ROWS
from ..backends.tiles import MAX_OPERAND, PackedMatrix, multiply_matrix, pack_matrix
from .features import EMBEDDING_WIDTH, FEATURE_COUNT, HIDDEN_WIDTH, MAX_Z_SCORE, WINDOW_LENGTH

ONE = 4096  # the fixed-point representation of 1.0
FEATURE_ONE = ONE // 2  # so that MAX_Z_SCORE is within the range of an input
# A ping's row holds its inputs, then the first layer's output, then the second's. Each layer's input and its previous
# output are therefore adjacent, and one matrix product covers both.
INPUT_WIDTH = 16
BLOCK_SIZE = 24  # pings whose working set fits the L1 cache
# The offset of each gate's sums. The forget gate is last because the first time step does not need it.
INPUT_GATE, CELL_GATE, OUTPUT_GATE, FORGET_GATE = range(0, 4 * HIDDEN_WIDTH, HIDDEN_WIDTH)
_FROM_PYTORCH = np.arange(4 * HIDDEN_WIDTH).reshape(4, HIDDEN_WIDTH)[[0, 2, 3, 1]].ravel()

f4 = np.float32


class QuantisedLayer(NamedTuple):
    first: PackedMatrix  # for the first time step, when the layer's previous output is zero
    later: PackedMatrix
    scale: np.ndarray  # from a sum to the value of its gate
    bias: np.ndarray


class LstmScratch(NamedTuple):
    rows: np.ndarray
    terms: np.ndarray
    sums: np.ndarray
    cells: np.ndarray


def _quantise_layer(weights: np.ndarray, bias: np.ndarray, max_inputs: np.ndarray) -> QuantisedLayer:
    """Quantise each gate's `weights` as finely as possible without overflow for inputs up to `max_inputs`."""
    weights, bias = weights[_FROM_PYTORCH], bias[_FROM_PYTORCH]
    gate_scale = np.repeat([0.5, 1.0, 0.5, 0.5], HIDDEN_WIDTH)  # a sigmoid is a tanh of half the value
    capacity = (2**31 - 1) / ONE - max_inputs.sum()
    unit = np.maximum(np.abs(weights).max(axis=1) / MAX_OPERAND, np.abs(weights) @ max_inputs / capacity) + 1e-12
    quantised = np.rint(weights / unit[:, None]).astype(np.int16)
    matrices = pack_matrix(quantised[:FORGET_GATE, :-HIDDEN_WIDTH]), pack_matrix(quantised)
    return QuantisedLayer(*matrices, (gate_scale * unit / ONE).astype(f4), (gate_scale * bias).astype(f4))


@compile_fused_step
def _approximate_tanh(x: np.float32) -> tuple[np.float32, np.float32]:
    """Return the numerator and denominator of Lambert's continued fraction for tanh(x), accurate to 1e-4.

    Callers combine several fractions into one division.
    """
    x = min(max(x, f4(-4.97)), f4(4.97))
    square = x * x
    numerator = f4(135135) + square * (f4(17325) + square * (f4(378) + square))
    return x * numerator, f4(135135) + square * (f4(62370) + square * (f4(3150) + square * f4(28)))


@compile_fused_step
def _evaluate_gate(layer: QuantisedLayer, sums: np.ndarray, index: int) -> tuple[np.float32, np.float32]:
    return _approximate_tanh(f4(sums[index]) * layer.scale[index] + layer.bias[index])


@compile_fused_step
def _update_cells(
    layer: QuantisedLayer, sums: np.ndarray, cells: np.ndarray, hidden: np.ndarray, is_first: bool
) -> None:
    for unit in range(len(cells)):
        input_num, input_den = _evaluate_gate(layer, sums, INPUT_GATE + unit)
        candidate_num, candidate_den = _evaluate_gate(layer, sums, CELL_GATE + unit)
        numerator, denominator = (input_den + input_num) * candidate_num, input_den * candidate_den
        if not is_first:
            forget_num, forget_den = _evaluate_gate(layer, sums, FORGET_GATE + unit)
            numerator = numerator * forget_den + cells[unit] * (forget_den + forget_num) * denominator
            denominator *= forget_den
        cells[unit] = numerator / (denominator + denominator)
    for unit in range(len(cells)):
        output_num, output_den = _evaluate_gate(layer, sums, OUTPUT_GATE + unit)
        cell_num, cell_den = _approximate_tanh(cells[unit])
        hidden[unit] = np.int32(np.rint(f4(ONE / 2) * (output_den + output_num) * cell_num / (output_den * cell_den)))


@compile_step
def _advance_layer(layer: QuantisedLayer, scratch: LstmScratch, depth: int, ping_count: int, is_first: bool) -> None:
    rows, matrix = scratch.rows[: ping_count + -ping_count % TILE_ROWS], layer.first if is_first else layer.later
    multiply_matrix(rows, depth * INPUT_WIDTH, matrix, scratch.terms, scratch.sums)
    for row in range(ping_count):
        hidden = rows[row][INPUT_WIDTH + depth * HIDDEN_WIDTH :]
        _update_cells(layer, scratch.sums[row], scratch.cells[depth, row], hidden, is_first)


@compile_kernel
def _run_forward_pass(
    layers: tuple[QuantisedLayer, ...],
    embedding: np.ndarray,
    output: np.ndarray,
    scratch: LstmScratch,
    routes: np.ndarray,
    windows: np.ndarray,
    totals: np.ndarray,
) -> None:
    for first in range(0, len(routes), BLOCK_SIZE):
        ping_count = min(BLOCK_SIZE, len(routes) - first)
        for time_step in range(WINDOW_LENGTH):
            for row in range(ping_count):
                for index in range(EMBEDDING_WIDTH):
                    scratch.rows[row, index] = embedding[routes[first + row], index]
                for index in range(FEATURE_COUNT):
                    value = np.rint(windows[first + row, time_step, index] * f4(FEATURE_ONE))
                    scratch.rows[row, EMBEDDING_WIDTH + index] = np.int32(value)
            for depth in range(2):
                _advance_layer(layers[depth], scratch, depth, ping_count, time_step == 0)
        for row in range(ping_count):
            total = 0
            for unit in range(HIDDEN_WIDTH):
                total += max(scratch.rows[row, INPUT_WIDTH + HIDDEN_WIDTH + unit], 0) * output[unit]
            totals[first + row] = total


class FixedPointLstm:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        weights, biases = [], []
        for depth in range(2):
            weights.append(np.hstack([arrays[f"lstm.weight_{source}_l{depth}"] for source in ("ih", "hh")], dtype="f8"))
            biases.append(arrays[f"lstm.bias_ih_l{depth}"] + arrays[f"lstm.bias_hh_l{depth}"])
        max_embedding = np.abs(arrays["embedding.weight"]).max(axis=0) + 1e-12
        used_width = EMBEDDING_WIDTH + FEATURE_COUNT
        weights[0][:, :used_width] *= np.append(max_embedding, [ONE / FEATURE_ONE] * FEATURE_COUNT)
        weights[0] = np.insert(weights[0], [used_width] * (INPUT_WIDTH - used_width), 0, axis=1)
        self._embedding = np.rint(arrays["embedding.weight"] / max_embedding * ONE).astype(np.int16)
        # The approximate tanh can pass 1 by a rounding error.
        max_inputs = np.full(INPUT_WIDTH + HIDDEN_WIDTH, 1.001), np.full(2 * HIDDEN_WIDTH, 1.001)
        max_inputs[0][EMBEDDING_WIDTH:used_width] = MAX_Z_SCORE * FEATURE_ONE / ONE + 0.001
        self._layers = tuple(map(_quantise_layer, weights, biases, max_inputs))
        self._output = np.rint(arrays["output.weight"][0] * 2.0**20).astype(np.int32)
        self._bias = float(arrays["output.bias"][0])

    def predict_minutes(self, routes: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """Return the minutes to the next stop for standardised `windows` [ping, time step, feature]."""
        scratch = LstmScratch(
            np.zeros((BLOCK_SIZE, INPUT_WIDTH + 2 * HIDDEN_WIDTH), np.int16),
            np.zeros(BLOCK_SIZE, np.int32),
            np.zeros((BLOCK_SIZE, 4 * HIDDEN_WIDTH), np.int32),
            np.zeros((2, BLOCK_SIZE, HIDDEN_WIDTH), f4),
        )
        totals = np.empty(len(routes), np.int64)
        _run_forward_pass(self._layers, self._embedding, self._output, scratch, routes, windows, totals)
        return totals / (ONE * 2.0**20) + self._bias
