"""The rider's view of the published predictions: their availability, their error, and those that never happened."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...transit.forecast.records import TripEtas
from ...transit.network.index import NetworkIndex
from ...transit.records import Float64, Record
from ...transit.schedule.trips import get_trip_index
from ...transit.settings import EngineSettings
from ...transit.tracking.tracker import TrackingResult
from .outcomes import CUT_OFF, NEVER_HAPPENED, OUTCOMES, UNRECORDED, OutcomeClassifier
from .rider_queries import (
    BASELINE_NAMES,
    LEAD_TIMES_S,
    RiderQueries,
    build_queries,
    find_eta_rows,
    list_queries,
    predict_from_timetable,
)
from .rider_window import PredictionBuffer, ScoringWindow
from .scores import compute_ratio

FIRST_STOP_COUNT = 10
# The keys of a predictor's scores, with their titles.
STOP_GROUPS = {"all_stops": "All stops", "first_stops": "First ten stops"}
TRIP_GROUPS = {"current_trip": "Current trip", "later_trips": "Later trips", "all_trips": "All"}


class QuerySums(Record):
    """Sums over a group of queries about buses that were reporting."""

    query_count: Float64
    answered_count: Float64
    absolute_error: Float64
    in_interval_count: Float64
    common_count: Float64  # the queries that every predictor and baseline answered
    common_absolute_error: Float64


class RiderScorer:
    """Scores the `TripEtas` of the predictors `names`, and the timetable baselines, from `start_time` on."""

    def __init__(
        self, network_index: NetworkIndex, settings: EngineSettings, names: Sequence[str], start_time: float = -np.inf
    ) -> None:
        self._network_index, self._settings, self._start_time = network_index, settings, start_time
        self._names, self._buffer = list(names), PredictionBuffer(network_index)
        self._query_count = 0  # including those about buses that were not reporting
        # [predictor or baseline][is past the first stops, lead time]
        self._query_sums = {name: QuerySums.create_rows((2, len(LEAD_TIMES_S))) for name in (*names, *BASELINE_NAMES)}
        self._outcome_counts = {name: np.zeros((2, len(OUTCOMES)), np.int64) for name in names}  # [is on a later trip]

    def observe_batch(self, tracking: TrackingResult, forecasts: Mapping[str, TripEtas]) -> None:
        """Take the next batch. The scores are complete after a batch whose stream time is infinite."""
        arrivals = self._buffer.add_batch(tracking, forecasts)
        self._query_count += len(list_queries(arrivals, self._start_time)[0])
        for window in self._buffer.release_batches(tracking.stream_time):
            self._score_queries(window)
            self._count_outcomes(window)

    def _score_queries(self, window: ScoringWindow) -> None:
        queries = build_queries(window, self._start_time)
        actual_at = queries.arrivals["time"]
        predicted_at, is_inside = {}, {}
        for name in self._names:
            predicted_at[name], low_at, high_at = self._find_predictions(window, queries, name)
            is_inside[name] = (low_at <= actual_at) & (actual_at <= high_at)
        if get_trip_index(self._network_index):
            predicted_at |= predict_from_timetable(self._network_index, window, queries)
        is_common = np.isfinite(list(predicted_at.values())).all(axis=0)
        groups = (queries.arrivals["stop_index"] >= FIRST_STOP_COUNT).astype(int), queries.lead_index
        for name, times in predicted_at.items():
            error_s = np.nan_to_num(np.abs(actual_at - times))
            terms = 1, np.isfinite(times), error_s, is_inside.get(name, 0), is_common, error_s * is_common
            for field, values in zip(QuerySums.dtype.names or (), terms, strict=True):
                np.add.at(self._query_sums[name][field], groups, values)

    def _find_predictions(self, window: ScoringWindow, queries: RiderQueries, name: str) -> np.ndarray:
        """Return the timestamps [median, low or high; query] that the predictor `name` published, or NaN."""
        seconds, stop_nodes = np.full((3, len(queries.fixes)), np.nan), self._network_index.arrays.stops["node"].copy()
        fix_numbers, nodes = queries.fixes["number"].copy(), queries.arrivals["node"].copy()
        for batch in window.batches:
            if not len(batch.fixes):
                continue
            etas, first_number = batch.forecasts[name], batch.fixes["number"][0]
            part = slice(*np.searchsorted(fix_numbers, (first_number, first_number + len(batch.fixes))))
            fixes = fix_numbers[part] - first_number
            rows = np.empty_like(fixes)
            find_eta_rows(etas, stop_nodes, fixes, nodes[part], queries.earlier_visit_count[part], rows)
            seconds[:, part][:, rows >= 0] = [column[rows[rows >= 0]] for column in (etas.seconds, etas.low, etas.high)]
        return queries.fixes["time"] + seconds

    def _count_outcomes(self, window: ScoringWindow) -> None:
        classifier = OutcomeClassifier(self._network_index, self._settings, window)
        for batch in window.batches:
            first_fix = np.searchsorted(batch.fixes["received"], self._start_time)
            for name, counts in self._outcome_counts.items():
                etas = batch.forecasts[name]
                cells = classifier.classify_predictions(batch.fixes, etas) + len(OUTCOMES) * (etas.trips_ahead > 0)
                counts += np.bincount(cells[etas.offsets[first_fix] :], minlength=counts.size).reshape(counts.shape)

    def build_report(self) -> dict[str, Any]:
        """Return the scores, as stored in `backtest.json` under `rider_view`."""
        baselines = [name for name in BASELINE_NAMES if self._query_sums[name]["answered_count"].any()]
        entries = []
        for name in (*self._names, *baselines):
            sums, is_published = np.asarray(self._query_sums[name]), name in self._names
            entry: dict[str, Any] = {"name": name, "kind": "published" if is_published else "baseline"}
            for key, group_sums in zip(STOP_GROUPS, (sums, sums[:1]), strict=True):
                entry[key] = _compute_query_metrics(group_sums, is_published)
                entry[key]["by_lead_time"] = [
                    {"minutes": int(lead_s // 60), **_compute_query_metrics(lead_sums, is_published)}
                    for lead_s, lead_sums in zip(LEAD_TIMES_S, group_sums.T, strict=True)
                ]
            if is_published:
                counts = self._outcome_counts[name]
                for key, group_counts in zip(TRIP_GROUPS, (*counts, counts.sum(axis=0)), strict=True):
                    entry[key] = _compute_outcome_metrics(group_counts)
            entries.append(entry)
        reporting_ratio = compute_ratio(entries[0]["all_stops"]["queries"], self._query_count)
        return {"queries": self._query_count, "reporting": reporting_ratio, "predictors": entries}


def _compute_query_metrics(sums: np.ndarray, has_interval: bool) -> dict[str, Any]:
    query_count, answered_count, common_count = (
        sums[field].sum() for field in ("query_count", "answered_count", "common_count")
    )
    return {
        "queries": int(query_count),
        "availability": compute_ratio(answered_count, query_count),
        "mae_s": compute_ratio(sums["absolute_error"].sum(), answered_count),
        "inside": compute_ratio(sums["in_interval_count"].sum(), answered_count) if has_interval else None,
        "common_queries": int(common_count),
        "common_mae_s": compute_ratio(sums["common_absolute_error"].sum(), common_count),
    }


def _compute_outcome_metrics(counts: np.ndarray) -> dict[str, Any]:
    prediction_count = counts.sum() - counts[CUT_OFF]
    return {
        "predictions": int(prediction_count),
        "never_happened": compute_ratio(counts[NEVER_HAPPENED], prediction_count),
        "unrecorded": compute_ratio(counts[UNRECORDED], prediction_count),
        "cut_off": int(counts[CUT_OFF]),
    }
