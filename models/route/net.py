"""The route net in PyTorch. It corrects each link's historical time, and estimates the uncertainty on each side."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from ..link_statistics import LOG_OFFSET_S
from .fused import CONTEXT_WIDTH, HIDDEN_WIDTH, INITIAL_SPREAD, MAX_Z_SCORE, MIN_TIME_RATIO, OUTPUT_SCALE
from .inputs import BUS_SIGNAL_WEIGHTS, FEATURE_COUNT, LINK_SIGNAL_WEIGHTS, RouteInputs


class FeatureScaler(nn.Module):
    """Standardises features. One that was constant in training is mapped to zero."""

    centre: torch.Tensor
    scale: torch.Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("scale", torch.ones(feature_count))

    def fit_rows(self, rows: np.ndarray) -> None:
        sample = torch.from_numpy(rows[:: 1 + len(rows) // 200_000]).float()
        deviation = sample.std(dim=0)
        self.centre[:], self.scale[:] = sample.mean(dim=0), (deviation > 1e-4) / deviation.clamp(min=0.02)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return ((rows - self.centre) * self.scale).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)


class RouteNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bus_scaler, self.link_scaler = FeatureScaler(FEATURE_COUNT), FeatureScaler(FEATURE_COUNT)
        self.bus, self.context = nn.Linear(FEATURE_COUNT, CONTEXT_WIDTH), nn.Linear(CONTEXT_WIDTH, HIDDEN_WIDTH)
        self.link, self.output = nn.Linear(FEATURE_COUNT, HIDDEN_WIDTH, bias=False), nn.Linear(HIDDEN_WIDTH, 3)
        # The signal weights. Attribute names are the keys of stored weights, so they cannot change.
        self.bus_shares = nn.Parameter(torch.tensor(BUS_SIGNAL_WEIGHTS))
        self.link_shares = nn.Parameter(torch.tensor(LINK_SIGNAL_WEIGHTS))
        # Untrained, the net is a linear blend of history and recent buses, which is safe with little data.
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    @classmethod
    def load_weights(cls, arrays: Mapping[str, np.ndarray]) -> "RouteNet":
        net = cls()
        net.load_state_dict({name: torch.tensor(arrays[name]) for name in net.state_dict()})
        return net.eval()

    @torch.no_grad()
    def shrink_to_initial(self, ratio: float) -> None:
        """Keep only the fraction `ratio` of the change that training made to the median."""
        self.output.weight[0] *= ratio
        self.output.bias[0] *= ratio
        for weights, initial in ((self.bus_shares, BUS_SIGNAL_WEIGHTS), (self.link_shares, LINK_SIGNAL_WEIGHTS)):
            weights.lerp_(weights.new_tensor(initial), 1 - ratio)

    def forward(self, inputs: RouteInputs) -> torch.Tensor:
        """Return the median and its distances to the 10th and 90th percentiles in seconds, as [3, link]."""
        buses, lag_s, counts, links, base_s = (torch.from_numpy(array).to(self.output.bias.device) for array in inputs)
        buses, links = buses.float(), links.float()
        bus = torch.repeat_interleave(counts, output_size=len(links))
        context = self.context(self.bus(self.bus_scaler(buses)).relu())
        outputs = self.output((self.link(self.link_scaler(links)) + context.index_select(0, bus)).relu())
        ratio = (buses[:, : len(BUS_SIGNAL_WEIGHTS)] @ self.bus_shares).index_select(0, bus)
        ratio = ratio + links[:, : len(LINK_SIGNAL_WEIGHTS)] @ self.link_shares + OUTPUT_SCALE * outputs[:, 0]
        padded_s = (base_s + LOG_OFFSET_S) * (1 + ratio).clamp(min=MIN_TIME_RATIO)
        variances = (padded_s.detach() * (INITIAL_SPREAD + OUTPUT_SCALE * outputs[:, 1:].T)) ** 2
        steps = torch.cat((padded_s[None] - LOG_OFFSET_S, variances)).double()
        totals = steps.cumsum(dim=1)
        totals = (totals - (totals - steps).index_select(1, (counts.cumsum(0) - counts)[bus])).float()
        return torch.cat((totals[:1] - lag_s[bus], (totals[1:] + 1).sqrt()))

    @torch.no_grad()
    def predict_seconds(self, inputs: RouteInputs, seconds: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        """Write the median and the 10th and 90th percentiles of each link row to `seconds`, `low` and `high`."""
        median, below, above = self(inputs).cpu().numpy()
        seconds[:], low[:], high[:] = median, median - below, median + above
