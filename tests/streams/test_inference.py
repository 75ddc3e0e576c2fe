import numpy as np
import pytest

from tests.support.fleets import (
    drop_next_stops,
    infer_patterns,
    join_stop_ids,
    make_stop_list,
    make_stop_row,
    simulate_buses,
)
from tests.support.synthetic import NOON, build_street, collect_outputs, merge_pings, split_batches
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.streams.inference import NetworkInference
from unbunch.streams.network_source import build_network
from unbunch.transit.errors import InputError
from unbunch.transit.inference import incremental as relearner
from unbunch.transit.network.model import Network
from unbunch.transit.network.serialization import serialize_network
from unbunch.transit.settings import TrackingSettings

STOPS = "ABCDEFGHIJ"


def list_current_stops(network):
    return join_stop_ids(pattern for pattern in network.patterns if not pattern.is_retired)


def list_revisions(batches, network=None, stops=None):
    """Return the start time, in seconds after NOON, and the network of each revision."""
    revisions, stream_time = [], 0
    for batch in NetworkInference(network or Network(), stops).process_batches(batches):
        if batch.network:
            revisions.append((stream_time - NOON, batch.network))
        stream_time = batch.stream_time
    return revisions


def test_stored_routes_keep_their_indexes_and_only_the_others_are_inferred():
    known = Network(build_street())
    pings = merge_pings(simulate_buses(make_stop_row("XYZ")), simulate_buses(make_stop_row("PQR"), route="2"))
    network = build_network(lambda: split_batches(pings, [7]), "Europe/Oslo", known)
    assert network.patterns[:2] == known.patterns and join_stop_ids(network.patterns[2:]) == ["PQR"]


def test_a_live_feed_has_a_pattern_within_minutes_and_then_converges():
    revisions = list_revisions(split_batches(merge_pings(simulate_buses(make_stop_row(STOPS), 140, direction="0")), []))
    assert revisions[0][0] < 200 and list_current_stops(revisions[-1][1]) == [STOPS]
    assert len(revisions) < 14 and revisions[-1][0] < 12 * 3600


@pytest.mark.parametrize("strip", [lambda fleet: fleet, drop_next_stops])
def test_batch_boundaries_change_no_revision_or_arrival(strip):
    pings = merge_pings(strip(simulate_buses(make_stop_row(STOPS), 20, noise=3, direction="0")))
    outcomes = []
    for ends in ([], range(0, len(pings), 7)):
        stored = [(at, serialize_network(network)) for at, network in list_revisions(split_batches(pings, ends))]
        engine = Engine(Network())
        batches = NetworkInference(Network()).process_batches([*split_batches(pings, ends), END_OF_FEED])
        run = collect_outputs([engine.process_batch(batch) for batch in batches])
        outcomes.append((stored, sorted(zip(run.stop_events.stop_id, run.stop_events.arrival, strict=True))))
    assert outcomes[0] == outcomes[1] and len(outcomes[0][1]) > 140


def test_only_a_changed_route_is_inferred_again():
    steady = simulate_buses(make_stop_row("PQRST"), 160, route="2", direction="0")
    before = simulate_buses(make_stop_row(STOPS), 100, direction="0")
    after = simulate_buses(make_stop_row(STOPS + "KL"), 60, name="later", direction="0")
    revisions = list_revisions(split_batches(merge_pings(steady, before, after.assign(time=after.time + 60_000)), []))
    at, last = revisions[-1]
    assert 60_000 < at < 60_000 + 3 * 3600 and list_current_stops(last) == [STOPS + "KL", "PQRST"]
    assert [pattern.route for pattern in last.patterns[len(revisions[-2][1].patterns) :]] == ["1"]


def test_a_provided_route_that_fits_is_never_revised():
    pings = merge_pings(simulate_buses(make_stop_row("ABCDEFG", 500), 100, direction="out"))
    assert list_revisions(split_batches(pings, []), Network(build_street())) == []


def test_a_partial_route_is_extended_after_a_restart():
    fleet = simulate_buses(make_stop_row(STOPS), 4, direction="0")
    stub = list_revisions(split_batches(merge_pings(fleet[fleet.time < 200]), []))[-1][1]
    assert len(list_current_stops(stub)[0]) < 5
    assert list_current_stops(list_revisions(split_batches(merge_pings(fleet[fleet.time > 200]), []), stub)[-1][1]) == [
        STOPS
    ]


def test_a_few_detour_pings_do_not_truncate_a_provided_route():
    pings = merge_pings(simulate_buses(make_stop_row("ABXY", 500), 3, direction="out"))
    assert list_revisions(split_batches(pings, []), Network(build_street())) == []


@pytest.mark.parametrize("fault", [5000 / 111_195, -40, np.nan])
def test_one_outlier_or_missing_position_does_not_distort_a_new_route(fault):
    stop_ids = [f"s{stop:02}" for stop in range(40)]
    fleet = simulate_buses(make_stop_row(stop_ids), 4, interval_s=60, direction="0")
    fleet = fleet.assign(time=fleet.time - 1800).query("0 < time < 200").reset_index(drop=True)
    for index in fleet.index:
        corrupted = fleet.assign(lat=fleet.lat + np.where(fleet.index == index, fault, 0))
        (pattern,) = build_network(
            lambda corrupted=corrupted: split_batches(merge_pings(corrupted), []), "UTC"
        ).patterns
        assert pattern.offsets[-1] < 400 * 40 + 4000 and np.nanmax(np.abs(pattern.path.lat)) < 0.001


@pytest.mark.parametrize("source", ["network", "stops"])
def test_distant_stops_are_refused_unless_only_a_stuck_receiver_is_distant(source):
    fleet = simulate_buses(make_stop_row(STOPS), 3, direction="0")
    options = {
        source: Network(infer_patterns(fleet))
        if source == "network"
        else make_stop_list(make_stop_row(STOPS), route="1")
    }
    with pytest.raises(InputError, match="another city"):
        list_revisions(split_batches(merge_pings(fleet.assign(lat=fleet.lat + 1)), []), **options)
    stuck = drop_next_stops(fleet).assign(vehicle="stuck", lat=1.0, lon=0.0, time=np.arange(len(fleet)) * 5.0 - 600)
    revisions = list_revisions(split_batches(merge_pings(stuck, fleet), []), **options)
    assert list_current_stops(revisions[-1][1] if revisions else options["network"]) == [STOPS]


def test_a_long_silence_is_one_tick():
    day = simulate_buses(make_stop_row(STOPS), 2, direction="0")
    pings = merge_pings(day, day.assign(time=day.time + 365 * 86_400))
    assert len(list(NetworkInference(Network()).process_batches(split_batches(pings, [])))) < 20


def build_continuous_feed(days):
    """Return pings of a bus every 90 minutes, and of an hourly one except from 14:00 to 15:00 UTC."""
    trip = simulate_buses(make_stop_row("ABCDEFG", 500), 1, interval_s=60, direction="out")
    hours = [hour for hour in range(24 * days) if hour % 24 != 2]
    starts = [*np.arange(0, days * 86_400, 5400), *(3600 * hour + 1800 for hour in hours)]
    return merge_pings(*(trip.assign(time=trip.time + start, vehicle=f"at {start}") for start in starts))


@pytest.mark.parametrize(("inactive_count", "is_compacted"), [(60, True), (10, False)])
def test_a_continuous_feed_drops_inactive_routes_in_its_least_busy_hour(inactive_count, is_compacted):
    network = Network(
        (*build_street(), *(p for route in range(inactive_count) for p in build_street(route=f"gone {route}")))
    )
    pings = build_continuous_feed(10)
    revisions = [list_revisions(split_batches(pings, ends), network) for ends in ([], range(0, len(pings), 50))]
    assert [at for at, _ in revisions[0]] == [at for at, _ in revisions[1]] and len(revisions[0]) == is_compacted
    for at, compacted in revisions[0]:
        assert (compacted.epoch, compacted.patterns) == (1, network.patterns[:2])
        assert 8 * 86_400 < at < 9 * 86_400 and 2 <= at % 86_400 / 3600 < 3.1


def test_the_pings_of_an_inactive_route_are_evicted(monkeypatch):
    route_sets, routes_in = [], relearner.split_by_route

    def record_routes(pings, *arguments):
        route_sets.append(set(pings["route"].to_pylist()))
        return routes_in(pings, *arguments)

    monkeypatch.setattr(relearner, "split_by_route", record_routes)
    learner = relearner.IncrementalInference(None, TrackingSettings())
    learner.add_pings(merge_pings(simulate_buses(make_stop_row("PQR"), 1, route="gone")))
    for day in (7, 9):
        fleet = simulate_buses(make_stop_row("ABC"), 1)
        learner.add_pings(merge_pings(fleet.assign(time=fleet.time + day * 86_400)))
        learner.revise_network(Network(), NOON + day * 86_400 + 600, pytest.fail)
    assert route_sets == [{"1", "gone"}, {"1"}]
