"""Invariants of every streaming predictor."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.support import synthetic, trained_model
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.transit.network.model import Network

pytestmark = pytest.mark.parametrize("name", ["route", "lstm"])
ETA_COLUMNS = ["eta", "low", "high"]


def get_pings():
    return trained_model.simulate_days(1, first_day=4).pings


def create_engine(name, network=None):
    return Engine(
        network or trained_model.get_model().network, predictor=trained_model.get_model().create_predictor(name)
    )


def compute_etas(engine, batches):
    return synthetic.collect_outputs([engine.process_batch(batch) for batch in batches]).etas


@cache
def compute_single_batch_etas(name):
    return compute_etas(create_engine(name), [*synthetic.split_batches(get_pings(), []), END_OF_FEED])


def assert_frames_equal(actual, expected):
    pd.testing.assert_frame_equal(actual, expected.reset_index(drop=True), check_exact=True)


@pytest.mark.parametrize("seed", range(2))
def test_etas_are_independent_of_batch_size(name, seed):
    generator = np.random.default_rng(seed)
    consecutive_ends = generator.integers(len(get_pings()) - 40) + np.arange(40)
    ends = [*generator.integers(len(get_pings()), size=25), *consecutive_ends]
    assert_frames_equal(
        compute_etas(create_engine(name), [*synthetic.split_batches(get_pings(), ends), END_OF_FEED]),
        compute_single_batch_etas(name),
    )


@pytest.mark.parametrize("seed", range(3))
def test_etas_are_independent_of_later_pings(name, seed):
    actual = compute_etas(
        create_engine(name),
        synthetic.split_batches(get_pings()[: np.random.default_rng(seed).integers(500, len(get_pings()))], []),
    )
    assert (actual.source == name).any()
    assert_frames_equal(actual, compute_single_batch_etas(name)[: len(actual)])


@pytest.mark.parametrize("seed", range(3))
def test_a_restored_snapshot_continues_identically(name, seed):
    before, after = synthetic.split_batches(
        get_pings(), [np.random.default_rng(seed).integers(500, len(get_pings()) - 500)]
    )
    first, second = create_engine(name), create_engine(name)
    row_count = len(compute_etas(first, [before]))
    second.state.restore_snapshot(first.state.create_snapshot())
    assert_frames_equal(compute_etas(second, [after, END_OF_FEED]), compute_single_batch_etas(name)[row_count:])


def test_etas_never_decrease_or_lie_in_the_past(name):
    actual = compute_single_batch_etas(name)
    assert ((actual.time <= actual.low) & (actual.low <= actual.eta) & (actual.eta <= actual.high)).all()
    assert (actual.eta.diff()[actual.stops_ahead > 1] >= 0).all()


def test_weights_are_matched_by_name_in_another_network(name):
    network = trained_model.get_model().network
    other = Network(synthetic.build_street(route="elsewhere") + network.patterns[::-1], network.timezone)
    assert_frames_equal(
        compute_etas(create_engine(name, other), [*synthetic.split_batches(get_pings(), []), END_OF_FEED]),
        compute_single_batch_etas(name),
    )


def test_untrained_route_gets_link_times_or_similar_etas(name):
    network = trained_model.get_model().network
    renamed = replace(network, patterns=tuple(replace(pattern, route="new") for pattern in network.patterns))
    column = get_pings().column_names.index("route")
    batches = [
        *synthetic.split_batches(get_pings().set_column(column, "route", pa.repeat("new", len(get_pings()))), []),
        END_OF_FEED,
    ]
    actual, link_time_etas = compute_etas(create_engine(name, renamed), batches), compute_etas(Engine(renamed), batches)
    if name == "lstm":
        assert_frames_equal(actual, link_time_etas)
    else:
        # The model predicts only the current journey. Later trips get link times.
        trained_etas = compute_single_batch_etas(name).query("source == 'route'")
        rows = trained_etas.merge(actual, on=["vehicle", "time", "stops_ahead"], suffixes=("", "_untrained"))
        assert set(rows.source_untrained) == {"route"} and len(rows) > 0.95 * len(trained_etas)
        assert (rows.eta_untrained - rows.eta).abs().sum() < 0.15 * (rows.eta - rows.time).sum()
