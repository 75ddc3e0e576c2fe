"""The graph paper's evaluation protocol. It uses future data: empty cells are interpolated, and then scored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..trainer import ProgressCallback, Recipe
from .collector import TimingCollector
from .discrete_features import build_vocabulary
from .metrics import compute_error_metrics
from .sampling import build_evaluation_slice, build_training_slices, sample_windows
from .series import GraphTask, NodeObservations, PatternSeries, get_observed_cells
from .training_loop import GraphTrainingSettings, fit_forecaster

SPLITS = (0.64, 0.8)
MAX_IDLE_S = 3600.0  # the grid skips longer intervals with no bus on the pattern
MAX_CELLS = 4_000_000  # bounds memory: beyond it, only the busiest patterns are evaluated


def interpolate_cells(series: PatternSeries) -> PatternSeries:
    """Return `series` with one observation in every cell, interpolated between the observed cells of its node."""
    cells = get_observed_cells(series)
    observed_ticks = np.unique(cells.tick)
    intervals = np.split(observed_ticks, 1 + np.flatnonzero(np.diff(observed_ticks) * series.task.step_s > MAX_IDLE_S))
    ticks = np.concatenate([np.arange(interval[0], interval[-1] + 1) for interval in intervals])
    nodes = np.unique(cells.node)
    cells_by_node = (cells[cells.node == node] for node in nodes)
    seconds = np.concatenate([np.interp(ticks, node_cells.tick, node_cells.seconds) for node_cells in cells_by_node])
    ends = np.tile(series.get_tick_times(ticks + 1), len(nodes))
    filled = NodeObservations(np.repeat(nodes, len(ticks)), ends - series.task.step_s / 2, ends, seconds)
    return replace(series, observations=filled)


def compute_published_scores(
    series: Sequence[PatternSeries],
    settings: GraphTrainingSettings,
    progress: ProgressCallback = lambda stage_name, fraction: None,
) -> list[dict[str, Any]]:
    """Score one task's net, the historical average and the previous cell's value, on a 64/16/20 split."""
    grids: list[PatternSeries] = []
    for pattern_series in sorted(series, key=lambda pattern_series: -len(pattern_series.observations)):
        if sum(len(grid.observations) for grid in grids) < MAX_CELLS:
            grids.append(interpolate_cells(pattern_series))
    task = grids[0].task
    validate_from, test_from = np.quantile(np.concatenate([grid.observations.start for grid in grids]), SPLITS)
    grids = [grid for grid in grids if grid.observations.known_at.min() < validate_from]
    if not grids:
        return []
    vocabulary = build_vocabulary(grids[0].conditions, validate_from)
    training, validation, test = (
        sample_windows(parts, vocabulary, fraction * settings.max_cells, settings.seed)
        for parts, fraction in (
            ([part for grid in grids for part in build_training_slices(grid, validate_from)], 1),
            ([build_evaluation_slice(grid, validate_from, validate_from, test_from) for grid in grids], 0.25),
            ([build_evaluation_slice(grid, validate_from, test_from) for grid in grids], 0.5),
        )
    )
    if not (training and validation and test):
        return []
    forecaster = fit_forecaster(task, training, validation, settings, progress)
    actual = np.concatenate([part.cells.seconds for part in test])
    forecasts = {
        task.net_name: [forecaster.predict_seconds(part) for part in test],
        "historical average": [part.usual_seconds for part in test],
        "previous cell": [part.last_seconds for part in test],
    }
    metrics = {model: compute_error_metrics(actual, np.concatenate(parts)) for model, parts in forecasts.items()}
    return [{"task": task.value, "model": model, "cells": len(actual), **metrics[model]} for model in metrics]


def evaluate_graph_nets(collector: TimingCollector, config: Recipe, progress: ProgressCallback) -> list[dict[str, Any]]:
    """Score each task on the timings in `collector`. A feed that does not resolve dwell has only full link times."""
    settings = GraphTrainingSettings.derive_from_config(config)
    tasks = (list(collector.build_series(task).values()) for task in GraphTask)
    return [row for series in tasks if series for row in compute_published_scores(series, settings, progress)]
