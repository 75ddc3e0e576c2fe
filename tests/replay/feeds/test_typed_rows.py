import pytest

from tests.support.feeds import (
    CSV_HEADER,
    EIGHT_AM,
    build_activity,
    build_siri,
    encode_gtfs_realtime,
    encode_json,
    encode_xml,
    format_iso,
    read_archive,
    write_file,
)

IDS = ["NA", "12.0", "12", "1,234", "None", "-1", "1.38E+11", "a\u2013b"]
POSITION = {"latitude": 42.5, "longitude": -71.25}


def build_siri_with_ids(ids):
    return build_siri(
        [
            build_activity(
                vehicle=value,
                line=value,
                DirectionRef=value,
                VehicleJourneyRef=value,
                MonitoredCall={"StopPointRef": value},
            )
            for value in ids
        ]
    )


def build_gtfs_realtime_with_ids(ids):
    return encode_gtfs_realtime(
        {
            "trip": {"route_id": value, "trip_id": value},
            "vehicle": {"id": value},
            "stop_id": value,
            "position": POSITION,
        }
        for value in ids
    )


@pytest.mark.parametrize(
    "content",
    [encode_json(build_siri_with_ids(IDS)), encode_xml(build_siri_with_ids(IDS)), build_gtfs_realtime_with_ids(IDS)],
    ids=["siri json", "siri xml", "gtfs-realtime"],
)
def test_feed_ids_are_verbatim(tmp_path, content):
    result = read_archive(write_file(tmp_path, content))
    for column in ("vehicle", "route", "trip", "next_stop"):
        assert result.column(column) == sorted(IDS)


@pytest.mark.parametrize("values", [[12.0, 7.5], [7.5, 12], [12.0, "7.5"]])
def test_numeric_json_id_is_independent_of_other_rows(tmp_path, values):
    assert read_archive(write_file(tmp_path, encode_json(build_siri_with_ids(values)))).column("vehicle") == [
        "12",
        "7.5",
    ]


def test_numeric_directions_of_a_feed_are_not_headings(tmp_path):
    directions = [str(number) for number in range(10, 30)]
    result = read_archive(write_file(tmp_path, encode_json(build_siri_with_ids(directions))))
    assert (result.column("direction"), set(result.column("heading"))) == (directions, {None})


def test_alert_without_vehicles_is_an_empty_response(tmp_path):
    write_file(tmp_path, encode_gtfs_realtime([{"informed_entity": [{"route_id": "5"}]}], entity_type="alert"), "1.pb")
    write_file(tmp_path, build_gtfs_realtime_with_ids(["5"]), "2.pb")
    result = read_archive(tmp_path)
    assert (result.column("route"), sum(file_format.files for file_format in result.archive.formats)) == (["5"], 2)
    assert "holds Alerts and no vehicles" in result.notices


@pytest.mark.parametrize("syntax", ["csv", "json"])
def test_only_a_counted_load_is_not_estimated(tmp_path, syntax):
    headers = [*CSV_HEADER.split(","), "load", "occupancy", "load_estimated"]
    loads = [(9, "full", None), (None, "full", None), (33, None, True), (8, None, False), (None, None, True)]
    rows = [(EIGHT_AM + index, "a", "5", 1, 2, *load) for index, load in enumerate(loads)]
    if syntax == "csv":
        content = "\n".join(",".join(map(str, row)) for row in [headers, *rows])
    else:
        content = encode_json([dict(zip(headers, row, strict=True)) for row in rows])
    result = read_archive(write_file(tmp_path, content))
    assert result.column("load") == [9, 75, 33, 8, None]
    assert result.column("load_estimated") == [None, True, True, None, None]


ONWARD = {"OnwardCall": [{"StopPointRef": "onward"}]}


@pytest.mark.parametrize("write", [encode_json, encode_xml])
@pytest.mark.parametrize(
    ("call", "onward_calls", "expected_stop"),
    [
        # The CEN standard: the stop last visited.
        ({"VehicleAtStop": False}, ONWARD, "onward"),
        ({}, ONWARD, "onward"),
        (
            {"ExpectedArrivalTime": format_iso(EIGHT_AM - 40), "ExpectedDepartureTime": format_iso(EIGHT_AM - 20)},
            ONWARD,
            "onward",
        ),
        ({"VehicleAtStop": False}, None, None),
        ({"VehicleAtStop": True}, ONWARD, "monitored"),
        # MTA versions 1 and 2, 511, and a feed with no other call: the next stop.
        ({"Extensions": {"Distances": {"DistanceFromCall": 80}}}, ONWARD, "monitored"),
        ({"DistanceFromStop": 0, "VehicleAtStop": False}, ONWARD, "monitored"),
        ({"ExpectedArrivalTime": format_iso(EIGHT_AM + 40), "VehicleAtStop": False}, ONWARD, "monitored"),
        ({"VehicleAtStop": False}, {"OnwardCall": [{"StopPointRef": "monitored"}]}, "monitored"),
        ({}, None, "monitored"),
    ],
)
def test_monitored_call_is_the_next_stop_only_if_ahead(tmp_path, write, call, onward_calls, expected_stop):
    bus = build_activity(MonitoredCall={"StopPointRef": "monitored", **call}, OnwardCalls=onward_calls)
    assert read_archive(write_file(tmp_path, write(build_siri([bus])))).column("next_stop") == [expected_stop]
