"""Fits the route net twice: without the validation days to choose the epoch count, and then on all days."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ...transit.prediction.etas import Etas
from ...transit.tracking.tracker import TrackingResult
from ..link_statistics import FOLD_COUNT, LOG_OFFSET_S
from ..names import get_link_names
from ..trainer import TooFewExamplesError, TrainingContext, TrainingResult, Weights
from ..training_loop import export_weights, fit_net, run_epoch, use_single_thread
from .examples import UNPERTURBED, RouteExampleCollector, RouteExamples
from .inputs import RouteInputs
from .net import RouteNet

LEARNING_RATE, WEIGHT_DECAY, BATCH_SIZE = 6e-3, 0.3, 128
MAX_EPOCHS, EARLY_STOP_EPOCHS, MAX_EPOCH_STEPS = 20, 5, 150  # an epoch is also at most one pass
VALIDATION_PINGS, CHUNK_SIZE = 8000, 500
HALF_WEIGHT_TRAVERSALS = 2500  # with this few, half of what the net learns is specific to the training days
MIN_EXAMPLES = 50  # labelled pings to fit on, and to validate on


def _compute_pinball_loss(error: torch.Tensor, quantile: float) -> torch.Tensor:
    return torch.maximum(quantile * error, (quantile - 1) * error)


def compute_loss(net: RouteNet, inputs: RouteInputs, seconds: np.ndarray) -> torch.Tensor:
    """Return the quantile loss against `seconds`, scaled by horizon so that near and far stops count equally."""
    median, below, above = net(inputs)
    starts = torch.from_numpy(np.cumsum(inputs.link_counts) - inputs.link_counts).to(median.device)
    actual, base_s = (torch.from_numpy(column).to(median.device) for column in (seconds, inputs.base_s))
    is_labelled, error = ~actual.isnan(), actual.nan_to_num() - median
    low_error, high_error = error.detach() + below, error.detach() - above
    interval_loss = _compute_pinball_loss(low_error, 0.1) + _compute_pinball_loss(high_error, 0.9)
    quantile_loss = 0.5 * _compute_pinball_loss(error, 0.5) + 0.3 * interval_loss
    totals = is_labelled * quantile_loss / (median.detach().clamp(min=0) + 30).sqrt()
    # A link's separate error is a cleaner signal than the cumulative error, which includes all earlier links.
    previous_error = error.roll(1).index_fill(0, starts, 0)
    was_labelled = is_labelled.roll(1).index_fill(0, starts, True)
    link_loss = (error - previous_error) * (is_labelled & was_labelled) / (2.5 * (base_s + LOG_OFFSET_S).sqrt())
    link_loss = torch.nn.functional.smooth_l1_loss(link_loss, torch.zeros_like(link_loss), reduction="none")
    return (totals + 3.5 * link_loss).sum() / is_labelled.sum().clamp(min=1)


def compute_validation_loss(net: RouteNet, examples: RouteExamples, buses: np.ndarray) -> float:
    """Return the loss of the examples at the indices `buses`, computed in chunks that fit the CPU cache."""
    chunks = map(examples.select_buses, np.split(buses, range(CHUNK_SIZE, len(buses), CHUNK_SIZE)))
    results = [(float(compute_loss(net, inputs, seconds)), np.isfinite(seconds).sum()) for inputs, seconds in chunks]
    losses, label_counts = zip(*results, strict=True)
    return float(np.average(losses, weights=label_counts))


class RouteNetFit:
    """One training run. Its result is `averaged_net`, the moving average of the weights, which is more stable."""

    def __init__(self, context: TrainingContext, examples: RouteExamples, buses: np.ndarray, step_count: int) -> None:
        torch.manual_seed(context.config.seed)
        self._generator = np.random.default_rng(context.config.seed)
        self._examples, self._buses, self._step_count = examples, buses, step_count
        self._net = net = RouteNet()
        sample, _ = examples.select_buses(self._generator.permutation(buses)[:VALIDATION_PINGS])
        net.bus_scaler.fit_rows(sample.buses)
        net.link_scaler.fit_rows(sample.links)
        averaged = AveragedModel(net.to(context.config.device), multi_avg_fn=get_ema_multi_avg_fn(1 - 1 / step_count))
        assert isinstance(averaged.module, RouteNet)
        self.averaged_net = averaged.module
        signal_weights = [net.bus_shares, net.link_shares]
        other_weights = [weights for name, weights in net.named_parameters() if not name.endswith("_shares")]
        groups = [{"params": other_weights}, {"params": signal_weights, "weight_decay": 0.0}]
        self.optimiser = torch.optim.AdamW(groups, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        self.optimiser.register_step_post_hook(lambda *_: averaged.update_parameters(net))

    def iter_losses(self, _: int) -> Iterator[torch.Tensor]:
        for buses in self._generator.choice(self._buses, (self._step_count, BATCH_SIZE)):
            yield compute_loss(self._net, *self._examples.select_buses(buses))


class RouteTrainer:
    def __init__(self, context: TrainingContext) -> None:
        self._context, self._collector = context, RouteExampleCollector(context)

    def observe_batch(self, tracking: TrackingResult, etas: Etas) -> None:
        self._collector.observe_batch(tracking, etas)

    def fit_weights(self) -> TrainingResult:
        with use_single_thread():
            held_out, final = self._fit_nets()
        return TrainingResult(self._build_weights(held_out, FOLD_COUNT), self._build_weights(final, None))

    def _fit_nets(self) -> tuple[RouteNet, RouteNet]:
        """Return the net fitted without the validation days, and the net fitted on all days."""
        context, examples = self._context, self._collector.read_examples()
        labelled = np.flatnonzero(np.logical_or.reduceat(np.isfinite(examples.seconds), examples.starts))
        is_validation = examples.time[labelled] >= context.validation_from
        training = labelled[~is_validation]
        validation = labelled[is_validation & (examples.variant[labelled] == UNPERTURBED)]
        if min(len(training), len(validation)) < MIN_EXAMPLES:
            raise TooFewExamplesError
        step_count = max(min(round(MAX_EPOCH_STEPS * context.config.effort), len(training) // BATCH_SIZE), 10)
        held_out = RouteNetFit(context, examples, training, step_count)
        sample = validation[:: 1 + len(validation) // VALIDATION_PINGS]
        epoch_count = fit_net(
            held_out.averaged_net,
            held_out.optimiser,
            held_out.iter_losses,
            lambda: compute_validation_loss(held_out.averaged_net, examples, sample),
            MAX_EPOCHS,
            EARLY_STOP_EPOCHS,
            partial(context.progress, "Training the route model"),
        )
        final = RouteNetFit(context, examples, labelled, step_count * len(labelled) // len(training))
        for epoch in range(epoch_count):
            context.progress("Training it on all days", epoch / epoch_count)
            run_epoch(final.averaged_net, final.optimiser, final.iter_losses(epoch))
        return held_out.averaged_net, final.averaged_net

    def _build_weights(self, net: RouteNet, excluded_fold: int | None) -> Weights:
        network_index, traversal_count = self._context.network_index, self._context.link_statistics.count_traversals()
        net.shrink_to_initial(traversal_count / (traversal_count + HALF_WEIGHT_TRAVERSALS))
        metadata = {
            "timezone": network_index.network.timezone,
            "timetabled": self._collector.has_timetable,
            "links": get_link_names(network_index),
        }
        profiles = structured_to_unstructured(self._context.link_statistics.compute_profiles(excluded_fold))
        profiles = profiles.clip(max=60_000, out=profiles).astype(np.float16)
        return Weights({**export_weights(net), "profiles": profiles}, metadata)
