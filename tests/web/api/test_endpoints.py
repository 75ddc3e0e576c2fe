from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pytest
from google.transit.gtfs_realtime_pb2 import FeedMessage

from tests.support import synthetic
from tests.support.read_models import (
    FakeClock,
    create_read_model,
    fetch_response,
    get_morning_results,
    get_partitioned_results,
    run_engine,
    simulate_city,
)
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.streams.sinks import tables
from unbunch.transit.network.model import Network
from unbunch.web.api.overview import build_overview
from unbunch.web.api.route import build_route_detail
from unbunch.web.api.status import build_status
from unbunch.web.server import serve_http


@pytest.fixture(scope="module")
def url():
    with serve_http(create_read_model(get_morning_results())) as address:
        yield address


def build_morning_frame(build_table):
    return pa.concat_tables(map(build_table, get_morning_results())).to_pandas()


def test_routes_are_sorted_by_severity(url):
    _, response = fetch_response(url, "/api/v1/routes")
    severities = [route["bunched_buses"] + route["gapped_buses"] for route in response["routes"]]
    assert response["routes"][0]["route"] == "SIM1" and severities == sorted(severities, reverse=True)
    assert response["status"]["state"] == "live" and response["status"]["utc_offset_s"] == 8 * 3600


def test_active_advice_is_the_latest_of_each_bus(url):
    latest = build_morning_frame(tables.build_advice_table).groupby("vehicle").tail(1)
    expected = set(latest[latest["mode"] != "NORMAL"][["vehicle", "mode", "reason"]].itertuples(index=False))
    advice = fetch_response(url, "/api/v1/routes")[1]["advice"]
    assert {(row["vehicle"], row["mode"], row["reason"]) for row in advice} == expected != set()


def test_route_and_arrivals_return_the_etas_of_the_latest_ping(url):
    bus = fetch_response(url, "/api/v1/route", route="SIM2")[1]["directions"][0]["buses"][1]
    rows = tables.build_eta_table(get_morning_results()[-1]).to_pandas()
    rows = rows[rows.vehicle == bus["vehicle"]]
    rows = rows[rows.time == rows.time.max()].head(len(bus["etas"]))
    assert [eta["stop_id"] for eta in bus["etas"]] == list(rows.stop_id)
    assert [eta["eta"] for eta in bus["etas"]] == pytest.approx(rows.eta.astype("int64") / 1000, abs=1)
    last = bus["etas"][-2]  # a board omits the last stop
    arrivals = fetch_response(url, "/api/v1/arrivals", stop=last["stop_id"])[1]["arrivals"]
    assert (bus["vehicle"], last["eta"]) in [(row["vehicle"], row["eta"]) for row in arrivals]
    assert [row["eta"] for row in arrivals] == sorted(row["eta"] for row in arrivals)


def test_only_the_front_bus_of_a_bunch_has_a_long_gap():
    # They report in turn, so each is ahead of where the others were last seen.
    starts = {"early": (0, 0), "front": (600, 0), "middle": (602, 1), "back": (604, 2)}
    buses = [
        synthetic.make_path_pings([(0, 0), (12_000, 0)], at, vehicle=name)[turn::3]
        for name, (at, turn) in starts.items()
    ]
    pings = synthetic.merge_pings(*(bus[bus.time < 990] for bus in buses))
    read_model = create_read_model(run_engine(pings, Network(synthetic.build_street(spacing=1500))))
    gaps = {
        bus["vehicle"]: bus["gap_ahead_s"]
        for bus in build_route_detail(read_model.get_snapshot(), "1")["directions"][0]["buses"]
    }
    assert [gaps[name] for name in ("front", "middle", "back")] == pytest.approx([600, 2, 2], abs=15)


@pytest.mark.parametrize("end_s", [1000, 1015])
def test_queued_buses_keep_their_order_whichever_reported_last(end_s):
    front = synthetic.make_gps_pings([(600, 0), (880, 2800), (end_s, 2800)], interval_s=30, vehicle="front")
    back = synthetic.make_gps_pings([(615, 0), (891, 2760), (end_s, 2760)], interval_s=30, vehicle="back")
    pings = synthetic.merge_pings(synthetic.make_gps_pings([(0, 0), (end_s, 10 * end_s)], vehicle="early"), front, back)
    read_model = create_read_model(run_engine(pings, Network(synthetic.build_street(spacing=1500))))
    gaps = {
        bus["vehicle"]: bus["gap_ahead_s"]
        for bus in build_route_detail(read_model.get_snapshot(), "1")["directions"][0]["buses"]
    }
    assert gaps["front"] > 600 and gaps["back"] < 30


def test_invalid_requests_return_an_error_message(url):
    assert fetch_response(url, "/api/v1/route") == (400, {"error": "give the route as ?route="})
    assert fetch_response(url, "/api/v1/shape", route="none")[0] == 404
    assert fetch_response(url, "/api/v1/arrivals", stop="none") == (
        404,
        {"error": "no route has a stop with the id 'none'"},
    )
    assert fetch_response(url, "/api/v1/nothing") == (404, {"error": "not found: GET /api/v1/nothing"})


def test_a_stalled_pipeline_is_stale_and_gives_no_advice():
    wall_clock = FakeClock()
    read_model = create_read_model(get_morning_results(), wall_clock)
    wall_clock.seconds = 300
    assert (
        build_status(read_model.get_snapshot())["state"] == "stale"
        and build_overview(read_model.get_snapshot())["advice"] == []
    )
    assert {
        bus["mode"]
        for direction in build_route_detail(read_model.get_snapshot(), "SIM1")["directions"]
        for bus in direction["buses"]
    } == {"NORMAL"}


def test_an_ended_replay_keeps_its_last_buses():
    engine = Engine(simulate_city().network)
    read_model = create_read_model(
        map(engine.process_batch, [*synthetic.split_batches(simulate_city().pings[:6000], []), END_OF_FEED])
    )
    assert (
        build_status(read_model.get_snapshot())["state"] == "ended"
        and build_overview(read_model.get_snapshot())["advice"] == []
    )
    assert all(route["buses"] for route in build_overview(read_model.get_snapshot())["routes"])


def test_trails_cover_the_last_hour(url):
    route = fetch_response(url, "/api/v1/route", route="SIM1")[1]
    times = np.concatenate([trail["time"] for trail in route["directions"][0]["trails"]])
    assert route["clock"] - times.min() == pytest.approx(3600, abs=30)


def test_any_replica_serves_every_route_and_reports_missing_peers(url):
    first, second = map(create_read_model, get_partitioned_results())
    with serve_http(first) as first_url, ExitStack() as stack:
        second_url = stack.enter_context(serve_http(second))
        first.peer_urls, second.peer_urls = [second_url], [first_url]
        expected = fetch_response(url, "/api/v1/routes")[1]
        for address in (first_url, second_url):
            assert fetch_response(address, "/api/v1/routes")[1]["routes"] == expected["routes"]
            assert fetch_response(address, "/api/v1/route", route="SIM2") == fetch_response(
                url, "/api/v1/route", route="SIM2"
            )
            feeds = (fetch_response(server_url, "/gtfs-rt/trip-updates.pb")[1] for server_url in (address, url))
            assert FeedMessage.FromString(next(feeds)) == FeedMessage.FromString(next(feeds))
        stack.close()
        partial = fetch_response(first_url, "/api/v1/routes", again=1)[1]
        assert partial["status"]["missing_replicas"] == 1 and len(partial["routes"]) == 1
        assert fetch_response(first_url, "/api/v1/route", route="SIM4")[0] == 503
