"""Link-time ETAs, the calibration of their intervals, and the live error sampler."""

import numpy as np
import pytest

from tests.support import synthetic
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.transit.network.model import Network
from unbunch.transit.prediction.error_sampler import EtaErrorSampler

STREET = synthetic.build_street("ABCDEFGHIJ")


def make_service_pings(link_times, headway_s=240):
    ends = np.cumsum(link_times, axis=1)
    return [
        synthetic.make_gps_pings(
            [(headway_s * bus + time, 500 * stop) for stop, time in enumerate([0, *times])], 15, str(bus)
        )
        for bus, times in enumerate(ends)
    ]


def sample_eta_errors(buses, ends=(), restore_at=None):
    engine, sampler, scores = Engine(Network(STREET)), EtaErrorSampler(), []
    for index, batch in enumerate([*synthetic.split_batches(synthetic.merge_pings(*buses), ends), END_OF_FEED]):
        if index == restore_at:
            snapshot, sampler = sampler.state.create_snapshot(), EtaErrorSampler()
            sampler.state.restore_snapshot(snapshot)
        result = engine.process_batch(batch)
        scores += sampler.score_etas(result.tracking, result.etas).tolist()
    return np.array(scores, sampler.score_etas(result.tracking, result.etas).dtype)


@pytest.mark.parametrize("sigma", [0.2, 0.7])
def test_interval_coverage_converges_to_80_percent(sigma):
    scores = sample_eta_errors(make_service_pings(50 * np.random.default_rng(0).lognormal(0, sigma, (400, 9))))
    later = scores[len(scores) // 2 :]
    for band in range(2):
        assert later["is_in_interval"][later["band"] == band].mean() == pytest.approx(0.8, abs=0.06)


def test_sampled_error_is_actual_minus_predicted():
    scores = sample_eta_errors(make_service_pings(np.full((1, 9), 100.0)))
    assert set(scores["band"]) == {0, 1, 2}
    assert scores["error_s"] == pytest.approx(scores["horizon_s"], rel=0.5)
    assert not scores["is_in_interval"].all()


def test_sampled_errors_are_invariant_to_batching_and_restore():
    buses = make_service_pings(np.random.default_rng(1).uniform(30, 90, (10, 9)))
    assert sample_eta_errors(buses, range(0, 300, 7), restore_at=20).tolist() == sample_eta_errors(buses).tolist()


def test_etas_follow_recent_buses():
    etas = synthetic.run_engine(STREET, *make_service_pings(np.full((15, 9), 80.0))).etas
    last = etas[(etas.vehicle == "14") & (etas.stop_id == "J") & (etas.trips_ahead == 0)]
    assert (last.eta - (14 * 240 + 716)).abs().max() < 60
    assert set(last.source) == {"links"}
