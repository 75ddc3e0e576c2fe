from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from tests.support import synthetic, trained_model
from unbunch.models.route.fused import FusedRouteNet
from unbunch.models.route.inputs import RouteInputs
from unbunch.models.route.net import RouteNet
from unbunch.models.trainer import Recipe
from unbunch.models.training_loop import export_weights
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.streams.training.pipeline import train
from unbunch.transit.network.model import Network
from unbunch.transit.timestamps import to_seconds, to_timestamps

PATTERN = synthetic.build_street()[0]


def test_the_fused_net_matches_pytorch():
    torch.manual_seed(0)
    net, generator = RouteNet().eval(), np.random.default_rng(0)
    torch.nn.init.normal_(net.output.weight, std=0.3)
    inputs = RouteInputs.allocate_rows(generator.integers(1, 40, 100))
    for column in (inputs.buses, inputs.links):
        column[:] = generator.standard_t(2, column.shape).clip(-9, 9) / 10
    inputs.lag_s[:], inputs.base_s[:] = 20, generator.uniform(0, 200, len(inputs.base_s))
    net.bus_scaler.fit_rows(inputs.buses)
    net.link_scaler.fit_rows(inputs.links)
    actual, expected = np.zeros((2, 3, len(inputs.links)), np.float32)
    FusedRouteNet(export_weights(net)).predict_seconds(inputs, *actual)
    net.predict_seconds(inputs, *expected)
    np.testing.assert_allclose(actual, expected, atol=0.01)


def create_buses(paces, first=0):
    """Return a bus every five minutes. `paces` has each bus's seconds per 500 m."""
    return [
        synthetic.make_gps_pings([(300 * bus, 0), (300 * bus + 6 * pace, 3000)], vehicle=str(bus))
        for bus, pace in enumerate(paces, first)
    ]


@cache
def train_model():
    # Traffic drifts, so that recent buses are informative.
    paces = 50 * np.exp(0.3 * np.sin(np.arange(150) / 4))
    pings = synthetic.merge_pings(*create_buses(paces))
    return train(lambda: trained_model.split_into_batches(pings), Network((PATTERN,)), Recipe(("route",), effort=0.2))


def predict_seconds_to_stop(stop, buses, time_s):
    engine = Engine(train_model().network, predictor=train_model().create_predictor("route"))
    etas = synthetic.collect_outputs(
        [
            engine.process_batch(batch)
            for batch in [*synthetic.split_batches(synthetic.merge_pings(*buses), []), END_OF_FEED]
        ],
        synthetic.NOON,
    ).etas
    return etas[(etas.vehicle == buses[-1].vehicle[0]) & (etas.stop_id == stop)].set_index("time").eta[time_s] - time_s


def test_etas_adapt_to_congestion_absent_from_training():
    usual, jammed = (predict_seconds_to_stop("G", create_buses([pace] * 20), 19 * 300 + 60) for pace in (50, 100))
    assert usual == pytest.approx(237, rel=0.15)
    assert jammed == pytest.approx(535, rel=0.25)


def test_slow_leader_raises_eta_before_completing_its_link():
    follower = synthetic.make_gps_pings([(3400, 0), (3700, 3000)], vehicle="follower")
    slow_leader = synthetic.make_gps_pings([(3000, 0), (3200, 2000), (3700, 2400)], vehicle="ahead")
    free_flow_s, congested_s = (
        predict_seconds_to_stop("G", [*create_buses([50] * 10), *ahead, follower], 3500)
        for ahead in ([], [slow_leader])
    )
    assert congested_s > free_flow_s + 10


@pytest.mark.parametrize("feed_eta", [False, True])
def test_feed_eta_is_used_only_when_enabled(feed_eta):
    history = trained_model.simulate_days(1, first_day=4)
    pings = history.pings

    def add_feed_eta(speed_mps):
        eta_s = to_seconds(pings["time"]) + pings["distance_to_stop"].to_numpy() / speed_mps
        return pings.set_column(pings.column_names.index("feed_eta"), "feed_eta", to_timestamps(eta_s))

    config = Recipe(("route",), effort=0.05, feed_eta=feed_eta)
    fitted = train(lambda: trained_model.split_into_batches(add_feed_eta(5)), history.network, config)
    baseline, *others = (
        Engine(history.network, predictor=fitted.create_predictor("route"))
        .process_batch(*synthetic.split_batches(table, []))
        .etas.seconds
        for table in (pings, add_feed_eta(5), add_feed_eta(1))
    )
    assert [np.array_equal(seconds, baseline) for seconds in others] == [not feed_eta] * 2


def test_the_same_seed_gives_the_same_weights():
    history, config = trained_model.simulate_days(1, first_day=4), Recipe(("route",), effort=0.05)
    first, again, other = (
        train(lambda: trained_model.split_into_batches(history.pings), history.network, replace(config, seed=seed))
        .weights["route"]
        .arrays["link.weight"]
        for seed in (0, 0, 1)
    )
    assert (first == again).all() and (first != other).any()
