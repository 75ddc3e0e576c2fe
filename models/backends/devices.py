"""Device selection for the neural networks. PyTorch is not imported on a machine that has no GPU."""

import ctypes
import logging
import re
import sys
from functools import cache

from ...transit.errors import ConfigError


def choose_device(requested: str | None) -> str:
    """Validate `requested`. For None, return "cuda" if a GPU works, and "cpu" otherwise."""
    if requested is None:
        return _choose_default_device()
    if requested == "cpu":
        return requested
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", requested)):
        raise ConfigError(f"--device takes cpu, cuda or cuda:N, not {requested!r}")
    if int(match[1] or 0) >= _count_gpus():
        raise ConfigError(f"--device {requested}: PyTorch finds no such GPU here")
    if cause := _probe_device(requested):
        raise ConfigError(f"--device {requested}: CUDA cannot start: {cause}")
    return requested


@cache
def _choose_default_device() -> str:
    if not _count_gpus():
        return "cpu"
    if cause := _probe_device("cuda"):
        logging.getLogger(__name__).warning("Using the CPU, because CUDA cannot start: %s", cause)
        return "cpu"
    return "cuda"


def _count_gpus() -> int:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count()


def _probe_device(device: str) -> str | None:
    """Run one kernel on `device`. Return the first line of the error, or None if it ran.

    The driver also lists a GPU that is out of memory or in exclusive use, or that this PyTorch cannot drive.
    """
    import torch

    try:
        torch.ones(1, device=device).sum().item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return None
