"""Trips in the API, and the rules of the arrivals board."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import synthetic
from tests.support.read_models import create_read_model, fetch_response, run_engine
from tests.support.synthetic import NOON
from tests.support.timetabled_street import BACK, OUT, add_schedule, build_block, drive_outbound, run_buses
from unbunch.transit.network.model import NO_PICKUP, Network
from unbunch.web.api.arrivals import build_arrivals, merge_arrivals
from unbunch.web.api.overview import build_overview
from unbunch.web.api.route import build_route_detail
from unbunch.web.server import serve_http


def get_board(read_model, stop_id, *fields):
    rows = merge_arrivals([build_arrivals(read_model.get_snapshot(), stop_id)])["arrivals"]
    return [tuple(row[field] for field in fields) for row in rows]


@pytest.mark.parametrize(("end_s", "phase", "stops_ahead"), [(250, "running", 5), (850, "layover", 1)])
def test_the_board_at_a_terminal_lists_a_bus_before_its_trip_starts(end_s, phase, stops_ahead):
    read_model = run_buses(build_block(), drive_outbound(0, end_s, trip="out"))
    names = "trip_id", "service_date", "block_id", "headsign", "direction", "phase", "stops_ahead", "trips_ahead"
    assert get_board(read_model, "g", *names) == [
        ("back", "2023-11-15", "b1", "Via 1 back", "back", phase, stops_ahead, 1)
    ]
    [(scheduled_at, departure_at)] = get_board(read_model, "g", "scheduled_departure", "departure_eta")
    assert scheduled_at == NOON + 900 and 0 <= departure_at - scheduled_at < 90


def test_the_board_omits_a_bus_that_ends_there_or_takes_no_riders():
    pattern = add_schedule(OUT, {"out": 0}, stop_flags=np.array([[0, 0, 0, 0, NO_PICKUP, 0, 0]]))
    read_model = run_buses([pattern], drive_outbound(0, 250, trip="out"))
    assert [len(get_board(read_model, stop_id)) for stop_id in "DEFG"] == [1, 0, 1, 0]


def test_the_board_lists_a_bus_once_although_it_calls_twice():
    patterns = add_schedule(OUT, {"out": 0, "again": 1800}, "b1"), add_schedule(BACK, {"back": 900}, "b1")
    read_model = run_buses(patterns, drive_outbound(0, 250, trip="out"))
    assert get_board(read_model, "B", "trip_id") == [("again",)]
    assert get_board(read_model, "E", "trip_id") == [("out",)]


def test_the_board_lists_a_trip_once_when_a_relief_bus_runs_it():
    relief = synthetic.make_gps_pings([(900, 6000, 10), (1000, 5000, 10)], vehicle="relief", trip="back", route="2")
    read_model = run_buses(build_block("2"), drive_outbound(700, 1000, vehicle="late", trip="out"), relief)
    assert len(build_arrivals(read_model.get_snapshot(), "c")["arrivals"]) == 2
    assert get_board(read_model, "c", "vehicle") == [("relief",)]


def test_the_board_lists_a_bus_that_waits_at_a_timepoint():
    pattern = add_schedule(OUT, {"out": 0}, dwells_s=[0, 0, 0, 600, 0, 0, 0])
    read_model = run_buses([pattern], synthetic.make_gps_pings([(0, 0), (300, 3000), (500, 3000)], trip="out"))
    [(stops_ahead, eta, departure_eta)] = get_board(read_model, "D", "stops_ahead", "eta", "departure_eta")
    assert (stops_ahead, eta - NOON, departure_eta - NOON) == pytest.approx((0, 298, 900), abs=30)


def test_without_a_schedule_the_headsign_is_the_last_stop_and_the_trip_id_is_the_feed_s():
    read_model = run_buses([OUT, BACK], drive_outbound(0, 250, trip="own"))
    assert get_board(read_model, "E", "headsign", "trip_id") == [("G", "own")]
    assert get_board(read_model, "e", "headsign", "trip_id") == [("a", None)]


def test_a_route_separates_a_bus_s_current_trip_from_its_next_trips():
    snapshot = run_buses(build_block("2"), drive_outbound(0, 250, trip="out")).get_snapshot()
    [bus] = build_route_detail(snapshot, "1")["directions"][0]["buses"]
    assert (bus["trip_id"], bus["block_id"], bus["headsign"]) == ("out", "b1", "Via 1 out")
    etas = [(eta["stop_id"], eta["scheduled_arrival"] - NOON, np.isnan(eta["departure_eta"])) for eta in bus["etas"]]
    assert etas == [("D", 300, False), ("E", 400, False), ("F", 500, False), ("G", 600, True)]
    assert [(trip["route"], trip["trip_id"], len(trip["etas"])) for trip in bus["next_trips"]] == [("2", "back", 7)]
    # Route 2 is only read for the forecast.
    assert [route["route"] for route in build_overview(snapshot)["routes"]] == ["1"]
    assert build_route_detail(snapshot, "2") is None


@pytest.mark.parametrize("topology", ["one partition", "two partitions", "two replicas"])
def test_after_a_change_of_route_only_the_newest_prediction_counts(topology):
    network = Network(build_block("2"))
    buses = [
        drive_outbound(0, 890, trip="out"),
        synthetic.make_gps_pings([(900, 6000, 10), (1000, 4800, 10)], trip="back", route="2"),
    ]
    first, second = create_read_model([]), create_read_model([])
    partition_buses = [buses] if topology == "one partition" else [[bus] for bus in buses]
    for partition_id, frames in enumerate(partition_buses):
        sink = (second if partition_id and topology == "two replicas" else first).assign_partition(partition_id)
        for result in run_engine(synthetic.merge_pings(*frames), network):
            sink.write_result(result)
    with serve_http(first) as url, serve_http(second) as peer_url:
        first.peer_urls, second.peer_urls = [peer_url], [url]
        for address in (url, peer_url):
            boards = [fetch_response(address, "/api/v1/arrivals", stop=stop)[1]["arrivals"] for stop in "fe"]
            assert [[row["phase"] for row in board] for board in boards] == [[], ["running"]]
            assert fetch_response(address, "/api/v1/route", route="1")[1]["not_in_service"][0]["next_trips"] == []
            assert sorted(row["route"] for row in fetch_response(address, "/api/v1/routes")[1]["routes"]) == ["1", "2"]


def test_distant_buses_with_one_id_on_two_routes_are_both_listed():
    buses = drive_outbound(0, 400), drive_outbound(305, 405, route="2")
    assert get_board(run_buses([OUT, replace(OUT, route="2")], *buses), "F", "route") == [("1",), ("2",)]
