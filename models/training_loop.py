"""The PyTorch training loop that all models share, with progress reports and early stopping."""

from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import torch


def fit_net(
    net: torch.nn.Module,
    optimiser: torch.optim.Optimizer,
    iter_losses: Callable[[int], Iterable[torch.Tensor]],
    compute_validation_loss: Callable[[], float],
    max_epochs: int,
    early_stop_epochs: int,
    on_progress: Callable[[float], None],
) -> int:
    """Train `net` for up to `max_epochs`, restore its best weights, and return that epoch's 1-based number.

    `iter_losses(epoch)` yields the loss of each batch. Training stops after `early_stop_epochs` epochs with no
    improvement.
    """
    best_loss, best_epoch, best_weights = np.inf, 0, deepcopy(net.state_dict())
    for epoch in range(max_epochs):
        on_progress(epoch / max_epochs)
        run_epoch(net, optimiser, iter_losses(epoch))
        with torch.no_grad():
            loss = compute_validation_loss()
        if loss < best_loss:
            best_loss, best_epoch, best_weights = loss, epoch, deepcopy(net.state_dict())
        elif epoch - best_epoch >= early_stop_epochs:
            break
    net.load_state_dict(best_weights)
    return best_epoch + 1


def run_epoch(net: torch.nn.Module, optimiser: torch.optim.Optimizer, losses: Iterable[torch.Tensor]) -> None:
    """Take one optimiser step for each of `losses`, and leave `net` in evaluation mode."""
    net.train()
    for loss in losses:
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    net.eval()


@contextmanager
def use_single_thread() -> Generator[None]:
    """Limit PyTorch to one thread within the block, for a net whose steps are too small to gain from more.

    The entry point cannot set this, because the other nets train on all threads in the same process.
    """
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def export_weights(net: torch.nn.Module) -> dict[str, np.ndarray]:
    """Return a copy of the state dict of `net` as NumPy arrays."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in net.state_dict().items()}
