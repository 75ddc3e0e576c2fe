"""Learned baselines for the graph nets. Each gets the same cells, features and usual times."""

import lightgbm
import numpy as np
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.utils import shuffle
from torch import Tensor, nn

from unbunch.models.graph import continuous_features, discrete_features
from unbunch.models.graph.layers import Ablations, GraphNet, create_output_layer
from unbunch.models.graph.series import GraphTask
from unbunch.models.graph.windows import GraphWindows

SVR_CELLS = 10_000  # its training time grows with the square of this


class BiLSTM(GraphNet):
    """Reads one node's window in both directions, and nothing of the other nodes."""

    def __init__(self, task: GraphTask, ablations: Ablations) -> None:
        super().__init__()
        features = continuous_features.FEATURE_COUNTS[task] + discrete_features.FEATURE_COUNTS[task]
        self.lstm = nn.LSTM(features, 64, batch_first=True, bidirectional=True)
        self.output = create_output_layer(128)

    def encode_ticks(self, continuous: Tensor, discrete: Tensor, adjacency: Tensor) -> Tensor:
        return torch.cat([continuous, discrete], dim=-1)

    def decode_windows(self, windows: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            _, (last, _) = self.lstm(windows)
        return self.output(torch.cat([last[0], last[1]], dim=-1)).squeeze(-1)


def flatten_features(windows: GraphWindows) -> np.ndarray:
    """Return each cell's latest features, its node's times over the window, and two neighbours on each side."""
    now, node = windows.rows[:, -1], windows.cells.node
    padded = np.pad(windows.continuous[..., [1, 4, 5, 6]], ((0, 0), (2, 2), (0, 0)))
    return np.column_stack(
        [
            node,
            windows.continuous[now, node],
            windows.discrete[now, node],
            windows.continuous[windows.rows[:, :-1], node[:, None], 0] - windows.usual_logarithm[:, None],
            *(padded[now, node + 2 + side] for side in (-2, -1, 1, 2)),
            windows.continuous[..., 5].mean(axis=1)[now],
            windows.usual_seconds,
        ]
    )


def build_examples(parts: list[GraphWindows]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return features, targets, and the weights that make their squared error the squared error in seconds."""
    usual = np.concatenate([part.usual_seconds for part in parts])
    actual = np.concatenate([part.cells.seconds for part in parts])
    return (
        np.concatenate([flatten_features(part) for part in parts]),
        actual / usual - 1,
        usual**2 / np.mean(usual**2),
    )


def predict_with_lightgbm(training: list[GraphWindows], validation: GraphWindows, test: GraphWindows) -> np.ndarray:
    """Fit LightGBM with the node as a category. Tree size and count are chosen on `validation`."""

    def build_dataset(parts: list[GraphWindows]) -> lightgbm.Dataset:
        features, label, weight = build_examples(parts)
        return lightgbm.Dataset(features, label, weight=weight, categorical_feature=[0])

    common = {"learning_rate": 0.04, "min_data_in_leaf": 100, "feature_fraction": 0.6, "num_threads": 1}
    boosters = [
        lightgbm.train(
            common | {"num_leaves": leaves, "verbose": -1, "seed": 0},
            build_dataset(training),
            1000,
            valid_sets=[build_dataset([validation])],
            callbacks=[lightgbm.early_stopping(40, verbose=False)],
        )
        for leaves in (7, 31)
    ]
    best = min(boosters, key=lambda booster: booster.best_score["valid_0"]["l2"])
    return test.usual_seconds * (1 + np.asarray(best.predict(flatten_features(test))))


def predict_with_svr(training: list[GraphWindows], validation: GraphWindows, test: GraphWindows) -> np.ndarray:
    """Fit SVR with a Gaussian kernel on a sample of the cells. C and epsilon are chosen on `validation`."""
    (features, label, _), held_out = (
        shuffle(*columns, random_state=0, n_samples=min(SVR_CELLS, len(columns[0])))
        for columns in (build_examples(training), build_examples([validation]))
    )
    machines = [
        make_pipeline(StandardScaler(), SVR(C=cost, epsilon=epsilon)).fit(features, label)
        for cost, epsilon in ((0.1, 0.2), (0.1, 0.5), (0.5, 0.5))
    ]
    best = max(machines, key=lambda machine: machine.score(*held_out))
    return test.usual_seconds * (1 + best.predict(flatten_features(test)))
