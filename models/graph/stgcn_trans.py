"""STGCN-Trans, the spatio-temporal graph convolutional network with a Transformer for stop dwell times."""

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
    apply_attention,
    create_output_layer,
)
from .series import WINDOW_TICKS, GraphTask

WIDTH = 64
FEEDFORWARD_WIDTH = 2048


class EncoderLayer(nn.Module):
    """A post-norm Transformer encoder layer that computes outputs only for the ticks in `queries`."""

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key_value = nn.Linear(WIDTH, 2 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.feedforward = nn.Sequential(
            nn.Linear(WIDTH, FEEDFORWARD_WIDTH), nn.ReLU(inplace=True), nn.Linear(FEEDFORWARD_WIDTH, WIDTH)
        )
        self.feedforward_norm = nn.LayerNorm(WIDTH)

    def forward(self, queries: Tensor, windows: Tensor) -> Tensor:
        attended = apply_attention(self.query(queries), *self.key_value(windows).chunk(2, dim=-1))
        queries = self.attention_norm(queries + self.merge(attended))
        return self.feedforward_norm(queries + self.feedforward(queries.flatten(0, 1)).view_as(queries))


class Transformer(nn.Module):
    """Positional encoding and two encoder layers, giving the last tick's state: equations 20 to 23."""

    positions: Tensor

    def __init__(self) -> None:
        super().__init__()
        angles = torch.arange(WINDOW_TICKS)[:, None] / 10_000 ** (torch.arange(0, WIDTH, 2) / WIDTH)
        positions = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        self.register_buffer("positions", positions, persistent=False)
        self.first, self.second = EncoderLayer(), EncoderLayer()

    def forward(self, windows: Tensor) -> Tensor:
        windows = windows + self.positions
        windows = self.first(windows, windows)
        return self.second(windows[:, -1:], windows)


class STGCNTrans(GraphNet):
    def __init__(self, ablations: Ablations = ()) -> None:
        super().__init__()
        self.projection = nn.Linear(FEATURE_COUNTS[GraphTask.DWELL], WIDTH)
        self.convolution = None if Ablation.GCN in ablations else GraphConvolution(WIDTH)
        self.attention = None if Ablation.ATTENTION in ablations else SpatialAttention(WIDTH)
        self.fusion = None if Ablation.FUSION in ablations else FeatureFusion(WIDTH, GraphTask.DWELL)
        self.fusion_norm = nn.LayerNorm(WIDTH)
        self.temporal = None if Ablation.TEMPORAL in ablations else Transformer()
        self.output = create_output_layer(WIDTH)

    def encode_ticks(self, continuous: Tensor, discrete: Tensor, adjacency: Tensor) -> Tensor:
        nodes = self.projection(continuous)
        if self.convolution:
            nodes = self.convolution(nodes, adjacency)
        if self.attention:
            nodes = self.attention(nodes)
        return self.fusion_norm(self.fusion(nodes, discrete) if self.fusion else nodes)

    def decode_windows(self, windows: Tensor) -> Tensor:
        if self.temporal:
            windows = self.temporal(windows)
        return self.output(windows[:, -1]).squeeze(-1)
