"""The LSTM's streaming predictor. It predicts the next stop, and link times give the later stops."""

from collections.abc import Callable

import numpy as np

from ...transit.prediction.etas import SOURCE_LSTM, Etas, Predictor, set_next_stop_etas
from ...transit.tracking.tracker import TrackingResult
from ..backends.intrinsics import HAS_AVX2
from ..names import NameLookup, get_route_names
from ..trainer import Weights
from .features import DISTANCE, MAX_Z_SCORE, LstmWindowBuilder, standardise_windows
from .fixed_point import FixedPointLstm

MIN_GPU_PINGS = 128  # the CPU computes fewer in less time than a transfer takes


class LoadedLstm:
    """The nets and arrays that the predictors of all partitions share."""

    def __init__(self, weights: Weights, device: str) -> None:
        self.arrays, self.routes = weights.arrays, NameLookup(weights.metadata["routes"], get_route_names)
        self.timezone = weights.metadata["timezone"]
        if device == "cpu" and HAS_AVX2:
            self._small_batch_net = self._large_batch_net = FixedPointLstm(weights.arrays)
        else:
            from .net import MultiRouteLstm

            self._large_batch_net = MultiRouteLstm.load_weights(weights.arrays).to(device)
            self._small_batch_net = FixedPointLstm(weights.arrays) if HAS_AVX2 else self._large_batch_net

    def predict_seconds(self, routes: np.ndarray, windows: np.ndarray) -> np.ndarray:
        net = self._small_batch_net if len(routes) < MIN_GPU_PINGS else self._large_batch_net
        return 60 * net.predict_minutes(routes, windows).clip(min=0).astype(np.float64)


class LstmPredictor:
    name = "lstm"

    def __init__(self, model: LoadedLstm) -> None:
        self._model, self._window_builder = model, LstmWindowBuilder(model.timezone)
        self.state = self._window_builder.state

    def predict_etas(self, tracking: TrackingResult, etas: Etas) -> None:
        arrays = self._model.arrays
        fixes, windows = self._window_builder.build_windows(tracking, etas)
        routes = self._model.routes.get_indices(tracking.network_index)[tracking.fixes["route"][fixes]]
        windows = standardise_windows(windows, arrays["mean"], arrays["deviation"])
        # A route or distance outside the training data keeps its ETAs from link times.
        is_in_range = (routes >= 0) & (windows[:, -1, DISTANCE] < np.float32(MAX_Z_SCORE))
        if not is_in_range.any():
            return
        if not is_in_range.all():
            fixes, routes, windows = fixes[is_in_range], routes[is_in_range], windows[is_in_range]
        seconds = self._model.predict_seconds(routes, windows)
        set_next_stop_etas(etas, fixes, seconds, SOURCE_LSTM)
        levels, below, above = arrays["interval"]
        etas.low[etas.offsets[fixes]] = seconds + np.interp(seconds, levels, below)
        etas.high[etas.offsets[fixes]] = seconds + np.interp(seconds, levels, above)


def load_factory(weights: Weights, device: str) -> Callable[[], Predictor]:
    model = LoadedLstm(weights, device)
    return lambda: LstmPredictor(model)
