"""DSTGCN, the dual-branch spatio-temporal graph convolutional network for link travel times."""

import torch
from torch import Tensor, nn

from .continuous_features import FEATURE_COUNTS
from .layers import (
    Ablation,
    Ablations,
    FeatureFusion,
    GraphConvolution,
    GraphNet,
    SpatialAttention,
    create_output_layer,
)
from .series import GraphTask

WIDTH = 48
LSTM_WIDTH = 64


class TemporalAttention(nn.Module):
    """Weighs the ticks of a window: equations 10 to 12."""

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH, bias=False)
        self.key = nn.Linear(WIDTH, WIDTH, bias=False)
        self.value = nn.Linear(WIDTH, 1, bias=False)

    def forward(self, windows: Tensor) -> Tensor:
        return self.value(torch.tanh(self.query(windows) + self.key(windows))).softmax(dim=1) * windows


class DSTGCN(GraphNet):
    def __init__(self, ablations: Ablations = ()) -> None:
        super().__init__()
        self.projection = nn.Linear(FEATURE_COUNTS[GraphTask.TRAVEL], WIDTH)
        self.convolution = None if Ablation.GCN in ablations else GraphConvolution(WIDTH)
        self.attention = None if Ablation.ATTENTION in ablations else SpatialAttention(WIDTH)
        self.fusion = None if Ablation.FUSION in ablations else FeatureFusion(WIDTH, GraphTask.TRAVEL)
        self.temporal = None
        if Ablation.TEMPORAL not in ablations:
            self.temporal = nn.Sequential(TemporalAttention(), nn.LSTM(WIDTH, LSTM_WIDTH, batch_first=True))
        self.output = create_output_layer(LSTM_WIDTH if self.temporal else WIDTH)

    def encode_ticks(self, continuous: Tensor, discrete: Tensor, adjacency: Tensor) -> Tensor:
        projected = torch.relu(self.projection(continuous))
        nodes = torch.zeros_like(projected) if self.convolution or self.attention else projected
        if self.convolution:
            nodes = nodes + self.convolution(projected, adjacency)
        if self.attention:
            nodes = nodes + self.attention(projected)
        return self.fusion(nodes, discrete) if self.fusion else nodes

    def decode_windows(self, windows: Tensor) -> Tensor:
        if self.temporal:
            windows, _ = self.temporal(windows)
        return self.output(windows[:, -1]).squeeze(-1)
