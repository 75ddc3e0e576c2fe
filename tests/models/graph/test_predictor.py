import io
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from tests.support import synthetic
from unbunch.models.graph.collector import TimingCollector
from unbunch.models.graph.predictor import load_factory
from unbunch.models.graph.published import evaluate_graph_nets
from unbunch.models.link_statistics import LinkStatistics
from unbunch.models.registry.predictors import create_trainer
from unbunch.models.trainer import Recipe, TooFewExamplesError, TrainingContext
from unbunch.replay.conditions import attach_conditions
from unbunch.streams.engine import END_OF_FEED, Engine, PredictionPipeline
from unbunch.transit.conditions import CONDITION_SCHEMA
from unbunch.transit.errors import InputError
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.network.model import Network
from unbunch.transit.pings import build_table
from unbunch.transit.settings import EngineSettings
from unbunch.transit.timestamps import to_timestamps

PATTERN = synthetic.build_street("ABCDE")[0]
NETWORK = Network((PATTERN,))
BUS_COUNT, HEADWAY_S, DWELL_S = 150, 900, 20
IS_RAINING = np.random.default_rng(0).random(BUS_COUNT) < 0.5
SPLIT = synthetic.NOON + 120 * HEADWAY_S
# The weather is reported well before each bus, and rain doubles its running time.
REPORTS = build_table(
    CONDITION_SCHEMA,
    {
        "time": to_timestamps(synthetic.NOON + HEADWAY_S * np.arange(BUS_COUNT) - 320.0),
        "weather": np.where(IS_RAINING, "rain", "clear"),
    },
)


def create_bus(number, interval_s):
    running_s, time_s, moves = 100 if IS_RAINING[number] else 50, number * HEADWAY_S, []
    for stop in range(5):
        moves += [(time_s, 500 * stop), (time_s + DWELL_S, 500 * stop)]
        time_s += DWELL_S + running_s
    return synthetic.make_gps_pings(moves, interval_s, vehicle=str(number))


@cache
def create_pings(interval_s=5, first=0):
    return synthetic.merge_pings(*(create_bus(number, interval_s) for number in range(first, BUS_COUNT)))


def iter_predictions(table):
    pipeline = PredictionPipeline(NetworkIndex(NETWORK), EngineSettings())
    for batch in [*attach_conditions(synthetic.split_batches(table, [len(table) // 2]), REPORTS), END_OF_FEED]:
        yield pipeline.process_batch(batch)[:2]


def fit_weights(table):
    network_index, config = NetworkIndex(NETWORK), Recipe(("graph",), effort=0.3)
    context = TrainingContext(network_index, config, len(table), SPLIT, LinkStatistics(network_index), lambda *_: None)
    trainer = create_trainer("graph", context)
    for tracking, etas in iter_predictions(table):
        trainer.observe_batch(tracking, etas)
    return trainer.fit_weights()


@cache
def train_weights(interval_s=5):
    return fit_weights(create_pings(interval_s)).final


def compute_etas(batches, interval_s=5, network=NETWORK, reports=REPORTS, restart=False):
    create_predictor = load_factory(train_weights(interval_s), "cpu")
    engine, results = Engine(network, predictor=create_predictor()), []
    for batch in attach_conditions(batches, reports):
        results.append(engine.process_batch(batch))
        if restart:
            stored = io.BytesIO()
            np.savez(stored, **engine.state.create_snapshot())
            engine = Engine(network, predictor=create_predictor())
            engine.state.restore_snapshot(dict(np.load(io.BytesIO(stored.getvalue()))))
    return synthetic.collect_outputs(results, synthetic.NOON).etas.query("trips_ahead == 0").reset_index(drop=True)


def compute_last_stop_errors(etas):
    first = etas[etas.stop_id == "E"].groupby("vehicle").first()
    number = first.index.astype(int)
    running_s = np.where(IS_RAINING[number], 100, 50)
    return (number * HEADWAY_S + 4 * (DWELL_S + running_s) - running_s / 20 - first.eta).abs()


@pytest.mark.parametrize(("interval_s", "nets"), [(5, ["travel", "dwell"]), (30, ["travel"])])
def test_etas_cover_every_stop_with_dwell_only_where_measured(interval_s, nets):
    assert list(train_weights(interval_s).metadata["sites"]) == nets
    batches = synthetic.split_batches(create_pings(interval_s, 125), [])
    etas = compute_etas(batches, interval_s)
    assert set(etas.source) == {"graph"}
    assert set(etas.stop_id) == set("BCDE")
    assert ((etas.low <= etas.eta) & (etas.eta <= etas.high)).all()
    with_reports, without_reports = (
        compute_last_stop_errors(result).mean()
        for result in (etas, compute_etas(batches, interval_s, reports=REPORTS[:0]))
    )
    assert with_reports < 40 < without_reports


@pytest.mark.parametrize("restart", [False, True])
def test_neither_batch_size_nor_a_restart_changes_an_eta(restart):
    table = create_pings(first=125)
    ends = [*np.random.default_rng(0).integers(len(table), size=25), *range(1500, 1520)]
    actual, expected = (
        compute_etas(synthetic.split_batches(table, ends), restart=restart),
        compute_etas(synthetic.split_batches(table, [])),
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=0.01)


def test_removing_later_pings_and_reports_changes_no_eta():
    table = create_pings(first=140)
    actual, expected = (
        compute_etas(synthetic.split_batches(table[:430], [])),
        compute_etas(synthetic.split_batches(table, [])),
    )
    pd.testing.assert_frame_equal(actual, expected[: len(actual)], rtol=0, atol=0.01)


def test_unknown_stop_or_route_falls_back_to_link_times():
    batches = synthetic.split_batches(create_pings(first=140), [])
    stops = [("A", 0), ("B", 500), ("C", 1000), ("D", 1500), ("new", 1800), ("E", 2000)]
    changed = compute_etas(batches, network=Network((synthetic.build_pattern([(0, 0), (2000, 0)], stops),)))
    assert set(changed.source) == {"graph"}
    assert compute_last_stop_errors(changed).mean() < 60
    assert "graph" not in set(compute_etas(batches, network=Network((replace(PATTERN, direction="other"),))).source)


def test_the_state_stays_bounded():
    engine, table = Engine(NETWORK, predictor=load_factory(train_weights(30), "cpu")()), create_pings(30)
    sizes = []
    for batch in attach_conditions(synthetic.split_batches(table, [len(table) // 3]), REPORTS):
        engine.process_batch(batch)
        sizes.append(sum(array.nbytes for name, array in engine.state.create_snapshot().items() if ".recent." in name))
    assert 0 < sizes[1] < 1.2 * sizes[0]


def test_short_archive_raises_too_few_examples():
    with pytest.raises(TooFewExamplesError):
        fit_weights(create_pings(first=117))


def test_weights_of_another_shape_are_refused():
    arrays = train_weights(30).arrays | {"travel.net.output.weight": np.zeros(3, np.float32)}
    with pytest.raises(InputError, match="train it again"):
        load_factory(replace(train_weights(30), arrays=arrays), "cpu")


def test_the_published_evaluation_has_no_dwell_where_the_feed_has_none():
    collector = TimingCollector(NetworkIndex(NETWORK))
    for tracking, _ in iter_predictions(create_pings(30)):
        collector.observe_batch(tracking)
    rows = evaluate_graph_nets(collector, Recipe(effort=0.01), lambda *_: None)
    assert [(row["task"], row["model"]) for row in rows] == [
        ("travel", model) for model in ("DSTGCN", "historical average", "previous cell")
    ]
