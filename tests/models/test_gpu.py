import numpy as np
import pytest
import torch

from tests.support import synthetic, trained_model
from unbunch.models.trainer import Recipe
from unbunch.streams.engine import Engine
from unbunch.streams.training.pipeline import train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def test_nets_trained_on_the_gpu_give_the_same_etas_on_both_devices():
    days, (batch,) = (
        trained_model.simulate_days(),
        synthetic.split_batches(trained_model.simulate_days(1, first_day=4).pings, []),
    )
    model = train(lambda: trained_model.split_into_batches(days.pings), days.network, Recipe(device="cuda", effort=0.2))
    assert set(model.weights) == {"route", "lstm"}
    for name in model.weights:
        cpu, gpu = (
            Engine(model.network, predictor=model.create_predictor(name, device)).process_batch(batch).etas
            for device in ("cpu", "cuda")
        )
        np.testing.assert_allclose(gpu[2:], cpu[2:], atol=1)
