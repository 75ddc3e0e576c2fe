"""Fits the baselines on the same training days as the models."""

import numpy as np

from ...transit.network.index import NetworkIndex
from ...transit.prediction.etas import Etas, Predictor
from ...transit.tracking.tracker import TrackingResult
from ..evaluation.labels import EtaLabeller, get_predicted_visits
from ..link_statistics import LinkStatistics, compute_mean_seconds
from .kalman import RETAINED_DAYS, TRIP_SLOTS, LinkTraversal
from .link_rules import KALMAN, RULE_NAMES, BaselineHistory, LinkRuleBaseline
from .static import FeedEtaBaseline, RouteMeanBaseline, TimetableBaseline


class BaselineTrainer:
    def __init__(self, network_index: NetworkIndex) -> None:
        self._network_index, self._link_statistics = network_index, LinkStatistics(network_index)
        self._traversals = LinkTraversal.create_rows((len(network_index.links), RETAINED_DAYS, TRIP_SLOTS))
        self._kalman = LinkRuleBaseline(KALMAN, self._build_history())  # run only to fill `_traversals`
        self._labeller: EtaLabeller[np.ndarray] = EtaLabeller()
        self._total_s, self._ping_counts = np.zeros((2, len(network_index.routes)))
        self._has_feed_eta = False

    def observe_batch(self, tracking: TrackingResult, etas: Etas) -> None:
        self._link_statistics.observe_arrivals(tracking)
        self._kalman.predict_etas(tracking, Etas.create_empty(np.zeros_like(etas.offsets), 0))
        self._has_feed_eta |= bool(np.isfinite(tracking.fixes["feed_eta"]).any())
        fixes = np.flatnonzero(np.diff(etas.offsets))
        visits = get_predicted_visits(tracking, etas, fixes, etas.offsets[fixes])
        for routes, seconds in self._labeller.label_batch(tracking, visits, tracking.fixes["route"][fixes]):
            is_labelled = np.isfinite(seconds)
            np.add.at(self._total_s, routes[is_labelled], seconds[is_labelled].astype(float))
            np.add.at(self._ping_counts, routes[is_labelled], 1.0)

    def create_baselines(self) -> dict[str, Predictor]:
        """Return the baselines that the observed data supports, by name."""
        history, baselines = self._build_history(), dict[str, Predictor]()
        baselines.update((name, LinkRuleBaseline(rule, history)) for rule, name in enumerate(RULE_NAMES))
        mean_s = self._total_s / np.where(self._ping_counts, self._ping_counts, np.nan)
        baselines["route mean"] = RouteMeanBaseline(mean_s)
        if self._has_feed_eta:
            baselines["feed"] = FeedEtaBaseline()
        if any(pattern.schedule for pattern in self._network_index.network.patterns):
            baselines["timetable"] = TimetableBaseline()
        return baselines

    def _build_history(self) -> BaselineHistory:
        return BaselineHistory(compute_mean_seconds(self._link_statistics.compute_profiles()), self._traversals)
