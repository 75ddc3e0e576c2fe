"""Prometheus metrics, computed from a snapshot at each scrape. The finest labels are route and direction."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import isfinite
from operator import attrgetter

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from ...transit.control.records import MODE_NAMES, NORMAL
from ...transit.rejection_rate import evaluate_ping_counts
from .pending_counts import ETA_ERROR_BUCKETS_S, HEADWAY_BUCKETS_S, STAGE_BUCKETS_S, Labels
from .snapshot import ServiceSnapshot

ROUTE_LABELS = ("operator", "route")
DIRECTION_LABELS = (*ROUTE_LABELS, "direction")
MODE_LABELS = (*DIRECTION_LABELS, "mode")

# Each gauge's name, its attribute of ServiceStatistics, and its help text. "Recent" is the last half hour.
SERVICE_GAUGES = (
    ("recent_headways", "regularity.headway_count", "Number of recent headways."),
    ("headway_mean_seconds", "regularity.mean_s", "Mean of the recent headways."),
    ("headway_min_seconds", "min_headway_s", "Shortest of the recent headways."),
    ("headway_nominal_seconds", "nominal_s", "The timetable's headway, or else the recent mean."),
    ("headway_variation_ratio", "regularity.variation", "Coefficient of variation of the recent headways."),
    ("headway_bunched_ratio", "regularity.bunched_share", "Share of the recent headways that are bunched."),
    ("headway_gapped_ratio", "regularity.gapped_share", "Share of the recent headways that are gapped."),
    ("excess_wait_seconds", "regularity.excess_wait_s", "Riders' recent mean wait beyond the nominal one."),
    ("longest_gap_seconds", "max_gap_s", "Longest predicted gap in front of a running bus."),
)

Samples = Iterable[tuple[Labels, float]]


class MetricsCollector(Collector):
    def __init__(self, get_snapshot: Callable[[], ServiceSnapshot]) -> None:
        self._get_snapshot = get_snapshot

    def collect(self) -> Iterator[Metric]:
        snapshot = self._get_snapshot()
        yield from _build_service_metrics(snapshot)
        yield from _build_feed_metrics(snapshot)
        yield from _build_pipeline_metrics(snapshot)


def _build_service_metrics(snapshot: ServiceSnapshot) -> Iterator[Metric]:
    statistics = [partition.compute_service_statistics(partition.now) for partition in snapshot.partitions]

    def iter_direction_values(attribute: str) -> Iterator[tuple[Labels, np.ndarray]]:
        """Yield the labels and the value of each direction that has a running bus."""
        for partition, service in zip(snapshot.partitions, statistics, strict=True):
            values = attrgetter(attribute)(service)
            for direction in np.flatnonzero(service.bus_counts.any(axis=1)).tolist():
                yield partition.direction_labels[direction], values[direction]

    for name, attribute, help_text in SERVICE_GAUGES:
        samples = ((labels, float(value)) for labels, value in iter_direction_values(attribute))
        yield build_gauge(name, help_text, DIRECTION_LABELS, samples)
    bus_counts = _iter_mode_samples(dict(iter_direction_values("bus_counts")))
    yield build_gauge("buses", "Running buses, by their advice.", MODE_LABELS, bus_counts)
    totals = snapshot.get_active_totals()
    yield _build_histogram(
        "headway_seconds", "Headways at all stops.", DIRECTION_LABELS, HEADWAY_BUCKETS_S, totals["headways"]
    )
    advice_counts = (sample for sample in _iter_mode_samples(totals["advice"]) if sample[0][-1] != MODE_NAMES[NORMAL])
    yield _build_counter("advice", "Times a bus was advised to hold or to run express.", MODE_LABELS, advice_counts)


def _build_feed_metrics(snapshot: ServiceSnapshot) -> Iterator[Metric]:
    last_bus_times = snapshot.get_active_routes().items()
    yield build_gauge("last_bus_timestamp_seconds", "Time of the last fix in service.", ROUTE_LABELS, last_bus_times)
    yield build_gauge("clock_timestamp_seconds", "The data's own clock.", (), [((), snapshot.stream_time)])
    yield build_gauge("feed_age_seconds", "Age of the newest fix.", (), [((), snapshot.feed_age_s)])
    rejection = evaluate_ping_counts(snapshot.count_recent_pings())
    ratios = [((rejection.reason,), rejection.ratio)] if rejection else []
    yield build_gauge("mass_rejection_ratio", "Share of recent pings rejected, if excessive.", ("reason",), ratios)
    lags = (((topic, str(partition)), lag) for (topic, partition), lag in snapshot.consumer_lag.items())
    yield build_gauge("consumer_lag_messages", "Kafka messages not yet read.", ("topic", "partition"), lags)


def _build_pipeline_metrics(snapshot: ServiceSnapshot) -> Iterator[Metric]:
    for name, help_text, label_names in (
        ("pings", "Pings, by what became of them.", ("outcome", "reason")),
        ("model_fallbacks", "Pings on which the model failed, and link times stood in.", ()),
        ("etas_within_band", "Checked ETAs whose bus came between low and high.", ("horizon",)),
    ):
        samples = ((labels, float(count)) for labels, count in snapshot.totals.get(name, {}).items())
        yield _build_counter(name, help_text, label_names, samples)
    for name, help_text, label_name, buckets in (
        ("eta_error_seconds", "Absolute error of a sample of ETAs.", "horizon", ETA_ERROR_BUCKETS_S),
        ("stage_duration_seconds", "Time that a stage spent on a batch.", "stage", STAGE_BUCKETS_S),
    ):
        yield _build_histogram(name, help_text, (label_name,), buckets, snapshot.totals.get(name, {}))


def _iter_mode_samples(counts: Mapping[Labels, np.ndarray]) -> Samples:
    for labels, mode_counts in counts.items():
        yield from (((*labels, mode), count) for mode, count in zip(MODE_NAMES, mode_counts.tolist(), strict=True))


def build_gauge(name: str, help_text: str, label_names: Labels, samples: Samples) -> Metric:
    family = GaugeMetricFamily(f"unbunch_{name}", help_text, labels=label_names)
    for labels, value in samples:
        if isfinite(value):
            family.add_metric(labels, value)
    return family


def _build_counter(name: str, help_text: str, label_names: Labels, samples: Samples) -> Metric:
    family = CounterMetricFamily(f"unbunch_{name}", help_text, labels=label_names)
    for labels, value in samples:
        family.add_metric(labels, value)
    return family


def _build_histogram(
    name: str, help_text: str, label_names: Labels, buckets: Sequence[float], totals: Mapping[Labels, np.ndarray]
) -> Metric:
    family = HistogramMetricFamily(f"unbunch_{name}", help_text, labels=label_names)
    bounds = [*(str(float(bound)) for bound in buckets), "+Inf"]
    for labels, row in totals.items():
        family.add_metric(labels, list(zip(bounds, row[:-1].cumsum().tolist(), strict=True)), float(row[-1]))
    return family
