"""Whether the graph nets use weather and traffic, on a simulated Hohhot-like route tracked from its pings.

python -m benchmarks.graph_nets_simulated
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from benchmarks.datasets import iter_batches
from unbunch.models.graph.collector import TimingCollector
from unbunch.models.graph.discrete_features import build_vocabulary
from unbunch.models.graph.layers import Ablation
from unbunch.models.graph.metrics import compute_error_metrics
from unbunch.models.graph.sampling import build_evaluation_slice, build_training_slices, sample_windows
from unbunch.models.graph.series import GraphTask, PatternSeries
from unbunch.models.graph.training_loop import GraphTrainingSettings, fit_forecaster
from unbunch.replay.conditions import attach_conditions
from unbunch.sim.history import simulate_history
from unbunch.transit.conditions import TRAFFIC_COLUMNS, WEATHER_COLUMNS
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.settings import TrackingSettings
from unbunch.transit.timestamps import to_seconds
from unbunch.transit.tracking.tracker import Tracker

TRAINING_DAYS, VALIDATION_DAYS, TEST_DAYS = 8, 2, 4
EPOCHS = {GraphTask.TRAVEL: 8, GraphTask.DWELL: 4}


def shuffle_reports(conditions: pa.Table, columns: tuple[str, ...]) -> pa.Table:
    """Permute `columns` across the reports. Unlike an outage, this keeps the inputs in the training distribution."""
    rows, reporting = np.arange(len(conditions)), conditions[columns[0]].is_valid().to_numpy()
    rows[reporting] = np.random.default_rng(0).permutation(rows[reporting])
    return pa.table(
        {name: conditions[name].take(rows) if name in columns else conditions[name] for name in conditions.column_names}
    )


def compare_report_variants(
    task: GraphTask, series: list[PatternSeries], validate_from: float, test_from: float
) -> pd.DataFrame:
    reports = series[0].conditions
    vocabulary = build_vocabulary(reports, validate_from)

    def build_evaluation_windows(start_time: float, end_time: float = np.inf, conditions: pa.Table = reports) -> list:
        parts = [
            build_evaluation_slice(replace(item, conditions=conditions), validate_from, start_time, end_time)
            for item in series
        ]
        return sample_windows(parts, vocabulary, np.inf, 0)

    training_slices = [part for item in series for part in build_training_slices(item, validate_from)]
    training, test = sample_windows(training_slices, vocabulary, np.inf, 0), build_evaluation_windows(test_from)
    full, unfused = (
        fit_forecaster(
            task,
            training,
            build_evaluation_windows(validate_from, test_from),
            GraphTrainingSettings(EPOCHS[task], ablations=ablations),
        )
        for ablations in ((), (Ablation.FUSION,))
    )
    shuffled_weather = shuffle_reports(reports, WEATHER_COLUMNS)
    shuffled_traffic = shuffle_reports(reports, TRAFFIC_COLUMNS)
    trials = {
        task.net_name: (full, test),
        "weather shuffled": (full, build_evaluation_windows(test_from, conditions=shuffled_weather)),
        "traffic shuffled": (full, build_evaluation_windows(test_from, conditions=shuffled_traffic)),
        "reports withheld": (full, build_evaluation_windows(test_from, conditions=reports[:0])),
        "trained without fusion": (unfused, test),
    }
    forecasts = {name: [net.predict_seconds(part) for part in parts] for name, (net, parts) in trials.items()}
    forecasts["historical average"] = [part.usual_seconds for part in test]
    actual = np.concatenate([part.cells.seconds for part in test])
    return pd.DataFrame(
        {name: compute_error_metrics(actual, np.concatenate(parts)) for name, parts in forecasts.items()}
    ).T


def main() -> None:
    torch.set_num_threads(1)
    history = simulate_history("hohhot", day_count=TRAINING_DAYS + VALIDATION_DAYS + TEST_DAYS, seed=1)
    first_day_start = to_seconds(history.pings["time"]).min() - 3 * 3600
    validate_from, test_from = first_day_start + 86_400 * np.cumsum([TRAINING_DAYS, VALIDATION_DAYS])
    network_index, tracker = NetworkIndex(history.network), Tracker(TrackingSettings())
    collector = TimingCollector(network_index, validate_from)
    for batch in attach_conditions(iter_batches(history.pings), history.conditions):
        collector.observe_batch(tracker.process_batch(batch, network_index))
    for task in GraphTask:
        table = compare_report_variants(task, list(collector.build_series(task).values()), validate_from, test_from)
        print(f"\n{task} (simulated)\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main()
