"""Invariants that must hold on every supported version of Mesa."""

import gc
import weakref

import numpy as np

from unbunch.sim.city import City
from unbunch.sim.history import simulate_history
from unbunch.sim.paper import run_ring
from unbunch.sim.scenario import load_scenario


def test_seeded_results_equal_those_recorded_on_mesa_3_3():
    pings = simulate_history("small", seed=0).pings
    assert (len(pings), np.nansum(pings["load"].to_numpy())) == (5070, 73_790)
    ring_rows, _ = run_ring(seed=0)
    assert (sum(row["load"] for row in ring_rows), ring_rows[-1]["step"]) == (43_016, 120)


def test_a_discarded_city_frees_its_agents():
    city = City(load_scenario("small"), [0])
    city.model.step()
    references = [weakref.ref(agent) for agent in city.model.agents]
    del city
    gc.collect()
    assert {reference() for reference in references} == {None}
