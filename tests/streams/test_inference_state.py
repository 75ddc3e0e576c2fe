import numpy as np
import pytest

from tests.support.fleets import drop_next_stops, infer_patterns, join_stop_ids, make_stop_row, simulate_buses
from tests.support.synthetic import NOON, build_street, merge_pings, split_batches
from unbunch.storage.checkpoint import deserialize_checkpoint, serialize_checkpoint
from unbunch.streams.inference import NetworkInference
from unbunch.transit.errors import InputError
from unbunch.transit.network import limits
from unbunch.transit.network.model import Network
from unbunch.transit.network.serialization import serialize_network

STOPS = "ABCDEFGHIJ"


def create_restored(inference):
    restored = NetworkInference(inference.network)
    restored.restore_snapshot(deserialize_checkpoint(serialize_checkpoint(inference.create_snapshot())).arrays)
    return restored


def list_revisions(batches):
    return [(batch.stream_time, serialize_network(batch.network)) for batch in batches if batch.network]


def list_current_stops(network):
    return join_stop_ids(pattern for pattern in network.patterns if not pattern.is_retired)


@pytest.mark.parametrize("strip_columns", [lambda fleet: fleet, drop_next_stops])
def test_a_restart_after_every_batch_changes_no_revision(strip_columns):
    pings = merge_pings(strip_columns(simulate_buses(make_stop_row(STOPS), 10, noise=3, direction="0")))
    batches = split_batches(pings, range(0, len(pings), 9))
    expected = list_revisions(NetworkInference(Network()).process_batches(batches))
    inference, actual = NetworkInference(Network()), []
    for batch in batches:
        actual += list_revisions(inference.process_batch(batch))
        inference = create_restored(inference)
    assert actual == expected and len(expected) > 1


def test_a_snapshot_after_any_part_and_a_journal_of_the_next_parts_give_the_same_revisions():
    """The feed's second day begins a new network epoch, since the majority of the patterns are retired."""
    day = simulate_buses(make_stop_row(STOPS), 2, direction="0")
    pings = merge_pings(day, day.assign(time=day.time + 86_400))
    inference, parts, checkpoints = NetworkInference(Network()), [], []
    for part in inference.process_batches(split_batches(pings, [])):
        parts.append(part)
        checkpoints.append(create_restored(inference))
    assert inference.network.epoch == 1
    for index, restored in enumerate(checkpoints):
        for journalled in parts[index + 1 : index + 3]:
            restored.replay_batch(journalled)
        remaining = parts[index + 3 :]
        unrevised = [type(part)(part.pings, part.stream_time) for part in remaining]
        assert list_revisions(restored.process_batches(unrevised)) == list_revisions(remaining)


def test_a_restart_does_not_postpone_dropping_inactive_routes():
    network = Network((*build_street(), *(p for route in range(3) for p in build_street(route=f"gone {route}"))))
    inference, trip = NetworkInference(network), simulate_buses(make_stop_row("ABCDEFG", 500), 1, direction="out")
    for day in (0, 5, 9):
        list(inference.process_batches(split_batches(merge_pings(trip.assign(time=trip.time + day * 86_400)), [])))
        inference = create_restored(inference)
    assert (inference.network.epoch, inference.network.patterns) == (1, network.patterns[:2])


def test_an_empty_snapshot_resumes_and_a_newer_version_is_refused():
    inference = NetworkInference(Network())
    inference.restore_snapshot({})
    list(
        inference.process_batches(
            split_batches(merge_pings(simulate_buses(make_stop_row(STOPS), 3, direction="0")), [])
        )
    )
    assert list_current_stops(inference.network) == [STOPS]
    newer = inference.create_snapshot() | {"metadata": np.frombuffer(b'{"version": 99}', np.uint8)}
    with pytest.raises(InputError, match="version 99"):
        inference.restore_snapshot(newer)


def build_swapped_feed():
    """Return a route's network, its pings with swapped coordinates, and its later, correct pings."""
    fleet = simulate_buses(make_stop_row(STOPS, x=2e6), 3, direction="0")
    swapped = fleet.assign(lat=fleet.lon, lon=fleet.lat)
    return Network(infer_patterns(fleet)), swapped, fleet.assign(time=fleet.time + 3600)


def test_swapped_coordinates_are_reported_and_other_routes_are_still_learned():
    network, swapped, _ = build_swapped_feed()
    pings, errors = merge_pings(swapped, simulate_buses(make_stop_row("PQR"), 3, route="2", direction="0")), []
    inference = NetworkInference(network, on_error=errors.append)
    parts = list(inference.process_batches(split_batches(pings, [])))
    assert sum(len(part.pings) for part in parts) == len(pings)
    assert errors and all("swapped" in str(error) for error in errors)
    assert inference.network.patterns[0] is network.patterns[0]
    assert list_current_stops(inference.network) == [STOPS, "PQR"]


def test_a_restart_with_corrected_columns_is_not_refused_for_the_stored_pings():
    network, swapped, corrected = build_swapped_feed()
    inference, checkpoints = NetworkInference(network), []
    with pytest.raises(InputError, match="swapped"):
        for _ in inference.process_batches(split_batches(merge_pings(swapped), [])):
            checkpoints.append(create_restored(inference))
    parts = list(checkpoints[-1].process_batches(split_batches(merge_pings(corrected), [])))
    assert parts[-1].stream_time > NOON + 3600 and list_revisions(parts) == []


def test_a_route_over_the_stop_limit_does_not_stop_the_others(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STOP_COUNT", 3)
    pings = merge_pings(
        simulate_buses(make_stop_row(STOPS), 2, interval_s=5, direction="0"),
        simulate_buses(make_stop_row("PQR"), 2, route="2", direction="0"),
    )
    errors = []
    inference = NetworkInference(Network(), on_error=errors.append)
    list(inference.process_batches(split_batches(pings, [])))
    assert errors and "PQR" in list_current_stops(inference.network)
