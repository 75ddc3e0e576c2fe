"""Trained graph nets, loaded once and shared by the predictors of all partitions."""

from dataclasses import fields

import numpy as np
import torch

from ...transit.errors import StorageError
from ...transit.network.index import NetworkIndex
from ..names import NameLookup, get_link_names, get_node_names
from ..trainer import Weights
from .forecaster import GraphForecaster, create_published_net
from .layers import parse_ablations
from .series import GraphTask
from .timings import get_pattern_sites
from .usual_times import UsualTimes

SITE_NAME_GETTERS = {GraphTask.TRAVEL: get_link_names, GraphTask.DWELL: get_node_names}


class LoadedGraphNet:
    def __init__(self, task: GraphTask, weights: Weights, device: str) -> None:
        self.task, self.vocabulary = task, weights.metadata["labels"]
        self._sites = NameLookup(weights.metadata["sites"][task], SITE_NAME_GETTERS[task])
        ablations = parse_ablations(weights.metadata["without"])
        self.forecaster = GraphForecaster(task, create_published_net(task, ablations))
        try:
            state = {name: torch.tensor(weights.arrays[f"{task}.{name}"]) for name in self.forecaster.state_dict()}
            self.forecaster.load_state_dict(state)
            usual = [weights.arrays[f"{task}.usual.{field.name}"] for field in fields(UsualTimes)]
        except (KeyError, RuntimeError):
            raise StorageError("the model's graph nets do not fit this version: train it again") from None
        self.forecaster.to(device).eval()
        # Column -1 holds the mean, for sites that were not in the training data.
        self.usual = UsualTimes(
            *(np.concatenate([array, array.sum(-1, keepdims=True) / max(array.shape[-1], 1)], -1) for array in usual)
        )

    def get_columns(self, network_index: NetworkIndex, sites: np.ndarray) -> np.ndarray:
        """Return the column of `usual` for each of `sites`, or -1."""
        return np.where(sites >= 0, self._sites.get_indices(network_index)[sites], -1)

    def get_pattern_columns(self, network_index: NetworkIndex, pattern: int) -> np.ndarray:
        return self.get_columns(network_index, get_pattern_sites(network_index, pattern, self.task))
