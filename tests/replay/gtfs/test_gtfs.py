import zipfile
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.support.feeds import EIGHT_AM, read_archive, write_file
from tests.support.fleets import drop_next_stops, join_stop_ids, simulate_buses, to_points
from tests.support.synthetic import merge_pings
from unbunch.cli.timetables import apply_gtfs_defaults
from unbunch.replay.gtfs.feeds import read_gtfs
from unbunch.replay.options import ReadOptions
from unbunch.streams.network_source import build_network
from unbunch.transit.errors import InputError
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.network.serialization import deserialize_network, serialize_network
from unbunch.transit.pings import Batch
from unbunch.transit.schedule.index import ScheduleIndex
from unbunch.transit.schedule.trips import TRIP_INDEX_BITS, get_trip_index

WEEKDAY_COLUMNS = "monday,tuesday,wednesday,thursday,friday,saturday,sunday"
STOP_TIMES_HEADER = "trip_id,arrival_time,departure_time,stop_id,stop_sequence\n"
TRIPS_HEADER = "route_id,service_id,trip_id,direction_id,shape_id\n"
SHAPES_HEADER = "shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence\n"


def format_stop_times(trip, *times, stops="ABC"):
    rows = enumerate(zip(times, stops, strict=True), 1)
    return "".join(f"{trip},{time},{time},{stop},{10 * number}\n" for number, (time, stop) in rows)


def format_calendar(first, last, days="1,1,1,1,1,1,1"):
    return f"service_id,{WEEKDAY_COLUMNS},start_date,end_date\nall,{days},{first},{last}\n"


FEED_TABLES = {
    "agency": "agency_name,agency_timezone\nToy,America/New_York\n",
    "routes": "route_id,route_short_name\nr77,1\n",
    "stops": "stop_id,stop_name,stop_lat,stop_lon\nA,Abbey,0,0\nB,Bridge,0,0.009\nC,Castle,0.009,0.018\n",
    "trips": TRIPS_HEADER + "r77,all,t1,0,s\n",
    "stop_times": STOP_TIMES_HEADER + format_stop_times("t1", "8:00:00", "8:02:00", "8:06:00"),
    "shapes": SHAPES_HEADER + "s,0.009,0.018,30\ns,0,-0.001,1\ns,0,0.018,4\n",
    "calendar": format_calendar(20240101, 20241231),
}


@pytest.fixture
def feed_writer(tmp_path):
    """A function that zips FEED_TABLES with the given tables replaced, or omitted for None."""

    def write_feed(name="feed.zip", directory="", **tables):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for file, text in (FEED_TABLES | tables).items():
                if text is not None:
                    archive.writestr(f"{directory}{file}.txt", text)
        return tmp_path / name

    return write_feed


def parse_local_time(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo("America/New_York")).timestamp()


def get_scheduled_time(network, trip_id, local_time, stop=0):
    """Return the scheduled time at `stop` of the trip with `trip_id` that is due there within an hour, or NaN."""
    trip_index, time = get_trip_index(NetworkIndex(network)), parse_local_time(local_time)
    arrays, is_named = trip_index.arrays, np.array(trip_index.trip_ids) == trip_id
    trips, day_indexes = np.nonzero(arrays.is_running[arrays.trips["service"]] & is_named[:, None])
    dated_trips = ((day_indexes + arrays.first_day) << TRIP_INDEX_BITS) + trips
    times = trip_index.get_scheduled_times(dated_trips, np.full(len(trips), stop))
    return min(times[np.abs(times - time) < 3600], key=lambda scheduled_at: abs(scheduled_at - time), default=np.nan)


def get_headway(network, local_time):
    return ScheduleIndex(NetworkIndex(network)).compute_headways(
        np.array([0]), np.array([parse_local_time(local_time)])
    )[0]


def format_frequencies(headway_s, start="6:00:00", end="9:00:00"):
    return f"trip_id,start_time,end_time,headway_secs\nt1,{start},{end},{headway_s}\n"


@pytest.mark.parametrize("directory", ["", "google_transit/"])
def test_a_pattern_follows_its_shape_from_first_stop_to_last(feed_writer, directory):
    network = read_gtfs([feed_writer(directory=directory)])
    (pattern,) = network.patterns
    assert (pattern.route, pattern.route_labels, network.timezone) == ("1", ("r77",), "America/New_York")
    assert pattern.offsets == approx([0, 1001, 3002], abs=1) and pattern.pace.sum() == approx(360, abs=5)
    assert pattern.schedule.stop_sequences.tolist() == [[10, 20, 30]]


def test_loop_stops_are_matched_to_the_shape_in_order(feed_writer):
    shape = SHAPES_HEADER + "s,0,0,1\ns,0,0.009,2\ns,0.00005,0.009,3\ns,0.00005,0,4\n"
    times = STOP_TIMES_HEADER + format_stop_times("t1", "8:00:00", "8:02:00", "8:04:00", stops="ABA")
    assert read_gtfs([feed_writer(shapes=shape, stop_times=times)]).patterns[0].offsets == approx(
        [0, 1001, 2007], abs=3
    )


@pytest.mark.parametrize("ids", [["12.0", "12", "C"], ["A", "NA", "null"]])
def test_gtfs_ids_are_verbatim(feed_writer, ids):
    stops = "stop_id,stop_lat,stop_lon\n" + "".join(f"{id},0,{0.009 * n}\n" for n, id in enumerate(ids))
    times = STOP_TIMES_HEADER + format_stop_times("7.0", "8:00:00", "8:02:00", "8:06:00", stops=ids)
    (pattern,) = read_gtfs(
        [feed_writer(stops=stops, stop_times=times, trips=TRIPS_HEADER + "r77,all,7.0,0,\n")]
    ).patterns
    assert ([stop.id for stop in pattern.stops], pattern.schedule.trips) == (ids, ("7.0",))
    assert pattern.offsets == approx([0, 1001, 2002], abs=1)


def test_a_table_keeps_the_ids_that_its_gtfs_feed_has(feed_writer, tmp_path):
    path = feed_writer(trips=TRIPS_HEADER + "r77,all,7.0,0,\n")
    options = apply_gtfs_defaults(ReadOptions(), [path], None)
    pings = write_file(tmp_path, f"time,vehicle,trip,lat,lon\n{EIGHT_AM},9.0,7.0,1,2\n")
    (ping,) = read_archive(pings, **vars(options)).pings
    assert (ping["vehicle"], ping["trip"], ping["route"]) == ("9", "7.0", "r77")


def test_a_retired_patterns_trips_are_not_counted(feed_writer):
    old, new = (read_gtfs([feed_writer(frequencies=format_frequencies(headway_s))]) for headway_s in (420, 600))
    assert get_headway(old.replace_routes(new.patterns), "2024-05-01 07:33") == 600


def test_times_between_timepoints_are_interpolated_by_distance(feed_writer):
    network = read_gtfs([feed_writer(stop_times=STOP_TIMES_HEADER + format_stop_times("t1", "8:00:00", "", "8:06:00"))])
    assert get_scheduled_time(network, "t1", "2024-05-01 08:01", stop=1) == approx(
        parse_local_time("2024-05-01 08:02"), abs=1
    )


@pytest.mark.parametrize("times", [("23:58:00", "24:00:00", "24:10:00"), ("23:58:00", "00:00:00", "00:10:00")])
def test_trip_after_midnight_belongs_to_previous_service_day(feed_writer, times):
    fridays = format_calendar(20240101, 20241231, "0,0,0,0,1,0,0")
    network = read_gtfs([feed_writer(stop_times=STOP_TIMES_HEADER + format_stop_times("t1", *times), calendar=fridays)])
    assert get_scheduled_time(network, "t1", "2024-05-04 00:12", stop=2) == parse_local_time("2024-05-04 00:10")
    assert np.isnan(get_scheduled_time(network, "t1", "2024-05-03 00:12", stop=2))


@pytest.mark.parametrize("day", ["2024-03-10", "2024-11-03"])
def test_times_count_from_noon_minus_twelve_hours_when_clocks_change(feed_writer, day):
    assert get_scheduled_time(read_gtfs([feed_writer()]), "t1", f"{day} 08:05") == parse_local_time(f"{day} 08:00")


def test_calendar_dates_add_and_remove_days(feed_writer):
    dates = "service_id,date,exception_type\nall,20240501,2\nall,20250601,1\n"
    network = read_gtfs([feed_writer(calendar_dates=dates)])
    assert np.isnan(get_scheduled_time(network, "t1", "2024-05-01 08:00"))
    assert get_scheduled_time(network, "t1", "2025-06-01 08:00") == parse_local_time("2025-06-01 08:00")


def test_frequencies_give_headways_while_service_runs(feed_writer):
    network = read_gtfs([feed_writer(frequencies=format_frequencies(600))])
    assert [get_headway(network, f"2024-05-01 {local_time}") for local_time in ("06:00", "07:33", "08:55")] == [
        600,
        600,
        600,
    ]
    assert np.isnan(get_headway(network, "2024-05-01 11:00"))
    assert get_scheduled_time(network, "t1", "2024-05-01 07:33") == parse_local_time("2024-05-01 07:30")


def test_the_trunks_headway_counts_every_branch(feed_writer):
    network = read_gtfs(
        [
            feed_writer(
                trips=FEED_TABLES["trips"] + "r77,all,t2,0,s\n",
                stop_times=FEED_TABLES["stop_times"] + format_stop_times("t2", "8:00:00", "8:02:00", stops="AB"),
                frequencies=format_frequencies(600) + "t2,6:05:00,9:00:00,600\n",
            )
        ]
    )
    assert join_stop_ids(network.patterns) == ["AB", "ABC"] and get_headway(network, "2024-05-01 07:33") == 300


def test_a_later_feed_replaces_an_earlier_one_from_its_first_day(feed_writer):
    later = feed_writer("later.zip", frequencies=format_frequencies(300), calendar=format_calendar(20240601, 20250601))
    network = read_gtfs([later, feed_writer(frequencies=format_frequencies(600))])
    assert len(network.patterns) == 1
    assert [get_headway(network, f"2024-{day} 07:33") for day in ("05-31", "06-01")] == [600, 300]


def test_directions_are_found_where_the_feed_gives_none(feed_writer):
    times = FEED_TABLES["stop_times"] + format_stop_times("t2", "9:00:00", "9:02:00", "9:06:00", stops="CBA")
    network = read_gtfs([feed_writer(trips=TRIPS_HEADER + "r77,all,t1,,s\nr77,all,t2,,s\n", stop_times=times)])
    assert [pattern.direction for pattern in network.patterns] == ["eastbound", "westbound"]
    assert network.patterns[1].offsets == approx([0, 2002, 3002], abs=2)


def test_pings_supply_a_missing_shape_and_the_routes_that_the_feed_lacks(feed_writer):
    road = [("A", 0, 0), ("B", 1001, 0), ("corner", 2002, 0), ("C", 2002, 1001)]
    fleet = simulate_buses(road, corners=["corner"], direction="0")
    pings = merge_pings(drop_next_stops(fleet).assign(route="r77"), fleet.assign(route="extra"))
    timetabled, learned = build_network(lambda: [Batch(pings, 0)], "UTC", gtfs=[feed_writer(shapes=None)]).patterns
    assert timetabled.offsets[-1] == approx(3002, abs=30) and np.abs(to_points(timetabled.path) - 2002).min() < 30
    assert (learned.route, learned.schedule) == ("extra", None)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"stop_times": None}, "has no stop_times.txt"),
        ({"calendar": None}, "no service days"),
        ({"calendar": format_calendar("1/2/2024", 20241231)}, "line 2: start_date is '1/2/2024'"),
        (
            {"stop_times": STOP_TIMES_HEADER + format_stop_times("t1", "8.00", "8.02", "8.06")},
            "line 2 .* arrival_time is '8.00'",
        ),
        (
            {"stop_times": STOP_TIMES_HEADER + format_stop_times("t1", "8:00:00", "8:02:00", stops="AZ")},
            "line 3: .* stop 'Z'",
        ),
        ({"trips": "route_id,trip_id\nr77,t1\n"}, "no service_id column"),
        ({"agency": "agency_name,agency_timezone\nToy,Mars/Olympus\n"}, "Mars/Olympus"),
    ],
)
def test_invalid_feed_error_names_the_defect(feed_writer, tables, message):
    with pytest.raises(InputError, match=message):
        read_gtfs([feed_writer(**tables)])


def test_real_feed_round_trips_through_serialization(data):
    network = read_gtfs([data / "gtfs-realtime" / "raba.zip"])
    stored = serialize_network(network)
    restored = deserialize_network(stored)
    assert serialize_network(restored) == stored and len(restored.patterns) == 28
    for before, after in zip(network.patterns, restored.patterns, strict=True):
        assert before.stops == after.stops and np.array_equal(before.schedule.times, after.schedule.times)
        assert np.array_equal(before.path.lat, after.path.lat) and np.array_equal(before.pace, after.pace)


hypothesis_settings = settings(
    max_examples=60, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@hypothesis_settings
@given(st.integers(0, 30 * 3600), st.sampled_from(["{}:{:02}:{:02}", "{:02}:{:02}:{:02}", " {}:{:02}:{:02}"]))
def test_any_time_of_a_service_day_round_trips(feed_writer, start, template):
    times = [start, start + 120, start + 360]
    formatted = [template.format(time // 3600, time // 60 % 60, time % 60) for time in times]
    [pattern] = read_gtfs([feed_writer(stop_times=STOP_TIMES_HEADER + format_stop_times("t1", *formatted))]).patterns
    assert list(pattern.schedule.times[0]) == times


@hypothesis_settings
@given(st.sampled_from(sorted(FEED_TABLES)), st.integers(0, 200), st.integers(0, 6), st.text(',:-.\n"09xé', max_size=4))
def test_damaged_table_gives_a_network_or_one_line_error(feed_writer, name, offset, deleted_count, inserted_text):
    offset %= len(FEED_TABLES[name])
    try:
        network_index = NetworkIndex(
            read_gtfs(
                [
                    feed_writer(
                        **{
                            name: FEED_TABLES[name][:offset]
                            + inserted_text
                            + FEED_TABLES[name][offset + deleted_count :]
                        }
                    )
                ]
            )
        )
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert np.isfinite(network_index.arrays.stops["offset"]).all()
