from dataclasses import replace

import numpy as np
import pytest

from unbunch.sim.calibration import calibrate_twin, measure_fit
from unbunch.sim.demand import estimate_demand
from unbunch.sim.history import simulate_history
from unbunch.sim.observed import extract_trips
from unbunch.sim.scenario import BusConfig, load_scenario
from unbunch.sim.streets import build_streets
from unbunch.transit.errors import InputError

TRUE_SCENARIO = (
    load_scenario("small").replace_fields(rain=0).replace_route_fields(fleet=18, traffic={"incidents_per_hour": 0})
)


@pytest.fixture(scope="module")
def real_directions():
    history = simulate_history(TRUE_SCENARIO, day_count=6)
    return sorted(extract_trips(history.iter_batches(), history.network)[1], key=lambda observed: observed.name)


def test_calibration_recovers_true_route_parameters(real_directions):
    twin = calibrate_twin("twin", real_directions)
    route = twin.scenario.routes[0]
    assert twin.demand_source == "counted"
    assert np.mean(list(route.headway_min.values())) == pytest.approx(5, rel=0.05)
    for direction, street in zip(route.directions, build_streets(TRUE_SCENARIO, TRUE_SCENARIO.routes[0]), strict=True):
        assert sum(direction.travel_s) == pytest.approx(street.travel_s.sum(), rel=0.08)
        assert np.corrcoef(direction.travel_s, street.travel_s)[0, 1] > 0.85
        assert sum(direction.boardings_per_hour) == pytest.approx(700, rel=0.25)
        assert np.corrcoef(direction.boardings_per_hour, street.boardings_per_hour)[0, 1] > 0.8
    for fit in measure_fit(twin, real_directions)["directions"]:
        np.testing.assert_allclose(*(np.take(fit[source], fit["landmarks"]) for source in ("twin", "real")), atol=0.1)


def test_demand_without_loads_is_inferred_or_given(real_directions):
    without_loads = replace(real_directions[0], loads=None)
    inferred, provided = (estimate_demand(without_loads, 300, BusConfig(), riders) for riders in (None, 321))
    assert (inferred.source, provided.source) == ("inferred", "given")
    assert inferred.boardings_per_hour.sum() == pytest.approx(700, rel=0.4)
    assert provided.boardings_per_hour.sum() == pytest.approx(321)


def test_time_range_without_trips_is_rejected(real_directions):
    with pytest.raises(InputError, match="fewer than 5 trips leave between 15:00 and 16:00"):
        calibrate_twin("twin", real_directions, (15 * 3600, 16 * 3600))


def test_too_few_headways_are_rejected():
    history = simulate_history(TRUE_SCENARIO)
    with pytest.raises(InputError, match="under 10 headways from 07:00 to 07:40"):
        calibrate_twin("twin", extract_trips(history.iter_batches(), history.network)[1], (7 * 3600, 7 * 3600 + 2400))


def test_archive_with_several_routes_requires_route_option():
    history = simulate_history(load_scenario("city").replace_fields(last_departure="07:00"))
    with pytest.raises(InputError, match="SIM1, SIM2, SIM4: choose one with --route"):
        extract_trips(history.iter_batches(), history.network)
