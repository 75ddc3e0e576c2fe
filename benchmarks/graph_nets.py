"""Compares the graph nets, their ablations and baselines on the observed cells of held-out days.

python -m benchmarks.graph_nets DIRECTORY [--sets NAME ...] [--seeds 5] [--published]

Each model's forecasts are cached in DIRECTORY, so an interrupted run resumes.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks import graph_nets_baselines, graph_nets_data
from unbunch.models.graph.forecaster import create_published_net
from unbunch.models.graph.layers import Ablation, Ablations
from unbunch.models.graph.metrics import compute_error_metrics
from unbunch.models.graph.published import compute_published_scores
from unbunch.models.graph.sampling import build_evaluation_slice, build_training_slices
from unbunch.models.graph.series import GraphTask
from unbunch.models.graph.training_loop import GraphTrainingSettings, fit_forecaster
from unbunch.models.graph.windows import GraphWindows, build_windows

# Each data set's loader and maximum epoch count.
DATASETS = {
    "24304-dwell": (partial(graph_nets_data.load_route_24304, GraphTask.DWELL), 2),
    "24304-travel": (partial(graph_nets_data.load_route_24304, GraphTask.TRAVEL), 5),
    "beijing-travel": (graph_nets_data.load_beijing_368, 12),
}

Periods = tuple[list[GraphWindows], GraphWindows, GraphWindows]  # training, validation and test


def build_periods(split: graph_nets_data.SplitSeries) -> Periods:
    series, validate_from, test_from = split.series, split.validate_from, split.test_from
    *training, validation, test = (
        build_windows(series, cells, usual, {})
        for _, usual, cells in (
            *build_training_slices(series, validate_from),
            build_evaluation_slice(series, validate_from, validate_from, test_from),
            build_evaluation_slice(series, validate_from, test_from),
        )
    )
    return training, validation, test


def iter_models(task: GraphTask, periods: Periods, epochs: int, seed_count: int) -> Iterator[tuple[str, int, Callable]]:
    training, validation, test = periods

    def fit_and_predict(seed: int, ablations: Ablations = (), build_net: Callable = create_published_net) -> np.ndarray:
        settings = GraphTrainingSettings(epochs=epochs, seed=seed, ablations=ablations)
        return fit_forecaster(task, training, [validation], settings, build_net=build_net).predict_seconds(test)

    yield "Historical average", 0, lambda: test.usual_seconds
    yield "Last vehicle", 0, lambda: test.last_seconds
    for seed in range(seed_count):
        yield task.net_name, seed, partial(fit_and_predict, seed)
    yield "SVR", 0, partial(graph_nets_baselines.predict_with_svr, *periods)
    yield "Bi-LSTM", 0, partial(fit_and_predict, 0, build_net=graph_nets_baselines.BiLSTM)
    yield "LightGBM", 0, partial(graph_nets_baselines.predict_with_lightgbm, *periods)
    for ablation in Ablation:
        yield f"without {ablation}", 0, partial(fit_and_predict, 0, (ablation,))


def compare_models(name: str, directory: Path, seed_count: int) -> None:
    load, epochs = DATASETS[name]
    split = load()
    periods = build_periods(split)
    cells = periods[-1].cells
    overall, by_node = [], []
    for model, seed, forecast in iter_models(split.series.task, periods, epochs, seed_count):
        file = directory / f"{name} {model} {seed}.npz"
        if not file.exists():
            print(file.stem)
            started_at = time.process_time()
            np.savez(file, forecast=forecast(), cpu_s=time.process_time() - started_at)
        cached = dict(np.load(file))
        metrics = compute_error_metrics(cells.seconds, cached["forecast"])
        overall.append({"model": model, **metrics, "cpu_s": float(cached["cpu_s"])})
        for node in np.unique(cells.node):
            is_node = cells.node == node
            metrics = compute_error_metrics(cells.seconds[is_node], cached["forecast"][is_node])
            by_node.append({"model": model, "node": node, **metrics})
    runs = pd.DataFrame(overall).groupby("model", sort=False)
    nodes = pd.DataFrame(by_node).groupby(["node", "model"], sort=False).mean()
    nodes.to_csv(directory / f"{name}-by-node.csv")
    rmse = nodes["rmse_s"].unstack()
    table = runs.mean().assign(
        rmse_sd=runs["rmse_s"].std(),
        cpu_s=runs["cpu_s"].sum(),
        nodes_better_than_historical=rmse.lt(rmse["Historical average"], axis=0).sum(),
    )
    print(f"\n{name}: {len(cells)} test cells on {len(rmse)} nodes\n{table.round(3).to_string()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sets", nargs="+", choices=list(DATASETS), default=list(DATASETS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--published", action="store_true", help="the paper's protocol, which uses future data")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    arguments.directory.mkdir(parents=True, exist_ok=True)
    for name in arguments.sets:
        if arguments.published:
            rows = compute_published_scores(
                [DATASETS[name][0]().series], GraphTrainingSettings(epochs=12, max_cells=30_000)
            )
            print(f"\n{name}, using future data\n{pd.DataFrame(rows).round(3).to_string(index=False)}")
        else:
            compare_models(name, arguments.directory, arguments.seeds)


if __name__ == "__main__":
    main()
