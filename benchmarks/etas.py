"""The backtest on the real data sets: `python -m benchmarks.etas beijing muni toronto m1`."""

import argparse
from time import process_time

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.datasets import DATASETS, downsample_pings, iter_batches
from unbunch.cli.process import configure_openmp
from unbunch.cli.score_tables import print_backtest
from unbunch.models.evaluation.labels import EtaLabeller, PredictedVisits
from unbunch.models.names import get_node_names
from unbunch.models.trainer import Recipe
from unbunch.streams.network_source import build_network
from unbunch.streams.training.backtest import run_backtest
from unbunch.streams.training.passes import ArchivePasses, slice_batches
from unbunch.streams.training.pipeline import choose_validation_start
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.settings import EngineSettings
from unbunch.transit.tracking.records import EXTRAPOLATED
from unbunch.transit.tracking.tracker import TrackingResult


def _build_visit_frame(
    tracking: TrackingResult, vehicles: np.ndarray, nodes: np.ndarray, times: np.ndarray
) -> pd.DataFrame:
    stops = pa.array([name[3] for name in get_node_names(tracking.network_index)])
    return pa.table(
        {"vehicle": tracking.vehicle_ids.take(vehicles), "stop": stops.take(nodes), "time": times}
    ).to_pandas()


class DenseFeedLabeller(EtaLabeller):
    """Labels a thinned feed's ETAs with the arrivals from the full feed."""

    def __init__(self, dense: ArchivePasses) -> None:
        frames, nodes = [], dense.network_index.arrays.stops["node"]
        for tracking in dense.iter_tracking(""):
            observed = tracking.arrivals[tracking.arrivals["method"] < EXTRAPOLATED]
            frames.append(
                _build_visit_frame(tracking, observed["vehicle"], nodes[observed["stop"]], observed["arrival"])
            )
        self._dense_arrivals = pd.concat(frames).sort_values("time").eval("arrival = time")

    def label_batch(self, tracking: TrackingResult, visits: PredictedVisits, payload: tuple) -> list:
        if not len(visits.time):
            return []
        rows = _build_visit_frame(tracking, tracking.fixes["vehicle"][visits.fix], payload[0].node, visits.time)
        rows = rows.reset_index().sort_values("time")
        rows = pd.merge_asof(rows, self._dense_arrivals, on="time", by=["vehicle", "stop"], direction="forward")
        return [(payload, (rows.arrival - rows.time).to_numpy(np.float32)[rows["index"].argsort()])]


def create_passes(pings: pa.Table, name: str, test_from: float) -> ArchivePasses:
    dataset = DATASETS[name]
    earlier = slice_batches(lambda: iter_batches(pings), end=test_from)
    network = build_network(earlier, dataset.timezone, gtfs=dataset.gtfs, stops=dataset.stops)
    return ArchivePasses(
        lambda: iter_batches(pings), NetworkIndex(network), EngineSettings(), lambda stage_name, fraction: None
    )


def load_test_split(name: str, validation: bool) -> tuple[pa.Table, float]:
    """Return the pings and the time from which to score them. With `validation`, they exclude the test days."""
    dataset = DATASETS[name]
    if validation or not dataset.test_from:
        pings = dataset.split_pings()[0] if dataset.test_from else dataset.load_pings()
        counted = np.unique(pings["received"].cast(pa.int64()).to_numpy() // 60_000 * 60, return_counts=True)
        return pings, choose_validation_start(*counted, dataset.timezone)
    return dataset.load_pings(), pd.Timestamp(dataset.test_from, tz=dataset.timezone).timestamp()


def compute_scores(name: str, config: Recipe, minutes: float | None = None, validation: bool = False) -> dict:
    pings, test_from = load_test_split(name, validation)
    passes = create_passes(pings, name, test_from)
    if not minutes:
        return run_backtest(passes, test_from, config).scores
    sparse = create_passes(downsample_pings(pings, 60 * minutes), name, test_from)
    return run_backtest(sparse, test_from, config, DenseFeedLabeller(passes)).scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=DATASETS)
    parser.add_argument("--predictor", action="append")
    parser.add_argument("--minutes", type=float, help="thin to this polling interval, and score on the rest")
    parser.add_argument("--feed-eta", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validation", action="store_true", help="keep off the test days, for tuning")
    arguments = parser.parse_args()
    configure_openmp()
    for name in arguments.names:
        started = process_time()
        config = Recipe(tuple(arguments.predictor or Recipe.predictors), arguments.seed, feed_eta=arguments.feed_eta)
        result = compute_scores(name, config, arguments.minutes, arguments.validation)
        print(f"\n{name}, in {process_time() - started:.0f} s of CPU. The default is {result['default']}.")
        print_backtest(result)
