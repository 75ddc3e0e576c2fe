"""Seeded training of one graph net on observed cells, with early stopping on later cells."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ..trainer import ProgressCallback, Recipe
from ..training_loop import fit_net
from .discrete_features import REPORT_COLUMNS
from .forecaster import GraphForecaster, create_published_net
from .layers import Ablations, GraphNet, parse_ablations
from .metrics import compute_error_metrics
from .sampling import BLOCK_TICKS, split_into_blocks
from .series import GraphTask
from .windows import GraphWindows

LEARNING_RATE, BATCH_WINDOWS, EARLY_STOP_EPOCHS = 1e-3, 64, 4
MIN_EPOCH_STEPS = 50  # a short history gets smaller batches
REPORT_DROPOUT = 0.1  # the fraction of batches without weather and traffic, so that the net tolerates an outage


@dataclass(frozen=True)
class GraphTrainingSettings:
    epochs: int = 15
    max_cells: float = 100_000  # a longer history is sampled
    ablations: Ablations = ()
    seed: int = 0
    device: str = "cpu"

    @classmethod
    def derive_from_config(cls, config: Recipe) -> "GraphTrainingSettings":
        epochs = max(2, round(cls.epochs * min(config.effort, 1)))
        return cls(epochs, cls.max_cells * config.effort, parse_ablations(config.ablations), config.seed, config.device)


def fit_forecaster(
    task: GraphTask,
    training: Sequence[GraphWindows],
    validation: Sequence[GraphWindows],
    settings: GraphTrainingSettings,
    progress: ProgressCallback = lambda stage_name, fraction: None,
    build_net: Callable[[GraphTask, Ablations], GraphNet] = create_published_net,
) -> GraphForecaster:
    """Return the forecaster of the best epoch, or an untrained one if none beats the historical average."""
    torch.manual_seed(settings.seed)
    generator = np.random.default_rng(settings.seed)
    forecaster = GraphForecaster(task, build_net(task, settings.ablations)).to(settings.device)
    forecaster.fit_scales(training)
    untrained = deepcopy(forecaster)
    # Single steps are noisy, so the result is the moving average of the weights.
    average = AveragedModel(forecaster, multi_avg_fn=get_ema_multi_avg_fn(0.98))
    averaged = cast(GraphForecaster, average.module)
    optimiser = torch.optim.Adam(forecaster.parameters(), LEARNING_RATE, fused=True)
    optimiser.register_step_pre_hook(lambda *_: _clip_gradients(forecaster))
    optimiser.register_step_post_hook(lambda *_: average.update_parameters(forecaster))
    actual, errors = np.concatenate([part.cells.seconds for part in validation]), []

    def iter_losses(_: int) -> Iterator[torch.Tensor]:
        for batch in _iter_batches(training, generator):
            drops_reports = generator.random() < REPORT_DROPOUT
            yield forecaster.compute_loss([_drop_reports(task, part) for part in batch] if drops_reports else batch)

    def compute_validation_rmse() -> float:
        predicted = np.concatenate([averaged.predict_seconds(part) for part in validation])
        errors.append(compute_error_metrics(actual, predicted)["rmse_s"])
        return errors[-1]

    on_progress = partial(progress, f"Training {task.net_name}")
    fit_net(averaged, optimiser, iter_losses, compute_validation_rmse, settings.epochs, EARLY_STOP_EPOCHS, on_progress)
    usual = np.concatenate([part.usual_seconds for part in validation])
    return (averaged if min(errors) < compute_error_metrics(actual, usual)["rmse_s"] else untrained).eval()


def _iter_batches(training: Sequence[GraphWindows], generator: np.random.Generator) -> Iterator[list[GraphWindows]]:
    blocks = [(index, block) for index, part in enumerate(training) for block in split_into_blocks(part.cells.tick)]
    batch_size = max(1, min(BATCH_WINDOWS // BLOCK_TICKS, len(blocks) // MIN_EPOCH_STEPS))
    order = generator.permutation(len(blocks))
    for first in range(0, len(blocks), batch_size):
        batch_blocks: dict[int, list[np.ndarray]] = {}
        for index, block in (blocks[number] for number in order[first : first + batch_size]):
            batch_blocks.setdefault(index, []).append(block)
        yield [training[index][np.concatenate(cells)] for index, cells in batch_blocks.items()]


def _clip_gradients(forecaster: GraphForecaster) -> None:
    torch.nn.utils.clip_grad_norm_(forecaster.parameters(), 1.0, foreach=True)


def _drop_reports(task: GraphTask, windows: GraphWindows) -> GraphWindows:
    discrete = windows.discrete.copy()
    discrete[..., : len(REPORT_COLUMNS[task])] = 0
    return replace(windows, discrete=discrete)
