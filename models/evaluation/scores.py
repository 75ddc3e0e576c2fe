"""Converts accumulated errors to the metrics that `train` and `backtest` report."""

from collections.abc import Collection, Mapping
from datetime import datetime
from itertools import compress
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from ...transit.prediction.etas import BAND_NAMES
from ...transit.simulated import SIMULATED_NOTICE, get_simulated_routes
from ..names import get_node_names, get_route_names
from .accumulator import MIN_ERROR_S, NEXT_STOP, WITH_FEED_ETA, ErrorAccumulator, ErrorSums

FALLBACK_NAME = "link times"
RESAMPLE_COUNT = 2000
_SUM_FIELDS = ErrorSums.dtype.names or ()


def format_iso_time(seconds: float, timezone: str) -> str:
    return datetime.fromtimestamp(seconds, ZoneInfo(timezone)).isoformat()


def compute_ratio(numerator: float | np.floating, denominator: float | np.floating) -> float | None:
    """Return the quotient rounded to four decimals, or None if `denominator` is zero."""
    return round(float(numerator / denominator), 4) if denominator else None


def compute_metrics(sums: np.ndarray, has_interval: bool) -> dict[str, Any]:
    """Return the error metrics of all rows in `sums`."""
    total = {term: sums[term].sum() for term in _SUM_FIELDS}
    row_count = total["row_count"]
    return {
        "rows": int(row_count),
        "mae_s": compute_ratio(total["absolute_error"], row_count),
        "rmse_s": compute_ratio(np.sqrt(total["squared_error"]), np.sqrt(row_count)),
        "mape": compute_ratio(total["relative_error"], total["relative_count"]),
        "bias_s": compute_ratio(total["signed_error"], row_count),
        "inside": compute_ratio(total["in_interval_count"], row_count) if has_interval else None,
    }


def _compute_benchmark_score(groups: np.ndarray, term: str) -> float | None:
    bands = groups[: len(MIN_ERROR_S)]
    return compute_ratio((bands[term] / bands["row_count"]).sum(), len(bands)) if bands["row_count"].all() else None


def bootstrap_means(totals: np.ndarray, row_counts: np.ndarray, resample_count: int = RESAMPLE_COUNT) -> np.ndarray:
    """Return mean errors [resample, predictor], resampling the units of `totals` [predictor, unit] with replacement."""
    generator, unit_count = np.random.default_rng(0), len(row_counts)
    resamples = (generator.integers(unit_count, size=unit_count) for _ in range(resample_count))
    counts = (np.bincount(units, minlength=unit_count) for units in resamples)
    return np.array([totals @ draw_counts / (row_counts @ draw_counts) for draw_counts in counts])


def compute_confidence_interval(samples: np.ndarray) -> list[float]:
    """Return the central 95% interval of `samples`."""
    return np.quantile(samples, (0.025, 0.975)).round(4).tolist()


def compute_wilcoxon_p(first: np.ndarray, second: np.ndarray) -> float | None:
    """Return the two-sided Wilcoxon p-value for the paired errors `first` and `second`, or None if undefined."""
    from scipy.stats import wilcoxon

    result: Any = wilcoxon(first, second) if len(first) > 1 and (first != second).any() else None
    return result and float(result.pvalue)


def _compare_with_baseline(accumulator: ErrorAccumulator, best: int) -> list[dict[str, Any]]:
    """Compare each predictor with the one at index `best`, resampling and pairing journeys.

    Pings are not the unit, because the errors within a journey are correlated.
    """
    row_counts, totals = accumulator.journey_sums[0, :, 0], accumulator.journey_sums[:, :, 1]
    row_counts, totals = row_counts[row_counts > 0], totals[:, row_counts > 0]
    samples = bootstrap_means(totals, row_counts)
    return [
        {
            "mae_interval_s": compute_confidence_interval(samples[:, index]),
            "gain": compute_ratio(totals[best].sum() - errors.sum(), totals[best].sum()),
            "gain_interval": compute_confidence_interval(1 - samples[:, index] / samples[:, best].clip(min=1e-9)),
            "wilcoxon_p": compute_wilcoxon_p(errors / row_counts, totals[best] / row_counts),
        }
        for index, errors in enumerate(totals)
    ]


def _aggregate_by_route(accumulator: ErrorAccumulator) -> np.ndarray:
    network_index = accumulator.network_index
    routes = network_index.direction_routes[network_index.arrays.nodes["direction"]]
    sums = np.zeros((len(accumulator.names), len(network_index.routes)), ErrorSums.dtype)
    for term in _SUM_FIELDS:
        np.add.at(sums[term].T, routes, accumulator.node_sums[term].T)
    return sums


def _has_interval(name: str, models: Collection[str]) -> bool:
    return name in models or name == FALLBACK_NAME


def _compute_group_metrics(groups: np.ndarray, has_interval: bool) -> dict[str, Any]:
    """Return the metrics of one predictor's `groups`: its row of `ErrorAccumulator.group_sums`."""
    return {
        "next_stop": compute_metrics(groups[NEXT_STOP], has_interval),
        "with_feed_eta": compute_metrics(groups[WITH_FEED_ETA], has_interval),
        "benchmark": _compute_benchmark_score(groups, "accurate_count"),
        "shaded_benchmark": _compute_benchmark_score(groups, "shaded_accurate_count"),
        "by_horizon": [
            {"horizon": band, **compute_metrics(sums, has_interval)}
            for band, sums in zip(BAND_NAMES, groups, strict=False)
        ],
    }


def build_report(accumulator: ErrorAccumulator, models: Collection[str]) -> dict[str, Any]:
    """Return the scores of each predictor. Those not in `models` are baselines. `accumulator` must not be empty."""
    bands, routes = accumulator.group_sums[:, :NEXT_STOP], _aggregate_by_route(accumulator)
    route_names, row_counts = get_route_names(accumulator.network_index), accumulator.journey_sums[0, :, 0]
    baselines = [index for index, name in enumerate(accumulator.names) if name not in models]
    best = min(baselines, key=lambda index: bands["absolute_error"][index].sum())
    comparisons, predictors = _compare_with_baseline(accumulator, best), []
    for index, name in enumerate(accumulator.names):
        has_interval = _has_interval(name, models)
        coverage = compute_ratio(bands["covered_count"][index].sum(), bands["row_count"][index].sum())
        predictors.append(
            {
                "name": name,
                "kind": "model" if name in models else "baseline",
                "coverage": 1.0 if name == FALLBACK_NAME else coverage,
                "failed_pings": accumulator.failed_pings[name],
                "overall": compute_metrics(bands[index, :], has_interval) | comparisons[index],
                **_compute_group_metrics(accumulator.group_sums[index, :], has_interval),
                "by_route": [
                    {"operator": operator, "route": route, **compute_metrics(sums, has_interval)}
                    for (operator, route), sums in zip(route_names, routes[index], strict=True)
                    if sums["row_count"]
                ],
            }
        )
    scored_routes = compress(route_names, routes["row_count"][0])
    totals = {"rows": int(row_counts.sum()), "trips": int(np.count_nonzero(row_counts))}
    return {
        "simulated": not get_simulated_routes(accumulator.network_index).isdisjoint(scored_routes),
        "coverage": {**accumulator.ping_counts, **totals},
        "best_baseline": accumulator.names[best],
        "predictors": predictors,
    }


def get_warnings(scores: Mapping[str, Any]) -> list[str]:
    """Return the warnings to display with `scores`. Older score files lack some of the keys."""
    warnings = [SIMULATED_NOTICE] if scores.get("simulated") else []
    if "warning" in scores:
        warnings.append(scores["warning"])
    return warnings + [
        f"Predictor {entry['name']!r} failed on {count:,} pings, which are scored with ETAs from link times."
        for entry in scores.get("predictors", ())
        if (count := entry.get("failed_pings"))
    ]


def build_stop_table(accumulator: ErrorAccumulator, models: Collection[str]) -> pa.Table:
    """Return the error metrics of each predictor at each stop."""
    stop_keys = [
        dict(zip(("operator", "route", "direction", "stop_id"), name, strict=False))
        for name in get_node_names(accumulator.network_index)
    ]
    rows = [
        {"predictor": name, **stop_keys[node], **compute_metrics(sums[node], _has_interval(name, models))}
        for name, sums in zip(accumulator.names, np.asarray(accumulator.node_sums), strict=True)
        for node in np.flatnonzero(sums["row_count"])
    ]
    return pa.Table.from_pylist(rows)
