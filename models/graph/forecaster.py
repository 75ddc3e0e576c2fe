"""A graph net with its feature scaling and loss, which maps windows to the seconds that the next bus will take."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...transit.schedule.service_day import DAY_S
from . import continuous_features
from .dstgcn import DSTGCN
from .layers import Ablations, GraphNet
from .series import GraphTask
from .stgcn_trans import STGCNTrans
from .windows import GraphWindows

DECODE_CHUNK_CELLS = 256  # the Transformer's widest layer then fits the CPU cache
BATCH_CELLS = 2048
MAX_CORRECTION = 2.0  # in log units


def create_published_net(task: GraphTask, ablations: Ablations = ()) -> GraphNet:
    return DSTGCN(ablations) if task is GraphTask.TRAVEL else STGCNTrans(ablations)


class GraphForecaster(nn.Module):
    """Wraps a net whose output is a log correction to the node's usual time.

    One set of weights can therefore serve a 20-second link and a 5-minute one, on any route.
    """

    minimum: Tensor
    extent: Tensor
    centre: Tensor
    gain: Tensor
    error_unit: Tensor

    def __init__(self, task: GraphTask, net: GraphNet) -> None:
        super().__init__()
        self.task, self.net = task, net
        for name in ("minimum", "extent", "centre", "gain"):
            self.register_buffer(name, torch.ones(continuous_features.FEATURE_COUNTS[task]))
        self.register_buffer("error_unit", torch.ones(()))

    def fit_scales(self, training: Sequence[GraphWindows]) -> None:
        features = np.concatenate([part.continuous.reshape(-1, len(self.minimum)) for part in training])
        self.minimum.copy_(self._convert_array(features.min(axis=0)))
        self.extent.copy_(self._convert_array(np.ptp(features, axis=0)).clamp(min=1e-6))
        scaled = self._apply_min_max(self._convert_array(features))
        self.centre.copy_(scaled.mean(dim=0))
        self.gain.copy_((self.extent > 1e-6) / scaled.std(dim=0, correction=0).clamp(min=0.05))
        ticks = np.concatenate([part.cells.tick for part in training])
        if np.ptp(ticks) * self.task.step_s < 14 * DAY_S:
            # With a weekday seen only once, the net would overfit that day.
            self.gain[continuous_features.WEEKDAY_FEATURES] = 0
        errors = self._compute_errors(training, torch.zeros(sum(map(len, training)), device=self.gain.device))
        # Smooth L1 turns linear at one unit, which the paper puts at the 95th percentile of the residuals.
        self.error_unit.fill_(max(float(np.quantile(errors.abs().cpu().numpy(), 0.95)), 1e-3))

    def forward(self, batch: Sequence[GraphWindows]) -> Tensor:
        """Return the log correction of each cell. Patterns are encoded separately, and decoded together."""
        sequences = []
        for part in batch:
            # Centring is an affine map that the first layer could learn, but learns slowly.
            continuous = (self._apply_min_max(self._convert_array(part.continuous)) - self.centre) * self.gain
            discrete = torch.as_tensor(part.discrete, device=continuous.device).long()
            encoded = self.net.encode_ticks(continuous, discrete, self._convert_array(part.adjacency))
            indices = torch.as_tensor(part.rows * len(part.adjacency) + part.cells.node[:, None], device=encoded.device)
            sequences.append(functional.embedding(indices, encoded.flatten(0, 1)))
        return self._decode_sequences(torch.cat(sequences)).clamp(-MAX_CORRECTION, MAX_CORRECTION)

    def compute_loss(self, batch: Sequence[GraphWindows]) -> Tensor:
        """Return the squared error in seconds for travel (eq. 15), or the smooth L1 of the logarithm for dwell."""
        errors = self._compute_errors(batch, self(batch)) / self.error_unit
        if self.task is GraphTask.TRAVEL:
            return errors.square().mean()
        return functional.smooth_l1_loss(errors, torch.zeros_like(errors))

    @torch.no_grad()
    def predict_corrections(self, parts: Sequence[GraphWindows]) -> list[np.ndarray]:
        """Return the log corrections for the cells of each of `parts`, which are merged or split to fit BATCH_CELLS."""
        outputs, batch = [np.zeros(0, np.float32)], []
        for number, part in enumerate(parts, start=1):
            for chunk in np.array_split(np.arange(len(part)), 1 + len(part) // BATCH_CELLS):
                batch.append(part[chunk])
                if sum(map(len, batch)) >= BATCH_CELLS / 2 or number == len(parts):
                    outputs.append(self(batch).cpu().numpy())
                    batch = []
        return np.split(np.concatenate(outputs), np.cumsum([len(part) for part in parts]))[:-1]

    def predict_seconds(self, windows: GraphWindows) -> np.ndarray:
        """Return the seconds of each cell. Dwell corrections scale the arithmetic mean, which removes the log bias."""
        return windows.usual_seconds * np.exp(self.predict_corrections([windows])[0])

    def _decode_sequences(self, sequences: Tensor) -> Tensor:
        if not (self.training and self.task is GraphTask.DWELL and _has_bfloat16(sequences.device)):
            return torch.cat([self.net.decode_windows(chunk) for chunk in sequences.split(DECODE_CHUNK_CELLS)])
        # Every new shape compiles new bfloat16 kernels, so padding limits the number of shapes.
        padded = functional.pad(sequences, (0, 0, 0, 0, 0, -len(sequences) % 16))
        with torch.autocast("cpu", torch.bfloat16):
            outputs = [self.net.decode_windows(chunk) for chunk in padded.split(DECODE_CHUNK_CELLS)]
        return torch.cat(outputs)[: len(sequences)].float()

    def _compute_errors(self, batch: Sequence[GraphWindows], corrections: Tensor) -> Tensor:
        actual = self._convert_array(np.concatenate([part.cells.seconds for part in batch]))
        if self.task is GraphTask.TRAVEL:
            usual_seconds = self._convert_array(np.concatenate([part.usual_seconds for part in batch]))
            return actual - usual_seconds * corrections.exp()
        usual_logarithm = self._convert_array(np.concatenate([part.usual_logarithm for part in batch]))
        return actual.log1p() - usual_logarithm - corrections

    def _apply_min_max(self, features: Tensor) -> Tensor:
        """Scale `features` by their training range (eq. 2), and clamp values outside it."""
        return ((features - self.minimum) / self.extent).clamp(0, 1)

    def _convert_array(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.gain.device)


def _has_bfloat16(device: torch.device) -> bool:
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
