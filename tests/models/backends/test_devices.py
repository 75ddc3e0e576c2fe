import ctypes

import pytest
import torch

from unbunch.models.backends import devices
from unbunch.transit.errors import InputError


@pytest.fixture
def unusable_gpu(monkeypatch):
    """Mock a driver that lists one GPU, on which no kernel starts."""

    def raise_driver_error(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old\nPlease update it")

    monkeypatch.setattr(ctypes, "CDLL", lambda name: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raise_driver_error)
    devices._choose_default_device.cache_clear()
    yield
    devices._choose_default_device.cache_clear()


def test_default_device_is_cpu_when_cuda_cannot_start(unusable_gpu, caplog):
    assert [devices.choose_device(None) for _ in range(2)] == ["cpu", "cpu"]
    assert caplog.messages == ["Using the CPU, because CUDA cannot start: The NVIDIA driver on your system is too old"]


def test_requested_gpu_that_cannot_start_is_rejected_with_cause(unusable_gpu):
    with pytest.raises(InputError, match=r"^--device cuda: CUDA cannot start: The NVIDIA .* too old$"):
        devices.choose_device("cuda")
