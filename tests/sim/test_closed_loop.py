from itertools import pairwise
from math import inf

import numpy as np
import pytest

from unbunch.sim.city import City
from unbunch.sim.closed_loop import simulate_day
from unbunch.sim.comparison import build_policy_settings, compare_policies, compute_confidence_interval
from unbunch.sim.outcomes import compute_outcome, compute_rider_metrics
from unbunch.sim.scenario import load_scenario
from unbunch.transit.settings import ControlSettings, EngineSettings, HeadwaySettings

SMALL_SCENARIO = load_scenario("small").replace_fields(rain=0, last_departure="09:30")


@pytest.fixture(scope="module")
def trials():
    return compare_policies(
        SMALL_SCENARIO.scale_demand(1.3), build_policy_settings(["balanced"], EngineSettings()), range(12)
    )


def test_balanced_policy_reduces_rider_cost(trials):
    none, balanced = trials["none"], trials["balanced"]
    assert compute_confidence_interval(balanced["rider_cost_s"] - none["rider_cost_s"])[1] < 0
    assert balanced["excess_wait_s"].mean() < none["excess_wait_s"].mean() / 2


def test_seed_outcome_is_independent_of_other_seeds(trials):
    single_seed_trials = compare_policies(SMALL_SCENARIO.scale_demand(1.3), {"balanced": EngineSettings()}, [5])
    np.testing.assert_allclose(single_seed_trials["balanced"].outcomes[0], trials["balanced"].outcomes[5])


def test_zero_compliance_equals_no_control():
    def simulate_outcome(policy, compliance):
        scenario = SMALL_SCENARIO.replace_fields(last_departure="08:30").replace_route_fields(
            buses={"compliance": compliance}
        )
        return compute_outcome(
            simulate_day(scenario, [0], EngineSettings(policy=policy)).services, 0, HeadwaySettings()
        )

    assert simulate_outcome("balanced", 0) == simulate_outcome("none", 0) != simulate_outcome("balanced", 1)


def test_balanced_policy_avoids_consecutive_skips_and_caps_holds():
    control_settings = ControlSettings(
        express_load=1, express_gap_share=2, normal_gap_share=3, full_load=99, max_hold_s=40
    )

    def count_consecutive_skips(policy):
        city = simulate_day(SMALL_SCENARIO, range(4), EngineSettings(policy=policy, control=control_settings))
        assert max(np.max(service.hold_durations_s) for service in city.services) <= 40.001
        assert sum(len(service.drop_off_only_visits) for service in city.services) > 100
        return sum(
            {(first, stop), (second, stop)} <= service.drop_off_only_visits
            for service in city.services
            for stop, order in enumerate(np.argsort(service.arrivals, axis=0).T.tolist())
            for first, second in pairwise(order)
        )

    assert count_consecutive_skips("balanced") == 0 < count_consecutive_skips("consensus")


def test_mean_wait_on_regular_route_is_half_the_headway():
    directions = [{"name": "0", "stops": 10, "dispatch_sd_s": 0}]
    noiseless_scenario = (
        load_scenario("route")
        .replace_fields(rain=0)
        .replace_route_fields(
            directions=directions,
            headway_min=6,
            travel_cv=0,
            traffic={"slowness": 1, "driver_cv": 0, "incidents_per_hour": 0},
            buses={"door_s": 0, "boarding_s": 0, "alighting_s": 0, "capacity": 999},
        )
    )
    result = compute_outcome(
        simulate_day(noiseless_scenario, [0], EngineSettings(policy="none")).services, 1800, HeadwaySettings()
    )
    assert result.headway_cv < 1e-6 and result.passed_up_share == 0
    assert result.wait_s == pytest.approx(180, abs=6) and abs(result.excess_wait_s) < 6
    assert result.rider_cost_s == pytest.approx(2 * result.wait_s + result.ride_s)


def test_riders_who_never_board_are_scored():
    city = City(SMALL_SCENARIO.replace_route_fields(buses={"capacity": 5}), [0])
    city.model.process_events()
    service = city.services[0]
    wait, *_, passed_up = compute_rider_metrics(service, -inf)
    assert len(wait) == sum(len(stop.arrivals) for stop in service.stops)
    assert sum(len(stop.boarded_trips) for stop in service.stops) < len(wait) / 2
    assert passed_up.mean() > 0.5 and wait.mean() > 1800
