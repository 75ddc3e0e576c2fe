import numpy as np
import pytest

from tests.support.fleets import (
    drop_positions,
    infer_patterns,
    join_stop_ids,
    make_stop_circle,
    make_stop_list,
    make_stop_row,
    simulate_buses,
)
from tests.support.synthetic import merge_pings
from unbunch.transit.errors import InputError
from unbunch.transit.inference.batch import complete_network, infer_network
from unbunch.transit.inference.sample import PingSampler
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.network.model import Network
from unbunch.transit.network.serialization import serialize_network
from unbunch.transit.pings import PING_SCHEMA


def test_no_pings_give_an_empty_network():
    assert infer_network(PING_SCHEMA.empty_table(), "UTC").patterns == ()


def test_two_operators_get_separate_routes():
    patterns = infer_patterns(
        simulate_buses(make_stop_row("ABC"), operator="north"), simulate_buses(make_stop_row("XYZ"), operator="south")
    )
    assert [(p.operator, *join_stop_ids([p])) for p in patterns] == [("north", "ABC"), ("south", "XYZ")]


def test_a_model_from_another_city_with_the_same_route_name_is_refused():
    local, remote = simulate_buses(make_stop_row("ABC")), simulate_buses(make_stop_row("XYZ", y=400_000))
    for drop_columns in (lambda fleet: fleet, drop_positions):
        known = infer_network(merge_pings(drop_columns(local)), "UTC")
        assert join_stop_ids(complete_network(known, merge_pings(local), None, Network()).patterns) == ["ABC"]
        with pytest.raises(InputError, match=r"stops in the model: (they are 400 km apart|it has A)"):
            complete_network(known, merge_pings(remote), None, Network())


def test_the_order_of_rows_and_their_duplicates_change_nothing():
    pings = merge_pings(simulate_buses(make_stop_row("ABCDE"), noise=3))
    shuffled = pings.take(np.random.default_rng(0).permutation(2 * len(pings)) % len(pings))
    assert serialize_network(infer_network(shuffled, "UTC")) == serialize_network(infer_network(pings, "UTC"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(150))
def test_fragments_of_any_feed_give_a_valid_network(seed):
    """Simulate a live feed's first minutes: few pings, arbitrary columns, gaps and invalid values."""
    random = np.random.default_rng(seed)
    stops = [
        make_stop_row("ABCDEFGH"),
        make_stop_circle("ABCDEFGH", 600) * 4,
        make_stop_row("ABCBA") * 2,
        make_stop_row("AB", 10),
    ][seed % 4]
    fleet = simulate_buses(
        stops, random.integers(1, 6), random.choice([5, 30, 200]), noise=random.choice([0, 10, 200]), seed=seed
    )
    fleet = fleet.sample(frac=random.choice([0.1, 0.5, 1]), random_state=seed).reset_index(drop=True)
    for column, values in (("direction", "01"), ("pattern", "pqr"), ("trip", "tu"), ("status", [0, 0, 1, 2])):
        if random.random() < 0.3:
            fleet[column] = random.choice(list(values), len(fleet) if random.random() < 0.3 else None)
    for columns in (["lat", "lon"], ["next_stop"], ["distance_to_stop"], ["direction"]):
        if columns[0] in fleet:
            fleet.loc[random.random(len(fleet)) < random.choice([0, 0, 0.3, 1]), columns] = None
    stop_tables = None, make_stop_list(stops[:8], route="1"), make_stop_list(stops[:8], route="1", direction="0")
    network = infer_network(merge_pings(fleet), "UTC", stop_tables[seed % 3])
    for pattern in network.patterns:
        assert len(pattern.stops) == len(pattern.offsets) >= 2
        assert pattern.offsets[0] >= 0 and (np.diff(pattern.offsets) >= 0).all()
        assert pattern.path is None or (np.diff(pattern.path.offsets) > 0).all()
    assert np.isfinite(NetworkIndex(network).arrays.usual_s).all()


def test_a_sample_is_bounded_keeps_rare_patterns_and_ignores_batching(monkeypatch):
    monkeypatch.setattr("unbunch.transit.inference.sample._MAX_PENDING_PINGS", 1)
    pings = merge_pings(
        simulate_buses(make_stop_row("ABCDEF"), 400, pattern="usual"),
        simulate_buses(make_stop_row("ABC"), 1, name="r", pattern="rare"),
    )
    samples = []
    for size in (500, len(pings)):
        sample = PingSampler(max_route_pings=1000, max_total_pings=1000)
        for start in range(0, len(pings), size):
            sample.add_pings(pings.slice(start, size))
        samples.append(sample.get_pings())
        assert len(sample._windows) < 400 / 5  # metadata of dropped windows would grow with the archive
    assert samples[0] == samples[1] and 1000 <= len(samples[0]) < 1100 < len(pings) / 5
    assert set(samples[0]["pattern"].to_pylist()) == {"usual", "rare"}
