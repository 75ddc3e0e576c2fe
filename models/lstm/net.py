"""The net as published: a route embedding, two LSTM layers and a linear output, in minutes."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from .features import EMBEDDING_WIDTH, FEATURE_COUNT, HIDDEN_WIDTH


class MultiRouteLstm(nn.Module):
    def __init__(self, route_count: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(route_count, EMBEDDING_WIDTH)
        self.lstm = nn.LSTM(EMBEDDING_WIDTH + FEATURE_COUNT, HIDDEN_WIDTH, num_layers=2, dropout=0.2, batch_first=True)
        self.output = nn.Linear(HIDDEN_WIDTH, 1)

    @classmethod
    def load_weights(cls, arrays: Mapping[str, np.ndarray]) -> "MultiRouteLstm":
        net = cls(len(arrays["embedding.weight"]))
        net.load_state_dict({name: torch.tensor(arrays[name]) for name in net.state_dict()})
        return net.eval()

    def forward(self, routes: torch.Tensor, windows: torch.Tensor) -> torch.Tensor:
        embedded = self.embedding(routes)[:, None].expand(-1, windows.shape[1], -1)
        hidden, _ = self.lstm(torch.cat((embedded, windows), dim=2))
        return self.output(hidden[:, -1].relu())[:, 0]

    @torch.no_grad()
    def predict_minutes(self, routes: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """Return the minutes to the next stop, with one transfer each way and chunks sized for the device."""
        device = self.output.weight.device
        chunk_size = 512 if device.type == "cpu" else 65_536
        chunks = (torch.from_numpy(array).to(device).split(chunk_size) for array in (routes, windows))
        return torch.cat([self(*chunk) for chunk in zip(*chunks, strict=True)]).cpu().numpy()
