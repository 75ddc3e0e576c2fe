"""Collects the route model's training examples from the stream.

A week of ordinary days has no examples of a wrong history, as in snow, on the first weekend or on a new route. So some
examples are computed against deliberately perturbed variants of the history.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...storage.column_spool import ColumnSpool
from ...transit.prediction.etas import Etas
from ...transit.records import Rows
from ...transit.schedule.service_day import DAY_S
from ...transit.tracking.tracker import TrackingResult
from ..evaluation.labels import EtaLabeller, get_predicted_visits
from ..link_statistics import LOG_OFFSET_S, SLOTS_PER_DAY, TIME_BIN_COUNT, LinkProfile
from ..trainer import TrainingContext
from .features import RouteFeatureExtractor, build_route_batch
from .inputs import BusFeatures, RouteInputs
from .state import RouteHistory

TARGET_EXAMPLE_COUNT = 160_000
UNPERTURBED, RESCALED, TIME_SHIFTED, MISSING = range(4)
VARIANT_RATIOS = (0.62, 0.16, 0.14, 0.08)
FEED_COLUMNS = [index for index, name in enumerate(BusFeatures.dtype.names or ()) if name.endswith("feed_eta")]


def _expand_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenate `range(start, start + count)` for each pair of `starts` and `counts`."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


class RouteExamples(NamedTuple):
    inputs: RouteInputs
    seconds: np.ndarray  # to each link's arrival, or NaN
    starts: np.ndarray  # the first row of each bus's links
    time: np.ndarray
    variant: np.ndarray  # the history variant of each bus

    def select_buses(self, buses: np.ndarray) -> tuple[RouteInputs, np.ndarray]:
        """Return the inputs and labels of the examples at the indices `buses`."""
        inputs, counts = self.inputs, self.inputs.link_counts[buses]
        rows = _expand_ranges(self.starts[buses], counts)
        columns = inputs.buses[buses], inputs.lag_s[buses], counts, inputs.links.take(rows, axis=0), inputs.base_s[rows]
        return RouteInputs(*columns), self.seconds[rows]


class VariantChunk(NamedTuple):
    """The examples of one batch that use one history variant."""

    inputs: RouteInputs
    time: np.ndarray
    rows: slice  # its link rows, among those of all variants


class RouteExampleCollector:
    def __init__(self, context: TrainingContext) -> None:
        self._context, self._generator = context, np.random.default_rng(context.config.seed)
        self.has_timetable = any(pattern.schedule for pattern in context.network_index.network.patterns)
        self._extractors = [RouteFeatureExtractor() for _ in VARIANT_RATIOS]
        self._labeller: EtaLabeller[list[VariantChunk]] = EtaLabeller()
        self._day, self._histories = -1, []
        self._spool = ColumnSpool()

    def observe_batch(self, tracking: TrackingResult, etas: Etas) -> None:
        context, fixes = self._context, tracking.fixes
        batch = build_route_batch(tracking, etas, context.network_index.network.timezone, self.has_timetable)
        variants = np.full(len(fixes), -1)
        sampled = context.sample_pings(len(fixes), TARGET_EXAMPLE_COUNT, self._generator)
        variants[sampled] = self._generator.choice(len(VARIANT_RATIOS), len(sampled), p=VARIANT_RATIOS)
        variants[np.diff(etas.offsets) == 0] = -1
        folds = context.link_statistics.assign_folds(fixes["received"])
        # The histories are rebuilt for each service day, and when validation starts.
        days = np.maximum.accumulate(batch.local_s // DAY_S + (fixes["received"] >= context.validation_from) / 2)
        variant_inputs = [[RouteInputs.allocate_rows(np.zeros(0, np.int64))] for _ in VARIANT_RATIOS]
        for start, end in pairwise([*np.flatnonzero(np.diff(days, prepend=-1)).tolist(), len(fixes)]):
            if days[start] > self._day:
                self._histories.clear()  # release their memory before the next day's are built
                self._day, self._histories = days[start], self._build_histories(folds[start:end].max())
            for variant, (extractor, history) in enumerate(zip(self._extractors, self._histories, strict=True)):
                is_selected = variants[start:end] == variant
                variant_inputs[variant].append(extractor.extract_features(tracking, history, batch, start, is_selected))
        joined = [RouteInputs(*map(np.concatenate, zip(*parts, strict=True))) for parts in variant_inputs]
        self._label_examples(tracking, etas, variants, joined)

    def _label_examples(
        self, tracking: TrackingResult, etas: Etas, variants: np.ndarray, variant_inputs: list[RouteInputs]
    ) -> None:
        chunks, fixes, end = [], [], 0
        for variant, inputs in enumerate(variant_inputs):
            if not self._context.config.feed_eta:
                inputs.buses[:, FEED_COLUMNS] = 0
            fixes.append(np.flatnonzero(variants == variant))
            start, end = end, end + len(inputs.links)
            compact_inputs = inputs._replace(links=inputs.links.astype(np.float16))
            chunks.append(VariantChunk(compact_inputs, tracking.fixes["time"][fixes[-1]], slice(start, end)))
        sampled, counts = np.concatenate(fixes), np.concatenate([inputs.link_counts for inputs in variant_inputs])
        eta_rows = _expand_ranges(etas.offsets[sampled], counts)
        visits = get_predicted_visits(tracking, etas, np.repeat(sampled, counts), eta_rows)
        labelled = self._labeller.label_batch(tracking, visits, chunks)
        for variant in range(len(VARIANT_RATIOS)):
            for labelled_chunks, seconds in labelled:
                inputs, time, rows = labelled_chunks[variant]
                self._spool.append_chunk((*inputs, time, np.full(len(time), variant), seconds[rows]))

    def _build_histories(self, fold: int) -> list[RouteHistory]:
        """Return the history variants for one day of `fold`, in the order of VARIANT_RATIOS."""
        profiles = self._context.link_statistics.compute_profiles(excluded_fold=fold)
        indices = np.arange(profiles.shape[1], dtype=np.int32)
        shift = self._generator.integers(4, 10) * self._generator.choice((-1, 1))
        shifted = np.roll(profiles.reshape(2, SLOTS_PER_DAY, -1), shift, axis=1).reshape(profiles.shape)
        shifted["bus_count"] = 0
        return [
            RouteHistory(profiles, indices),
            RouteHistory(self._rescale_profiles(profiles.copy(), 0.15), indices),
            RouteHistory(self._rescale_profiles(shifted, 0.08), indices),
            RouteHistory(profiles, np.full_like(indices, -1)),
        ]

    def _rescale_profiles(self, profiles: np.ndarray, stddev: float) -> Rows[LinkProfile]:
        """Scale `profiles` in place by a smooth daily drift for each direction and a random factor for each link."""
        network_index, generator = self._context.network_index, self._generator
        directions = network_index.arrays.nodes["direction"][[end for _, end in network_index.links]]
        angles = 2 * np.pi * np.arange(TIME_BIN_COUNT)[:, None] / SLOTS_PER_DAY
        phases = generator.uniform(0, 2 * np.pi, (4, len(network_index.directions)))
        drift = np.sum([np.sin(frequency * angles + phase) for frequency, phase in enumerate(phases)], axis=0)
        factors = np.exp(0.6 * stddev * (drift[:, directions] + generator.normal(size=len(directions))))
        profiles["typical_s"] = ((profiles["typical_s"] + LOG_OFFSET_S) * factors - LOG_OFFSET_S).clip(min=0)
        return LinkProfile.cast_rows(profiles)

    def read_examples(self) -> RouteExamples:
        """Return all examples. No batch can be observed afterwards."""
        self._histories.clear()
        *columns, time, variant, seconds = self._spool.read_columns()
        inputs = RouteInputs(*columns)
        return RouteExamples(inputs, seconds, np.cumsum(inputs.link_counts) - inputs.link_counts, time, variant)
