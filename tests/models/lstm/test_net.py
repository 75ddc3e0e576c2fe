import numpy as np
import pytest
import torch

from unbunch.models.lstm.features import MAX_Z_SCORE
from unbunch.models.lstm.fixed_point import FixedPointLstm
from unbunch.models.lstm.net import MultiRouteLstm
from unbunch.models.training_loop import export_weights


def generate_inputs(count):
    generator = np.random.default_rng(0)
    return generator.integers(20, size=count, dtype=np.int32), generator.normal(size=(count, 3, 6)).astype("f4")


def create_high_variance_net():
    """Return a net whose outputs span ten minutes, as they do on a rarely polled feed."""
    torch.manual_seed(0)
    net = MultiRouteLstm(20).eval()
    for weights in net.lstm.parameters():
        weights.data *= 4
    net.output.weight.data *= 20
    return net


def test_lstm_has_published_parameter_count():
    assert sum(weights.numel() for weights in MultiRouteLstm(20).parameters()) == 206_113


@pytest.mark.parametrize("count", [1, 7, 1000])
def test_fixed_point_is_within_a_second_of_float(count):
    net = create_high_variance_net()
    assert np.ptp(net.predict_minutes(*generate_inputs(200))) > 5
    actual = FixedPointLstm(export_weights(net)).predict_minutes(*generate_inputs(count))
    np.testing.assert_allclose(actual, net.predict_minutes(*generate_inputs(count)), atol=1 / 60)


def test_no_input_overflows_a_sum():
    net = create_high_variance_net()
    for weights in net.lstm.parameters():
        weights.data.abs_()
    routes, windows = generate_inputs(20)
    windows[:] = MAX_Z_SCORE
    actual = FixedPointLstm(export_weights(net)).predict_minutes(routes, windows)
    np.testing.assert_allclose(actual, net.predict_minutes(routes, windows), atol=1 / 60)
