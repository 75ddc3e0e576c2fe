"""CPU inference for the route net: one compiled pass over each row, with no PyTorch and no intermediate arrays."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...transit.jit import compile_kernel, compile_step
from ..backends.intrinsics import create_dense_layer, create_dot_product, create_standardiser
from ..link_statistics import LOG_OFFSET_S
from .inputs import FEATURE_COUNT, RouteInputs

MAX_Z_SCORE = 4.0
OUTPUT_SCALE = 0.3
MIN_TIME_RATIO = 0.05  # to the historical time
INITIAL_SPREAD = 0.45  # relative to a link's time
CONTEXT_WIDTH, HIDDEN_WIDTH = 32, 64

_standardise, _dot = create_standardiser(FEATURE_COUNT, MAX_Z_SCORE), create_dot_product(HIDDEN_WIDTH)
_bus_layer, _link_layer = create_dense_layer(CONTEXT_WIDTH, 0.0), create_dense_layer(HIDDEN_WIDTH, 0.0)
_context_layer = create_dense_layer(HIDDEN_WIDTH, -math.inf)  # no activation


class InputLayer(NamedTuple):
    """The scaling and first-layer weights for the bus features or for the link features."""

    centre: np.ndarray
    scale: np.ndarray
    signal_weights: np.ndarray
    weights: np.ndarray  # [feature, unit]


class RouteNetLayers(NamedTuple):
    bus: InputLayer
    link: InputLayer
    bus_bias: np.ndarray
    context: np.ndarray
    context_bias: np.ndarray
    output: np.ndarray
    output_bias: np.ndarray


@compile_step
def _standardise_row(layer: InputLayer, features: np.ndarray, scaled: np.ndarray) -> float:
    """Standardise `features` into `scaled`, and return the weighted sum of its signals."""
    _standardise(features, layer.centre, layer.scale, scaled)
    ratio = 0.0
    for index in range(len(layer.signal_weights)):
        ratio += layer.signal_weights[index] * features[index]
    return ratio


@compile_kernel
def _run_forward_pass(
    layers: RouteNetLayers,
    scratch: np.ndarray,
    inputs: RouteInputs,
    seconds: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> None:
    scaled, units, context = scratch[0], scratch[1], scratch[2]
    row = 0
    for bus in range(len(inputs.buses)):
        bus_ratio = _standardise_row(layers.bus, inputs.buses[bus], scaled)
        _bus_layer(scaled, layers.bus.weights, layers.bus_bias, units)
        _context_layer(units, layers.context, layers.context_bias, context)
        total_s, low_variance, high_variance = -inputs.lag_s[bus], 1.0, 1.0
        for _ in range(inputs.link_counts[bus]):
            ratio = bus_ratio + _standardise_row(layers.link, inputs.links[row], scaled)
            _link_layer(scaled, layers.link.weights, context, units)
            ratio += _dot(layers.output[0], units) + layers.output_bias[0]
            padded_s = (inputs.base_s[row] + LOG_OFFSET_S) * max(1 + ratio, MIN_TIME_RATIO)
            total_s += padded_s - LOG_OFFSET_S
            low_variance += (padded_s * (INITIAL_SPREAD + _dot(layers.output[1], units) + layers.output_bias[1])) ** 2
            high_variance += (padded_s * (INITIAL_SPREAD + _dot(layers.output[2], units) + layers.output_bias[2])) ** 2
            seconds[row] = total_s
            low[row], high[row] = total_s - math.sqrt(low_variance), total_s + math.sqrt(high_variance)
            row += 1


class FusedRouteNet:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        def load_layer(name: str) -> InputLayer:
            suffixes = "_scaler.centre", "_scaler.scale", "_shares", ".weight"
            return InputLayer(*(arrays[name + suffix].T.copy() for suffix in suffixes))

        self._layers = RouteNetLayers(
            load_layer("bus"),
            load_layer("link"),
            arrays["bus.bias"].copy(),
            arrays["context.weight"].T.copy(),
            arrays["context.bias"].copy(),
            OUTPUT_SCALE * arrays["output.weight"],
            OUTPUT_SCALE * arrays["output.bias"],
        )

    def predict_seconds(self, inputs: RouteInputs, seconds: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        """Write the median and the 10th and 90th percentiles of each link row to `seconds`, `low` and `high`."""
        _run_forward_pass(self._layers, np.zeros((3, HIDDEN_WIDTH), np.float32), inputs, seconds, low, high)
