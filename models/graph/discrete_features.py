"""The discrete features of every node at a tick: weather, traffic and, for dwell, peak and weekend flags."""

from collections import Counter

import numpy as np
import pyarrow as pa

from ...transit.conditions import find_latest_reports
from ...transit.timestamps import to_local_seconds, to_seconds
from ..link_statistics import get_weekdays
from .continuous_features import detect_peak_hours
from .series import GraphTask, PatternSeries

CODE_COUNT = 16  # per feature; 0 means unknown
REPORT_COLUMNS = {
    GraphTask.TRAVEL: ("weather", "traffic_speed", "traffic_status", "congestion_index"),
    GraphTask.DWELL: ("weather", "traffic_speed", "traffic_status"),
}
FEATURE_COUNTS = {GraphTask.TRAVEL: 4, GraphTask.DWELL: 6}
TEXT_COLUMNS = ("weather", "traffic_status")
CLASS_EDGES = {
    # Traffic feeds give no density, so speed classes substitute for it.
    "traffic_speed": np.array([10, 15, 20, 25, 30, 40, 50]) / 3.6,
    "congestion_index": np.array([1.1, 1.3, 1.5, 1.8, 2.2, 3, 4]),
}

Vocabulary = dict[str, list[str]]


def build_vocabulary(conditions: pa.Table, end_time: float) -> Vocabulary:
    """Return the most frequent values of each text column before `end_time`, in the language of the reports."""
    conditions, vocabulary = conditions.filter(to_seconds(conditions["time"]) < end_time), {}
    for column in TEXT_COLUMNS:
        counts: Counter[str] = Counter()
        for entry in conditions[column].drop_null().value_counts().to_pylist():
            counts[entry["values"].casefold()] += entry["counts"]
        vocabulary[column] = [word for word, _ in counts.most_common(CODE_COUNT - 1)]
    return vocabulary


def compute_discrete_features(series: PatternSeries, vocabulary: Vocabulary, times: np.ndarray) -> np.ndarray:
    """Return codes [tick, node, feature], with the features from reports first."""
    codes = np.zeros((len(times), series.node_count, FEATURE_COUNTS[series.task]), np.uint8)
    for feature, column in enumerate(REPORT_COLUMNS[series.task] if len(series.conditions) else ()):
        rows = find_latest_reports(series.conditions, column, times, series.route, series.direction, series.stop_ids)
        codes[..., feature] = np.append(_encode_column(series.conditions[column], column, vocabulary), 0)[rows]
    if series.task is GraphTask.DWELL:
        local_s = to_local_seconds(times, series.timezone)
        morning, afternoon, evening = detect_peak_hours(local_s)
        codes[..., -3:] = np.stack([morning | evening, afternoon, get_weekdays(local_s) >= 5], axis=-1)[:, None]
    return codes


def _encode_column(values: pa.ChunkedArray, column: str, vocabulary: Vocabulary) -> np.ndarray:
    if column in CLASS_EDGES:
        return 1 + np.digitize(values.to_numpy(), CLASS_EDGES[column])
    code = {word: number for number, word in enumerate(vocabulary[column], start=1)}
    words = values.fill_null("").combine_chunks().dictionary_encode()
    return np.array([code.get(word.casefold(), 0) for word in words.dictionary.to_pylist()])[words.indices]
