"""The LSTM paper's evaluation protocol. It uses future data: the distance is to the position of a later ping."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyproj
import torch

from ...transit.timestamps import to_local_seconds, to_seconds
from ..evaluation.scores import bootstrap_means, compute_confidence_interval, compute_ratio, compute_wilcoxon_p
from ..trainer import ProgressCallback, Recipe
from .features import WINDOW_LENGTH, compute_features, standardise_windows
from .trainer import MIN_EXAMPLES, LstmExamples, fit_scaling, train_lstm

ROUTE_COUNT = 20
COLUMNS = ["route", "vehicle", "next_stop", "time", "lat", "lon"]
SPLITS = (0.7, 0.85)
PERCENTILES = (50, 75, 90, 95, 99)
RESAMPLE_COUNT = 10_000
MAX_RESAMPLED_UNITS = 20_000  # more sequences than this are resampled in random groups
MAX_GAP_S = 1800.0  # a longer one ends a vehicle's "continuous daily trip"

_inverse_geodesic = pyproj.Geod(a=6_371_000, f=0).inv


def build_sequences(pings: pa.Table, timezone: str) -> tuple[LstmExamples, list[str], float]:
    """Return the examples in time order, the route names that they index, and the fraction of pings with a label."""
    rows = pings.select(COLUMNS[:3]).to_pandas(strings_to_categorical=True)
    route, vehicle, stop = (rows[name].cat.codes.to_numpy() for name in COLUMNS[:3])
    columns = (route, vehicle, stop, to_seconds(pings["time"]), pings["lat"].to_numpy(), pings["lon"].to_numpy())
    order = np.lexsort((columns[3], vehicle, route))
    order = order[np.append(True, (np.diff(columns[3][order]) != 0) | (np.diff(vehicle[order]) != 0))]
    route, vehicle, stop, time, lat, lon = (column[order] for column in columns)
    starts = np.append(True, (np.diff(route) != 0) | (np.diff(vehicle) != 0) | (np.diff(time) > MAX_GAP_S))
    trip = np.cumsum(starts)

    # The arrival is the first later ping that names another stop.
    changes = np.flatnonzero(starts | np.append(True, np.diff(stop) != 0))
    arrival_ping = np.append(changes, -1)[np.searchsorted(changes, np.arange(len(time)), side="right")]
    is_labelled = (arrival_ping >= 0) & (trip[arrival_ping] == trip)
    distance = _inverse_geodesic(lon, lat, lon[arrival_ping], lat[arrival_ping])[2]
    moved_m = _inverse_geodesic(lon, lat, np.roll(lon, 1), np.roll(lat, 1))[2]
    speed = moved_m / np.where(starts, np.nan, time - np.roll(time, 1))
    features = compute_features(distance, speed, to_local_seconds(time, timezone))

    lag = WINDOW_LENGTH - 1
    ends = np.flatnonzero(is_labelled[lag:] & (trip[lag:] == trip[:-lag])) + lag
    ends = ends[np.argsort(time[ends], kind="stable")]
    seconds = (time[arrival_ping] - time)[ends].astype(np.float32)
    windows = features[ends[:, None] + np.arange(-lag, 1)]
    examples = LstmExamples(route[ends].astype(np.int64), windows, time[ends], seconds)
    return examples, list(rows["route"].cat.categories), float(is_labelled.mean())


def evaluate_lstm(pings: pa.Table, timezone: str, config: Recipe, progress: ProgressCallback) -> dict[str, Any] | None:
    """Train and test on `pings`, which need positions and next stops. Return None if there are too few."""
    if len(pings) < MIN_EXAMPLES:
        return None
    examples, names, labelled_ratio = build_sequences(pings, timezone)
    # Split by date, within each route.
    split = np.searchsorted(SPLITS, pd.Series(examples.time).groupby(examples.routes).rank("first", pct=True))
    if np.bincount(split, minlength=3).min() < MIN_EXAMPLES:
        return None
    scales = fit_scaling(examples.windows[split == 0])
    examples.windows[:] = standardise_windows(examples.windows, **scales)
    training, validation, test = (examples.select_rows(split == number) for number in range(3))
    net = train_lstm(training, validation, len(names), torch.nn.MSELoss(), config, progress)

    actual, training_minutes = test.seconds.astype(float) / 60, pd.Series(training.seconds / 60)
    route_means = training_minutes.groupby(training.routes).mean()
    mean = route_means.reindex(test.routes).fillna(training_minutes.mean()).to_numpy()
    errors, mean_errors = actual - net.predict_minutes(test.routes, test.windows).clip(min=0), actual - mean
    groups = np.random.default_rng(0).permutation(len(errors)) % MAX_RESAMPLED_UNITS
    samples = bootstrap_means(np.bincount(groups, np.abs(errors))[None], np.bincount(groups), RESAMPLE_COUNT)
    return {
        "labelled_share": round(labelled_ratio, 4),
        **_compute_metrics(errors, mean_errors),
        "mae_interval_min": compute_confidence_interval(samples),
        "bias_min": compute_ratio(errors.sum(), len(errors)),
        "percentiles_min": {
            str(percentile): round(float(np.percentile(np.abs(errors), percentile)), 4) for percentile in PERCENTILES
        },
        "wilcoxon_p": compute_wilcoxon_p(np.abs(errors), np.abs(mean_errors)),
        "by_route": [
            {"route": names[route], **_compute_metrics(errors[test.routes == route], mean_errors[test.routes == route])}
            for route in np.unique(test.routes)
        ],
    }


def _compute_metrics(errors: np.ndarray, mean_errors: np.ndarray) -> dict[str, Any]:
    total, mean_total = np.abs(errors).sum(), np.abs(mean_errors).sum()
    return {
        "sequences": len(errors),
        "mae_min": compute_ratio(total, len(errors)),
        "rmse_min": compute_ratio(np.linalg.norm(errors), np.sqrt(len(errors))),
        "route_mean_mae_min": compute_ratio(mean_total, len(errors)),
        "gain": compute_ratio(mean_total - total, mean_total),
    }
