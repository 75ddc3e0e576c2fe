"""Each paper's evaluation protocol as published, which uses future data, for comparison with the causal backtest."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ...models.graph.collector import TimingCollector
from ...models.graph.published import evaluate_graph_nets
from ...models.lstm import published as lstm
from ...models.trainer import Recipe
from ...transit.errors import DataError
from ...transit.simulated import get_simulated_routes
from .backtest import BacktestResult
from .passes import ArchivePasses, BatchSource

FUTURE_DATA_WARNING = "These figures use future data, as the papers do. No live system can reach them."


def _iter_complete_pings(batches: BatchSource) -> Iterator[pa.Table]:
    return (batch.pings.select(lstm.COLUMNS).drop_null() for batch in batches())


def _select_busiest_routes(batches: BatchSource) -> pa.Table:
    counts: Counter[str] = Counter()
    for pings in _iter_complete_pings(batches):
        counts.update({row["values"]: row["counts"] for row in pings["route"].value_counts().to_pylist()})
    routes = pa.table({"route": pa.array(dict(counts.most_common(lstm.ROUTE_COUNT)), pa.string())})
    return pa.concat_tables(
        pings.join(routes, "route", join_type="left semi", use_threads=False) for pings in _iter_complete_pings(batches)
    )


def run_published_backtest(passes: ArchivePasses, config: Recipe) -> BacktestResult:
    """Evaluate the LSTM and the graph nets by their papers' protocols, which split the archive by fixed ratios."""
    papers = {"lstm", "graph"} & set(config.predictors)
    scores: dict[str, Any] = {"protocol": "paper", "uses_future_data": True, "warning": FUTURE_DATA_WARNING}
    scores["simulated"] = bool(get_simulated_routes(passes.network_index))
    if "lstm" in papers:
        timezone = passes.network_index.network.timezone
        scores["lstm"] = lstm.evaluate_lstm(_select_busiest_routes(passes.batches), timezone, config, passes.progress)
    if "graph" in papers:
        collector = TimingCollector(passes.network_index)
        for tracking in passes.iter_tracking("Timing travel and dwell"):
            collector.observe_batch(tracking)
        scores["graph"] = evaluate_graph_nets(collector, config, passes.progress)
    if not any(scores[paper] for paper in papers):
        raise DataError(
            "--protocol paper has nothing to score: --predictor lstm needs hours of pings with positions"
            " and next stops, and --predictor graph hours of stop events"
        )
    return BacktestResult(scores)
