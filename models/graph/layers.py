"""The layers that both nets share. Equation numbers are the paper's."""

from collections.abc import Sequence
from enum import StrEnum

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...transit.errors import ConfigError
from .discrete_features import CODE_COUNT, FEATURE_COUNTS
from .series import GraphTask

HEAD_COUNT = 4
EMBEDDING_WIDTH = 4
EMBEDDING_GAIN = 30.0  # embeddings start at zero, and must reach the size of the other features in one epoch


class Ablation(StrEnum):
    """A component that is left out of a net."""

    TEMPORAL = "temporal"
    GCN = "gcn"
    ATTENTION = "attention"
    FUSION = "fusion"


Ablations = tuple[Ablation, ...]


def parse_ablations(names: Sequence[str]) -> Ablations:
    try:
        return tuple(Ablation(name.lower()) for name in names)
    except ValueError:
        raise ConfigError(f"--ablation must be among {', '.join(Ablation)}, not {', '.join(names)}") from None


class GraphNet(nn.Module):
    """A net in two halves, so that overlapping windows share the encoder and only requested cells run the decoder."""

    def encode_ticks(self, continuous: Tensor, discrete: Tensor, adjacency: Tensor) -> Tensor:
        """Encode each tick independently: [tick, node, feature] to [tick, node, width]."""
        raise NotImplementedError

    def decode_windows(self, windows: Tensor) -> Tensor:
        """Decode each cell independently: [cell, WINDOW_TICKS, width] to [cell]."""
        raise NotImplementedError


class GraphConvolution(nn.Module):
    """Equations 6 and 16."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Linear(width, width, bias=False)

    def forward(self, nodes: Tensor, adjacency: Tensor) -> Tensor:
        return torch.relu(adjacency @ self.weight(nodes))


class SpatialAttention(nn.Module):
    """Self-attention among the nodes, with its residual and norm: equations 7 and 8, 17 and 18."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, nodes: Tensor) -> Tensor:
        return self.norm(nodes + apply_attention(*self.query_key_value(nodes).chunk(3, dim=-1)))


class FeatureFusion(nn.Module):
    """Embeds the discrete features and mixes them into the spatial features: equations 9 and 19."""

    def __init__(self, width: int, task: GraphTask) -> None:
        super().__init__()
        feature_count = FEATURE_COUNTS[task]
        self.embedding = nn.Embedding(feature_count * CODE_COUNT, EMBEDDING_WIDTH)
        # A code that does not occur in training then has no effect.
        nn.init.zeros_(self.embedding.weight)
        self.mix = nn.Linear(width + feature_count * EMBEDDING_WIDTH, width)

    def forward(self, nodes: Tensor, discrete: Tensor) -> Tensor:
        first_codes = CODE_COUNT * torch.arange(discrete.shape[-1], device=discrete.device)
        embedded = EMBEDDING_GAIN * self.embedding(discrete + first_codes).flatten(-2)
        return torch.relu(self.mix(torch.cat([nodes, embedded.to(nodes.dtype)], dim=-1)))


def apply_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Apply multi-head attention along the middle axis of [batch, item, width]."""
    query, key, value = (part.float().unflatten(-1, (HEAD_COUNT, -1)).transpose(1, 2) for part in (query, key, value))
    with torch.autocast("cpu", enabled=False):  # products this small are slower in bfloat16
        return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(-2)


def create_output_layer(width: int) -> nn.Linear:
    """Return a linear layer initialised to zero, so that the initial forecast is the historical average."""
    layer = nn.Linear(width, 1)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
