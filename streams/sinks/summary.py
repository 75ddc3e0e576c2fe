"""Running totals for `summary.json`: the outcome of every ping and trip, and each route's counts and headways."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import isfinite
from time import perf_counter
from typing import Any

import numpy as np
import orjson

from ...transit.completion.trip_log import STATUS_NAMES
from ...transit.control.records import ADVISED, EXPRESS, HOLD
from ...transit.control.regularity import TERM_COUNT, compute_regularity, compute_regularity_terms, get_bunched_count
from ...transit.prediction.etas import SOURCE_NAMES
from ...transit.rejection_rate import count_reasons
from ...transit.schema import declare_changes, dump_fields, load_fields
from ...transit.settings import HeadwaySettings
from ...transit.simulated import get_simulated_routes
from ...transit.tracking.records import PHASE_NAMES
from ..engine import BatchResult, Sink

ROUTE_COUNT_NAMES = ("pings", "runs", "arrivals", "express", "holds")


@dataclass
class PingTotals:
    accepted: int = 0
    duplicate: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    phases: Counter[str] = field(default_factory=Counter)
    sources: Counter[str] = field(default_factory=Counter)  # of each ping's ETA for its next stop
    trips: Counter[str] = field(default_factory=Counter)  # by status
    simulated: bool = False  # whether any ping was of a simulated route


declare_changes(PingTotals, added={"simulated": False, "trips": lambda _: Counter()})


class RunSummary(Sink):
    """A sink that accumulates the totals. Results may come from several partitions."""

    def __init__(self, settings: HeadwaySettings, started_at: float | None = None) -> None:
        self._settings = settings
        self._started_at = perf_counter() if started_at is None else started_at
        self.totals = PingTotals()
        # By operator and route: the values of ROUTE_COUNT_NAMES, then the sums of the headway terms.
        self._route_sums: dict[tuple[str, str], np.ndarray] = defaultdict(
            lambda: np.zeros(len(ROUTE_COUNT_NAMES) + TERM_COUNT)
        )

    def write_result(self, result: BatchResult) -> None:
        tracking, etas, totals = result.tracking, result.etas, self.totals
        totals.accepted += len(tracking.fixes)
        totals.duplicate += tracking.duplicate_count
        totals.rejected.update(count_reasons(tracking.rejected))
        totals.phases += _count_codes(PHASE_NAMES, tracking.fixes["phase"])
        totals.sources += _count_codes(SOURCE_NAMES, etas.source[etas.offsets[:-1][np.diff(etas.offsets) > 0]])
        for final_trips in result.completion.final_trips:
            totals.trips += _count_codes(STATUS_NAMES, final_trips.statuses)
        route_keys = list(tracking.network_index.routes)
        sums = np.column_stack(list(self._iter_route_columns(result)))
        for route in np.flatnonzero(sums.any(axis=1)):
            self._route_sums[route_keys[route]] += sums[route]
            totals.simulated |= route_keys[route] in get_simulated_routes(tracking.network_index)

    def _iter_route_columns(self, result: BatchResult) -> Iterator[np.ndarray]:
        """Yield each column of `_route_sums` for `result`, indexed by route."""
        network_index, advice, headways = result.tracking.network_index, result.control.advice, result.control.headways
        fixes, arrivals, arrays = result.tracking.fixes, result.tracking.arrivals, network_index.arrays
        arrival_routes = arrays.patterns["route"][arrays.stops["pattern"][arrivals["stop"]]]
        advice_routes = network_index.direction_routes[advice["direction"]]
        for routes in (
            fixes["route"][fixes["route"] >= 0],
            arrival_routes[arrivals["is_first"]],
            arrival_routes,
            *(advice_routes[(advice["cause"] == ADVISED) & (advice["mode"] == mode)] for mode in (EXPRESS, HOLD)),
        ):
            yield np.bincount(routes, minlength=len(network_index.routes))
        headway_routes = network_index.direction_routes[arrays.nodes["direction"][headways["node"]]]
        for term in compute_regularity_terms(headways["headway_s"], headways["nominal_s"], self._settings).T:
            yield np.bincount(headway_routes, term, len(network_index.routes))

    def build_report(self) -> dict[str, Any]:
        """Return the content of `summary.json`."""
        totals = self.totals
        return {
            "simulated": totals.simulated,
            "read": totals.accepted + totals.duplicate + totals.rejected.total(),
            "accepted": totals.accepted,
            "duplicate": totals.duplicate,
            "rejected": dict(totals.rejected.most_common()),
            "seconds": round(perf_counter() - self._started_at, 3),
            "phases": dict(totals.phases.most_common()),
            "eta_sources": dict(totals.sources.most_common()),
            "trips": {name: totals.trips[name] for name in STATUS_NAMES},
            "routes": rank_routes(_build_route_row(*name, sums) for name, sums in self._route_sums.items()),
        }

    def create_snapshot(self) -> dict[str, np.ndarray]:
        routes = [(name, sums.tolist()) for name, sums in self._route_sums.items()]
        return {"totals": np.frombuffer(orjson.dumps((dump_fields(self.totals), routes)), np.uint8)}

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        totals, routes = orjson.loads(snapshot["totals"].tobytes())
        counters = {name: Counter(value) for name, value in totals.items() if isinstance(value, dict)}
        self.totals = load_fields(PingTotals, totals | counters)
        self._route_sums.clear()
        self._route_sums.update({tuple(name): np.array(sums) for name, sums in routes})


def _count_codes(names: tuple[str, ...], codes: np.ndarray) -> Counter[str]:
    counts = np.bincount(codes % len(names), minlength=len(names))  # code -1 is the last name
    return Counter(dict(zip(names, counts.tolist(), strict=True)))


def _build_route_row(operator: str, route: str, sums: np.ndarray) -> dict[str, Any]:
    counts = {name: int(count) for name, count in zip(ROUTE_COUNT_NAMES, sums, strict=False)}
    return {"operator": operator, "route": route, **counts, **compute_headway_figures(sums[len(ROUTE_COUNT_NAMES) :])}


def compute_headway_figures(term_sums: np.ndarray) -> dict[str, Any]:
    """Return the figures of `summary.json`, the terminal and the report, from the sums of the headway terms."""
    figures = compute_regularity(term_sums)
    measures = {
        "mean_headway_s": figures.mean_s,
        "variation": figures.variation,
        "bunched_share": figures.bunched_share,
        "gapped_share": figures.gapped_share,
        "excess_wait_s": figures.excess_wait_s,
    }
    return {
        "headways": int(figures.headway_count),
        "bunched": get_bunched_count(term_sums),
        **{name: round(float(value), 3) if isfinite(value) else None for name, value in measures.items()},
    }


def rank_routes(routes: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Sort by the number of bunched headways. By ratio, a route with a few night trips would rank first."""
    return sorted(routes, key=lambda row: (-row["bunched"], -row["headways"], row["operator"], row["route"]))
