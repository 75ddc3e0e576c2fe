import numpy as np
import pytest
import torch

from unbunch.models.graph import continuous_features, discrete_features
from unbunch.models.graph.adjacency import build_link_graph, build_stop_graph
from unbunch.models.graph.forecaster import create_published_net
from unbunch.models.graph.layers import Ablation, parse_ablations
from unbunch.models.graph.series import WINDOW_TICKS, GraphTask
from unbunch.models.graph.stgcn_trans import FEEDFORWARD_WIDTH, WIDTH, Transformer
from unbunch.transit.errors import InputError


@pytest.mark.parametrize(("task", "published"), [(GraphTask.TRAVEL, 47_000), (GraphTask.DWELL, 584_000)])
def test_the_nets_have_the_published_size(task, published):
    assert sum(part.numel() for part in create_published_net(task).parameters()) == pytest.approx(published, rel=0.015)


def test_links_are_weighted_by_a_gaussian_of_their_distance():
    graph = build_link_graph(np.array([100.0, 100, 400]))  # midpoints 100 and 250 apart, and a bandwidth of 200
    weights = graph / np.sqrt(np.outer(graph.diagonal(), graph.diagonal()))
    near, far = np.exp(-(100**2) / 80_000), np.exp(-(250**2) / 80_000)
    np.testing.assert_allclose(weights, [[1, near, 0], [near, 1, far], [0, far, 1]], rtol=1e-5)


def test_stop_graph_has_equal_weights_and_closes_loops():
    np.testing.assert_allclose(build_stop_graph(3)[0], [1 / 2, 6**-0.5, 0], rtol=1e-6)
    np.testing.assert_allclose(build_stop_graph(4, is_ring=True)[0], [1 / 3, 1 / 3, 0, 1 / 3], rtol=1e-6)


def test_transformer_matches_last_state_of_pytorch_encoder():
    torch.manual_seed(0)
    transformer, windows = Transformer(), torch.randn(5, WINDOW_TICKS, WIDTH)
    assert transformer.positions[3, 2:4].tolist() == pytest.approx(
        [wave(3 / 10_000 ** (2 / WIDTH)) for wave in (np.sin, np.cos)]
    )
    expected = windows + transformer.positions
    for layer in (transformer.first, transformer.second):
        reference = torch.nn.TransformerEncoderLayer(WIDTH, 4, FEEDFORWARD_WIDTH, dropout=0, batch_first=True)
        reference.self_attn.in_proj_weight.data = torch.cat([layer.query.weight, layer.key_value.weight])
        reference.self_attn.in_proj_bias.data = torch.cat([layer.query.bias, layer.key_value.bias])
        reference.self_attn.out_proj, reference.linear1, reference.linear2 = layer.merge, *layer.feedforward[::2]
        expected = reference(expected)
    torch.testing.assert_close(transformer(windows)[:, 0], expected[:, -1], atol=1e-5, rtol=0)


def find_inputs_affecting_first_node(task, ablations):
    torch.manual_seed(0)
    net = create_published_net(task, ablations)
    for parameter in net.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.3)
    graph = torch.from_numpy(build_stop_graph(5))

    def compute_output(tick=None, node=0, weather=0):
        continuous = torch.ones(WINDOW_TICKS, 5, continuous_features.FEATURE_COUNTS[task])
        discrete = torch.full((WINDOW_TICKS, 5, discrete_features.FEATURE_COUNTS[task]), weather)
        if tick is not None:
            continuous[tick, node] = -3
        return net.decode_windows(net.encode_ticks(continuous, discrete, graph)[None, :, 0]).item()

    changed = {
        "past": compute_output(2),
        "next": compute_output(-1, 1),
        "far": compute_output(-1, 4),
        "weather": compute_output(weather=1),
    }
    return {name for name, value in changed.items() if value != compute_output()}


@pytest.mark.parametrize("task", GraphTask)
@pytest.mark.parametrize(
    ("ablations", "lost"),
    [
        ((), set()),
        (("temporal",), {"past"}),
        (("attention",), {"far"}),
        (("gcn",), set()),
        (("gcn", "attention"), {"next", "far"}),
        (("fusion",), {"weather"}),
    ],
)
def test_ablation_removes_dependence_on_its_inputs(task, ablations, lost):
    assert (
        find_inputs_affecting_first_node(task, parse_ablations(ablations)) == {"past", "next", "far", "weather"} - lost
    )


def test_unknown_ablation_error_lists_valid_names():
    with pytest.raises(InputError, match=", ".join(Ablation)):
        parse_ablations(["lstm"])
