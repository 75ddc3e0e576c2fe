from dataclasses import replace

import numpy as np
import pytest

from tests.support.graph_series import MONDAY, create_series
from unbunch.models.graph.adjacency import build_stop_graph
from unbunch.models.graph.continuous_features import compute_continuous_features
from unbunch.models.graph.discrete_features import build_vocabulary
from unbunch.models.graph.published import interpolate_cells
from unbunch.models.graph.sampling import build_training_slices, sample_windows
from unbunch.models.graph.series import GraphTask, GridCells, NodeObservations, PatternSeries, get_observed_cells
from unbunch.models.graph.usual_times import UsualTimes
from unbunch.models.graph.windows import build_windows
from unbunch.transit.timestamps import to_seconds


def create_single_node_series(task, *buses):
    """Build a series from `buses`, each (start, duration, known_at) in seconds from MONDAY."""
    start, seconds, known_at = np.array(buses, float).T
    return PatternSeries(
        task,
        build_stop_graph(1),
        NodeObservations(np.zeros(len(buses), int), MONDAY + start, MONDAY + known_at, seconds),
    )


def test_features_include_latest_known_bus_and_its_age():
    series = create_single_node_series(GraphTask.TRAVEL, (0, 50, 60), (100, 90, 700))
    features = compute_continuous_features(
        series, UsualTimes.fit_series(series, np.inf), MONDAY + np.array([300, 600, 900])
    )
    np.testing.assert_allclose(np.expm1(features[:, 0, 0]), [50, 50, 90], rtol=1e-5)
    np.testing.assert_allclose(60 * np.expm1(features[:, 0, 1]), [240, 540, 200], rtol=1e-5)


def test_dwell_has_its_rolling_statistics():
    series = create_single_node_series(GraphTask.DWELL, (0, 99, 100), (400, 9, 450), (500, 19, 550), (590, 500, 1100))
    features = compute_continuous_features(series, UsualTimes.fit_series(series, np.inf), MONDAY + np.array([600]))
    recent = np.log([10, 20])
    expected = [recent.mean(), recent.std(), recent.max(), np.log([100, 10, 20]).mean()]
    np.testing.assert_allclose(features[0, 0, -4:], expected, rtol=1e-5)


@pytest.mark.parametrize("task", GraphTask)
def test_removing_everything_after_a_tick_changes_none_of_its_features(task):
    series = create_series(task, rain_factor=2)
    usual, vocabulary = UsualTimes.fit_series(series, MONDAY + 40_000), build_vocabulary(series.conditions, np.inf)
    for tick in task.get_previous_tick(MONDAY + np.arange(60_000, 61_300, 130)):
        now, cells = series.get_tick_times(tick), GridCells.create_unlabelled(np.array([tick]), series.node_count)
        truncated = replace(
            series,
            observations=series.observations[series.observations.known_at <= now],
            conditions=series.conditions.filter(to_seconds(series.conditions["time"]) < now),
        )
        expected, actual = (build_windows(item, cells, usual, vocabulary) for item in (truncated, series))
        np.testing.assert_array_equal(actual.continuous, expected.continuous)
        np.testing.assert_array_equal(actual.discrete, expected.discrete)
        assert actual.discrete[..., 0].all()


def test_a_target_is_the_mean_of_the_buses_that_start_after_the_tick():
    series = create_single_node_series(GraphTask.TRAVEL, (10, 50, 60), (300, 70, 370), (910, 30, 2000))
    cells = get_observed_cells(series)
    assert (list(series.get_tick_times(cells.tick) - MONDAY), list(cells.seconds)) == ([0, 900], [60, 30])
    assert len(get_observed_cells(series, end_time=MONDAY + 1000)) == 1


def test_only_the_published_grid_fills_cells_from_later_buses():
    cells = get_observed_cells(
        interpolate_cells(create_single_node_series(GraphTask.TRAVEL, (10, 60, 70), (910, 30, 940)))
    )
    assert list(cells.seconds) == [60, 50, 40, 30]


def test_usual_times_exclude_the_training_day():
    series = create_single_node_series(
        GraphTask.TRAVEL, (36_000, 40, 36_040), (122_400, 80, 122_480), (208_800, 999, 209_900)
    )
    parts = sample_windows(build_training_slices(series, MONDAY + 200_000), {}, 100, seed=0)
    assert [(*part.cells.seconds, *part.usual_seconds) for part in parts] == [(40, 80), (80, 40)]


def test_a_long_history_is_sampled():
    series = create_series()
    parts = sample_windows(
        build_training_slices(series, np.inf), build_vocabulary(series.conditions, 0), max_cells=200, seed=0
    )
    assert 180 <= sum(map(len, parts)) <= 230
