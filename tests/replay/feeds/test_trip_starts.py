"""A trip's start_date and start_time in every input format."""

import orjson
import pytest

from tests.support.feeds import (
    EIGHT_AM,
    build_activity,
    build_siri,
    encode_gtfs_realtime,
    encode_json,
    encode_xml,
    read_archive,
    write_file,
)
from unbunch.messaging.messages import Message
from unbunch.replay.feeds.json_pings import parse_json_ping, validate_json_pings


def get_start(pings):
    (ping,) = pings
    return ping["start_date"], ping["start_time"]


def test_gtfs_realtime(tmp_path):
    trip = {"route_id": "5", "trip_id": "t", "start_date": "20240501", "start_time": "25:10:00"}
    vehicle = {"trip": trip, "vehicle": {"id": "7"}, "position": {"latitude": 42.5, "longitude": -71.25}}
    path = write_file(tmp_path, encode_gtfs_realtime([vehicle]), "feed.pb")
    assert get_start(read_archive(path).pings) == ("20240501", "25:10:00")


@pytest.mark.parametrize("prefix", ["", "trip_", "vehicle.trip."])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("20240501,8:05:00", ("20240501", "08:05:00")),
        ("2024-05-01,24:05", ("20240501", "24:05:00")),
        ("20240501.0,", ("20240501", None)),
        ("20241301,2024-05-01 08:05:00", (None, None)),
    ],
)
def test_table_values_are_normalized_or_ignored(tmp_path, prefix, cells, expected):
    header = f"time,route,vehicle,lat,lon,{prefix}start_date,{prefix}start_time"
    assert get_start(read_archive(write_file(tmp_path, f"{header}\n{EIGHT_AM},5,7,1,2,{cells}\n")).pings) == expected


@pytest.mark.parametrize("encode", [encode_json, encode_xml])
@pytest.mark.parametrize(("frame", "expected"), [("2024-05-01", "20240501"), ("weekday", None)])
def test_siri_data_frame(tmp_path, encode, frame, expected):
    activity = build_activity(FramedVehicleJourneyRef={"DataFrameRef": frame, "DatedVehicleJourneyRef": "t"})
    assert get_start(read_archive(write_file(tmp_path, encode(build_siri([activity])), "feed")).pings) == (
        expected,
        None,
    )


def test_json_ping():
    values = {"time": EIGHT_AM, "route": "5", "vehicle": "7", "lat": 1, "lon": 2}
    payload = orjson.dumps(values | {"start_date": 20240501, "start_time": "8:05:00"})
    parsed = validate_json_pings([parse_json_ping(Message(0, 0, EIGHT_AM, payload, ()))], "pings", "UTC", 600)
    assert get_start(parsed.pings.to_pylist()) == ("20240501", "08:05:00")
