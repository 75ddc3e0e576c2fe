import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from unbunch.sim.archives import write_archives
from unbunch.sim.city import City
from unbunch.sim.history import simulate_history
from unbunch.sim.scenario import load_scenario
from unbunch.transit.pings import PING_SCHEMA
from unbunch.transit.timestamps import to_seconds


@pytest.fixture(scope="module")
def small_history():
    return simulate_history("small")


@pytest.fixture(scope="module")
def hohhot_history():
    return simulate_history(load_scenario("hohhot").replace_fields(rain=0.5), day_count=2)


def test_pings_are_sorted_by_receipt_and_received_after_sampling(small_history):
    assert small_history.pings.schema == PING_SCHEMA
    received = to_seconds(small_history.pings["received"])
    assert (np.diff(received) >= 0).all()
    assert (received >= to_seconds(small_history.pings["time"])).all()


def test_seed_determines_pings(small_history):
    assert simulate_history("small").pings == small_history.pings
    assert simulate_history("small", seed=1).pings != small_history.pings


def test_incremental_polling_gives_same_pings(small_history):
    city, polls = City(small_history.scenario, [0], step_s=45), []
    while city.model.running:
        city.model.step()
        polls.append(city.poll_pings())
    assert pa.concat_tables(polls).slice(0, len(small_history.pings)) == small_history.pings


def test_seed_arrivals_are_independent_of_other_seeds(small_history):
    single_seed_city, multi_seed_city = City(small_history.scenario, [3]), City(small_history.scenario, [1, 3])
    single_seed_city.model.process_events()
    multi_seed_city.model.process_events()
    np.testing.assert_array_equal(
        single_seed_city.services[1].arrivals, multi_seed_city.services_by_seed[3][1].arrivals
    )


def test_pings_between_arrival_and_departure_are_at_the_stop():
    history = simulate_history(load_scenario("small").replace_route_fields(feed={"noise_m": 0, "interval_s": 10}))
    events = history.stop_events.to_pandas()
    pings = history.pings.to_pandas().merge(events, left_on=["trip", "next_stop"], right_on=["trip", "stop_id"])
    second = pd.Timedelta("1s")
    pings_at_stop = pings[(pings.time > pings.arrival + second) & (pings.time < pings.departure)]
    pings_before_stop = pings[pings.time < pings.arrival - second]
    assert len(pings_at_stop) > 1000
    assert pings_at_stop.distance_to_stop.max() <= 25 <= pings_before_stop.distance_to_stop.min()


def test_headway_variation_grows_along_route_and_buses_overtake():
    city = City(load_scenario("route"), [0])
    city.model.process_events()
    headways = np.diff(city.services[0].arrivals, axis=0)
    assert headways[:, -1].std() > 1.5 * headways[:, 1].std()
    assert headways[:, -1].min() < 0


def test_load_never_exceeds_capacity():
    history = simulate_history(load_scenario("small").replace_route_fields(buses={"capacity": 20}))
    assert np.max(history.pings["load"].to_numpy()) == 20


def test_insufficient_fleet_delays_departures():
    city = City(load_scenario("small").replace_route_fields(fleet=6), [0])
    city.model.process_events()
    service = city.services[0]
    assert len(set(service.vehicles)) == 6
    assert service.departures[-1][0] > service.planned_departures[-1] + 3600


def test_reported_weather_and_traffic_explain_travel_and_dwell(hohhot_history):
    events = hohhot_history.stop_events.to_pandas()
    events["travel"] = (events.groupby("trip").arrival.shift(-1) - events.departure).dt.total_seconds()
    events["dwell"] = (events.departure - events.arrival).dt.total_seconds()
    events = events.dropna().sort_values("departure")
    events[["travel", "dwell"]] /= events.groupby("stop_id")[["travel", "dwell"]].transform("mean")
    reports = hohhot_history.conditions.to_pandas()
    keys = {"left_on": "departure", "right_on": "time"}
    weather = pd.merge_asof(events, reports.dropna(subset="weather"), **keys)
    means_by_rain = weather.groupby(weather.weather.str.contains("rain"))[["travel", "dwell"]].mean()
    assert (means_by_rain.loc[True] > 1.05 * means_by_rain.loc[False]).all()
    traffic = pd.merge_asof(events, reports.dropna(subset="stop_id"), by="stop_id", **keys)
    assert traffic.travel.corr(traffic.congestion_index) > 0.4


def test_archives_contain_every_ping(small_history, hohhot_history, tmp_path):
    siri = pd.read_csv(write_archives(small_history, tmp_path).siri)
    assert (pd.to_datetime(siri.RecordedAtTime, utc=True) == small_history.pings["time"].to_pandas()).all()
    hohhot_paths = write_archives(hohhot_history, tmp_path)
    assert len(pd.read_csv(hohhot_paths.gps, encoding="gbk")) == len(hohhot_history.pings)
    stops = pd.read_csv(hohhot_paths.stops, encoding="gbk")
    assert stops[stops["类型"] == "站点"].groupby("上下行").size().to_dict() == {"上行": 36, "下行": 37}
