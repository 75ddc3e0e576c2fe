from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.graph_series import MONDAY, create_series
from unbunch.models.graph.discrete_features import build_vocabulary
from unbunch.models.graph.layers import Ablation
from unbunch.models.graph.metrics import compute_error_metrics
from unbunch.models.graph.published import compute_published_scores
from unbunch.models.graph.sampling import build_evaluation_slice, build_training_slices, sample_windows
from unbunch.models.graph.series import GraphTask
from unbunch.models.graph.training_loop import GraphTrainingSettings, fit_forecaster

SPLIT = MONDAY + 600 * 220


def fit_on_series(series, **settings):
    vocabulary = build_vocabulary(series[0].conditions, SPLIT)
    training = sample_windows(
        [part for item in series for part in build_training_slices(item, SPLIT)], vocabulary, 1e6, 0
    )
    validation = sample_windows([build_evaluation_slice(item, SPLIT, SPLIT) for item in series], vocabulary, 1e6, 0)
    return fit_forecaster(
        series[0].task, training, validation, GraphTrainingSettings(**{"epochs": 1} | settings)
    ), validation


def compute_relative_rmse(forecaster, windows):
    net_errors, usual_errors = (
        compute_error_metrics(windows.cells.seconds, item)
        for item in (forecaster.predict_seconds(windows), windows.usual_seconds)
    )
    return net_errors["rmse_s"] / usual_errors["rmse_s"]


@pytest.mark.parametrize("task", GraphTask)
def test_one_net_learns_the_weather_on_routes_of_different_lengths(task):
    routes = [create_series(task, nodes, seed=nodes, rain_factor=2) for nodes in (2, 5)]
    forecaster, validation = fit_on_series(routes, epochs=3)
    assert max(compute_relative_rmse(forecaster, route) for route in validation) < 0.6
    batched, separate = (
        forecaster.predict_corrections(validation),
        [forecaster.predict_corrections([item])[0] for item in validation],
    )
    np.testing.assert_allclose(np.concatenate(batched), np.concatenate(separate), atol=1e-5)


def test_net_without_fusion_matches_historical_average():
    forecaster, (validation,) = fit_on_series([create_series(rain_factor=2)], epochs=2, ablations=(Ablation.FUSION,))
    assert 0.9 < compute_relative_rmse(forecaster, validation) <= 1


def test_seed_determines_weights():
    first, again, other = (
        fit_on_series([create_series(rain_factor=2)], seed=seed)[0].net.projection.weight for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("task", GraphTask)
def test_a_net_trained_on_the_gpu_forecasts_the_same_on_the_cpu(task):
    forecaster, (validation,) = fit_on_series([create_series(task, rain_factor=2)], epochs=3, device="cuda")
    assert compute_relative_rmse(forecaster, validation) < 0.7
    np.testing.assert_allclose(
        forecaster.predict_seconds(validation), forecaster.cpu().predict_seconds(validation), atol=0.1
    )


def test_the_published_protocol_rewards_copying_a_cell_even_in_pure_noise():
    series = replace(create_series(), task=GraphTask.DWELL)
    rows = {
        row["model"]: row for row in compute_published_scores([series], GraphTrainingSettings(epochs=1, max_cells=400))
    }
    assert list(rows) == ["STGCN-Trans", "historical average", "previous cell"]
    assert rows["previous cell"]["rmse_s"] < 0.3 * rows["historical average"]["rmse_s"]


def test_error_metrics_match_paper_and_mape_excludes_zeros():
    actual = compute_error_metrics(np.array([0.0, 10, 20]), np.array([1.0, 12, 18]))
    assert actual == pytest.approx({"rmse_s": 3**0.5, "mae_s": 5 / 3, "mape": 0.15})
