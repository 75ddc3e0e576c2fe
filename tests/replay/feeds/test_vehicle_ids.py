import pytest

from tests.support.feeds import (
    EIGHT_AM,
    build_activity,
    build_siri,
    encode_gtfs_realtime,
    encode_json,
    read_archive,
    write_file,
)


def build_vehicle(index, descriptor, **trip):
    """Return a VehiclePosition on route 5, `index` km north of the first."""
    position = {"latitude": 42 + 0.009 * index, "longitude": -71}
    return {"trip": {"route_id": "5", **trip}, "vehicle": descriptor, "position": position}


def list_vehicles(result):
    return [ping["vehicle"] for ping in sorted(result.pings, key=lambda ping: (ping["time"], ping["lat"]))]


TRIPS = [{"trip_id": "t1"}, {"trip_id": "t2"}]
BY_TRIP = ["trip:t1", "trip:t2"]


@pytest.mark.parametrize(
    ("descriptors", "trips", "expected_ids", "expected_field"),
    [
        ([{"label": "101"}, {"label": "102"}], TRIPS, ["101", "102"], "vehicle.label"),
        ([{"label": "North"}, {"label": "South"}], TRIPS, BY_TRIP, "trip.trip_id"),
        ([{"label": "Line 5"}] * 2, TRIPS, BY_TRIP, "trip.trip_id"),
        ([{"id": "0"}] * 2, TRIPS, BY_TRIP, "trip.trip_id"),
        ([{"id": "7"}, {}], TRIPS, ["7", "trip:t2"], "trip.trip_id"),
        ([{"label": "Line 5", "license_plate": plate} for plate in "xy"], TRIPS, ["x", "y"], "vehicle.license_plate"),
        (
            [{}] * 2,
            [{"trip_id": "t", "start_time": time} for time in ("07:40:00", "07:50:00")],
            ["trip:t@07:40:00", "trip:t@07:50:00"],
            "trip.trip_id",
        ),
        ([{"label": "North"}] * 2, [{}] * 2, ["entity0", "entity1"], "the entity's id"),
    ],
)
def test_first_unique_field_identifies_vehicles(tmp_path, descriptors, trips, expected_ids, expected_field):
    vehicles = [build_vehicle(index, descriptors[index], **trips[index]) for index in range(2)]
    result = read_archive(write_file(tmp_path, encode_gtfs_realtime(vehicles)))
    assert list_vehicles(result) == expected_ids
    assert f"{expected_field} identifies them instead" in result.notices


def test_repeated_id_conflict_expires_after_one_day(tmp_path):
    vehicles = [build_vehicle(index, {"id": "0"}, **TRIPS[index]) for index in range(2)]
    for index, (elapsed_s, count) in enumerate([(0, 2), (30, 2), (60, 1), (90_000, 1)]):
        write_file(tmp_path, encode_gtfs_realtime(vehicles[:count], EIGHT_AM + elapsed_s), f"{index}.pb")
    assert list_vehicles(read_archive(tmp_path)) == [*BY_TRIP, *BY_TRIP, "trip:t1", "0"]


def test_single_id_conflict_does_not_affect_next_response(tmp_path):
    vehicles = [build_vehicle(index, {"id": "0"}, **TRIPS[index]) for index in range(2)]
    for index, count in enumerate([2, 1, 1]):
        write_file(tmp_path, encode_gtfs_realtime(vehicles[:count], EIGHT_AM + 30 * index), f"{index}.pb")
    assert list_vehicles(read_archive(tmp_path)) == [*BY_TRIP, "0", "0"]


def test_a_bus_that_is_also_listed_at_its_previous_position_keeps_its_id(tmp_path):
    vehicles = [build_vehicle(offset_km, {"id": "7"}, **TRIPS[0]) for offset_km in (0, 0.2)]
    result = read_archive(write_file(tmp_path, encode_gtfs_realtime(vehicles)))
    assert (set(result.column("vehicle")), result.notices) == ({"7"}, "")


def test_one_bus_that_is_listed_twice_keeps_its_id(tmp_path):
    buses = [
        build_activity(VehicleJourneyRef="current"),
        build_activity(VehicleJourneyRef="next"),
        build_activity(EIGHT_AM - 3600, lat=59.8, VehicleJourneyRef="earlier"),
        build_activity(lat=59.7, OperatorRef="other", VehicleJourneyRef="other"),
    ]
    result = read_archive(write_file(tmp_path, encode_json(build_siri(buses))))
    assert (result.column("vehicle"), result.notices) == (["007"] * 4, "")


def test_siri_buses_without_a_vehicle_ref_are_identified_by_journey(tmp_path):
    buses = [
        build_activity(vehicle=None, lat=lat, VehicleJourneyRef=trip, MonitoredCall={"StopPointRef": "s"})
        for trip, lat in (("t1", 59.8), ("t2", 59.9), ("scheduled only", None))
    ]
    result = read_archive(write_file(tmp_path, encode_json(build_siri(buses))))
    assert (list_vehicles(result), result.reasons) == (BY_TRIP, [(3, "no_vehicle")])


def test_unresolvable_id_conflict_produces_notice(tmp_path):
    result = read_archive(
        write_file(tmp_path, encode_json(build_siri([build_activity(lat=59.8), build_activity(lat=59.9)])))
    )
    assert "VehicleRef is shared by several buses of a route, and no other field" in result.notices


@pytest.mark.parametrize(
    ("vehicles", "trips", "expected_ids", "expected_notice"),
    [
        (["North"] * 2, ["t1", "t2"], BY_TRIP, "trip identifies them instead"),
        ([""] * 2, ["t1", "t2"], BY_TRIP, "trip identifies them instead"),
        (["North"] * 2, [""] * 2, ["North"], "vehicle is shared by several buses of a route"),
    ],
)
def test_table_with_unusable_vehicle_ids_falls_back_to_trips(tmp_path, vehicles, trips, expected_ids, expected_notice):
    rows = [
        f"{EIGHT_AM + 20 * poll + bus},{vehicles[bus]},5,{trips[bus]},{42 + 0.02 * bus + 0.001 * poll},-71"
        for poll in range(30)
        for bus in range(2)
    ]
    result = read_archive(write_file(tmp_path, "\n".join(["time,vehicle,route,trip,lat,lon", *rows])))
    assert sorted(set(result.column("vehicle"))) == expected_ids
    assert expected_notice in result.notices
