"""The route model's streaming predictor."""

from collections.abc import Callable

import numpy as np

from ...transit.network.index import NetworkIndex, cache_per_index
from ...transit.prediction.calibration import IntervalCalibrator
from ...transit.prediction.etas import SOURCE_ROUTE, Etas, Predictor
from ...transit.state import CompositeState
from ...transit.tracking.tracker import TrackingResult
from ..link_statistics import LinkProfile
from ..names import NameLookup, get_link_names
from ..trainer import Weights
from .features import RouteFeatureExtractor, build_route_batch
from .fused import FusedRouteNet
from .state import RouteHistory

CPU_CHUNK_PINGS, GPU_CHUNK_PINGS = 512, 65_536  # sized for the CPU cache, and for GPU memory
MIN_GPU_PINGS = 1024


class LoadedRouteModel:
    """The nets and history that the predictors of all partitions share."""

    def __init__(self, weights: Weights, device: str) -> None:
        self.metadata, self._links = weights.metadata, NameLookup(weights.metadata["links"], get_link_names)
        self._profiles, self.get_history = weights.arrays["profiles"], cache_per_index(self._unpack_history)
        self.cpu_net, self.gpu_net = FusedRouteNet(weights.arrays), None
        if device != "cpu":
            from .net import RouteNet

            self.gpu_net = RouteNet.load_weights(weights.arrays).to(device)

    def _unpack_history(self, network_index: NetworkIndex) -> RouteHistory:
        """Unpack the profiles of the links in `network_index` only, since profiles are the bulk of a model."""
        indices = self._links.get_indices(network_index)
        is_known = indices >= 0
        profiles = self._profiles.take(indices[is_known], axis=1).astype(np.float32).view(LinkProfile.dtype)[..., 0]
        link_indices = np.where(is_known, is_known.cumsum(dtype=np.int32) - 1, indices)
        return RouteHistory(LinkProfile.cast_rows(profiles), link_indices)


class RoutePredictor:
    name = "route"

    def __init__(self, model: LoadedRouteModel) -> None:
        self._model, self._extractor, self._calibration = model, RouteFeatureExtractor(), IntervalCalibrator()
        self.state = CompositeState(memory=self._extractor.state, calibration=self._calibration.state)

    def predict_etas(self, tracking: TrackingResult, etas: Etas) -> None:
        model, fix_count = self._model, len(tracking.fixes)
        history = model.get_history(tracking.network_index)
        timezone = model.metadata["timezone"] or tracking.network_index.network.timezone
        batch = build_route_batch(tracking, etas, timezone, model.metadata["timetabled"])
        net, chunk_size = model.cpu_net, CPU_CHUNK_PINGS
        if model.gpu_net and fix_count >= MIN_GPU_PINGS:
            net, chunk_size = model.gpu_net, GPU_CHUNK_PINGS
        has_etas, horizons = np.diff(etas.offsets) > 0, etas.seconds.copy()
        for start in range(0, fix_count, chunk_size):
            is_selected = has_etas[start : start + chunk_size]
            inputs = self._extractor.extract_features(tracking, history, batch, start, is_selected)
            rows = slice(etas.offsets[start], etas.offsets[start] + len(inputs.links))
            net.predict_seconds(inputs, etas.seconds[rows], etas.low[rows], etas.high[rows])
        etas.source[:] = SOURCE_ROUTE
        self._calibration.calibrate_intervals(tracking, etas, horizons)


def load_factory(weights: Weights, device: str) -> Callable[[], Predictor]:
    model = LoadedRouteModel(weights, device)
    return lambda: RoutePredictor(model)
