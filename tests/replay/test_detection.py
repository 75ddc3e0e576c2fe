import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.feeds import (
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
from unbunch.replay.feeds.siri import VEHICLE_TAGS
from unbunch.replay.options import ReadOptions
from unbunch.replay.ping_files import open_ping_file
from unbunch.replay.sources import Source
from unbunch.storage import limits
from unbunch.transit.errors import DataError
from unbunch.transit.pings import ServiceStatus

EXTENSIONS = {"Distances": {"DistanceFromCall": 80.5}, "Capacities": {"EstimatedPassengerCount": 17}}
CALL = {"StopPointRef": "s9", "StopPointName": "Bjørvika", "ExpectedArrivalTime": format_iso(EIGHT_AM + 30)}
BUS = build_activity(
    line="RUT:Line:5",
    PublishedLineName="5",
    OperatorRef="Nord",
    DirectionRef="1",
    Bearing=90.0,
    FramedVehicleJourneyRef={"DatedVehicleJourneyRef": "t1"},
    MonitoredCall=CALL | {"Extensions": EXTENSIONS},
)
PING = {
    "time": EIGHT_AM, "received": EIGHT_AM + 10, "operator": "Nord", "route": "5", "vehicle": "007",
    "direction": "1", "pattern": None, "trip": "t1", "lat": 59.9, "lon": 10.7, "next_stop": "s9",
    "next_stop_name": "Bjørvika", "distance_to_stop": 80.5, "speed": None, "heading": 90.0, "load": 17.0,
    "feed_eta": EIGHT_AM + 30, "status": None, "load_estimated": None, "route_id": "RUT:Line:5",
    "start_date": None, "start_time": None,
}  # fmt: skip
DOCUMENT = build_siri([BUS])
XML = encode_xml(DOCUMENT)


def map_leaves(value, transform):
    if isinstance(value, dict):
        return {key: map_leaves(child, transform) for key, child in value.items()}
    return [map_leaves(child, transform) for child in value] if isinstance(value, list) else transform(value)


def unwrap_lists(value):
    value = value[0] if isinstance(value, list) else value
    return {key: unwrap_lists(child) for key, child in value.items()} if isinstance(value, dict) else value


DIALECTS = {
    "json": encode_json(DOCUMENT),
    "indented": json.dumps(DOCUMENT, indent=0),
    "text in lists": encode_json(map_leaves(DOCUMENT, lambda leaf: [leaf])),
    "text in values": encode_json(map_leaves(DOCUMENT, lambda leaf: {"value": leaf})),
    "text in lists of values": encode_json(map_leaves(DOCUMENT, lambda leaf: [{"value": leaf, "lang": "no"}])),
    "numbers as strings": encode_json(map_leaves(DOCUMENT, str)),
    "objects for lists": encode_json(unwrap_lists(DOCUMENT)),
    "no envelope": encode_json(DOCUMENT["Siri"]["ServiceDelivery"]),
    "bom": "\ufeff" + encode_json(DOCUMENT),
    "json in utf-16": encode_json(DOCUMENT).encode("utf-16"),
    "version 2": encode_json(DOCUMENT).replace(
        '"Extensions": {"Distances": {"DistanceFromCall": 80.5}, ', '"DistanceFromStop": 80.5, "Extensions": {'
    ),
    "xml": XML,
    "xml with a bom and a blank line": '\ufeff\n<?xml version="1.0"?>' + XML,
    "xml in a namespace": XML.replace("<Siri>", '<Siri xmlns="http://www.siri.org.uk/siri"><!-- note -->'),
    "xml in latin-1": ('<?xml version="1.0" encoding="ISO-8859-1"?>' + XML).encode("latin-1"),
    "xml saved as utf-16": ('<?xml version="1.0" encoding="UTF-8"?>' + XML).encode("utf-16"),
    "soap": f'<s:Envelope xmlns:s="urn:soap"><s:Body><Answer>{XML[6:-7]}</Answer></s:Body></s:Envelope>',
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_of_siri_gives_the_same_ping(tmp_path, dialect):
    assert read_archive(write_file(tmp_path, DIALECTS[dialect], "reply")).content == [PING]


@pytest.mark.parametrize("write", [encode_json, encode_xml])
def test_mixed_operators_and_idle_vehicles_are_counted_without_driver_ids(tmp_path, write):
    buses = [
        build_activity(OperatorRef="A"),
        build_activity(OperatorRef="B"),
        build_activity(line=None),
        build_activity(lat=None),
    ]
    buses = [bus | {"Extensions": {"VehicleJourney": {"DriverRef": "D41"}}} for bus in buses]
    result = read_archive(write_file(tmp_path, write(build_siri(buses))))
    assert result.column("operator") == ["A", "B"]
    assert result.reasons == [(3, "unassigned"), (4, "no_position")]
    assert "D41" not in str(result.rejected) and not result.notices


def test_mta_progress_status_and_bearing_are_converted(tmp_path):
    statuses = [None, "layover", "prevTrip", "layover,prevTrip", "layover,spooking"]
    buses = [
        build_activity(vehicle=f"MTA NYCT_{number}", ProgressStatus=status, ProgressRate="noProgress", Bearing=180)
        for number, status in enumerate(statuses)
    ]
    result = read_archive(write_file(tmp_path, encode_json(build_siri(buses))))
    assert result.column("status") == [None, *[ServiceStatus.LAYOVER] * 3, ServiceStatus.OFF_DUTY]
    assert result.column("heading") == [270] * 5


def test_departed_call_is_not_next_stop(tmp_path):
    departed_call = {"StopPointRef": "behind", "ActualDepartureTime": format_iso(EIGHT_AM - 5)}
    onward = {"OnwardCall": [{"StopPointRef": "ahead"}, {"StopPointRef": "further"}]}
    path = write_file(
        tmp_path, encode_xml(build_siri([build_activity(MonitoredCall=departed_call, OnwardCalls=onward)]))
    )
    assert read_archive(path).column("next_stop") == ["ahead"]


def test_empty_delivery_is_not_an_error(tmp_path):
    result = read_archive(write_file(tmp_path, encode_xml(build_siri([]))), lenient=True)
    assert (result.archive.row_count, result.notices) == (0, "")


def test_response_log_rejects_only_corrupt_line(tmp_path):
    responses = [
        encode_json(build_siri([build_activity(EIGHT_AM + offset_s)], EIGHT_AM + offset_s + 5))
        for offset_s in (0, 30, 60)
    ]
    result = read_archive(write_file(tmp_path, "\n".join([responses[0], responses[1][:90], responses[2]])))
    assert result.column("received") == [EIGHT_AM + 5, EIGHT_AM + 65]
    assert result.reasons == [(2, "unreadable")]


POSITION = {"latitude": 42.5, "longitude": -71.25, "speed": 8, "bearing": 0}
VEHICLES = [
    {"trip": {"trip_id": "t1", "route_id": "5", "direction_id": 0}, "position": POSITION,
     "timestamp": int(EIGHT_AM), "vehicle": {"id": "007"}, "stop_id": "s9",
     "occupancy_status": "STANDING_ROOM_ONLY"},
    {"trip": {"route_id": "5"}, "position": {"latitude": 42.5, "longitude": -71.25}},
    {"trip": {"trip_id": "t2"}, "position": POSITION, "vehicle": {"label": "nine"}},
]  # fmt: skip


@pytest.mark.parametrize("syntax", ["protobuf", "json"])
def test_gtfs_realtime_distinguishes_zero_from_unset(tmp_path, syntax):
    entities = [{"id": f"entity{number}", "vehicle": bus} for number, bus in enumerate(VEHICLES)]
    document = encode_json(
        {"header": {"gtfsRealtimeVersion": "2.0", "timestamp": str(int(EIGHT_AM + 10))}, "entity": entities}
    )
    path = write_file(tmp_path, encode_gtfs_realtime(VEHICLES) if syntax == "protobuf" else document)
    result = read_archive(path)
    names = ("time", "vehicle", "direction", "heading", "speed", "load", "next_stop")
    assert [tuple(ping[name] for name in names) for ping in result.pings] == [
        (EIGHT_AM, "007", "0", 0, 8, 50, "s9"),
        (EIGHT_AM + 10, "entity1", None, None, None, None, None),
    ]
    assert result.reasons == [(3, "unassigned")]
    assert read_archive(path, trip_routes={"t2": "6"}).column("route") == ["5", "5", "6"]


ERROR = {"ErrorCondition": {"OtherError": {"ErrorText": "No such route"}}}
STOPS = {"Siri": {"ServiceDelivery": {"StopMonitoringDelivery": [{"MonitoredStopVisit": [BUS]}]}}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode_json(build_siri([], **ERROR)), "reports an error: No such route"),
        (encode_xml(build_siri([], **ERROR)), "reports an error: No such route"),
        (encode_xml({"Envelope": {"Body": {"Fault": {"faultstring": "Closed"}}}}), "reports an error: Closed"),
        (encode_json(STOPS), "is SIRI StopMonitoring"),
        (encode_xml(STOPS), "is SIRI StopMonitoring"),
        (encode_gtfs_realtime([{"trip": {"trip_id": "t"}}], entity_type="trip_update"), "is GTFS-Realtime TripUpdates"),
        (encode_gtfs_realtime(VEHICLES)[:-9], "damaged GTFS-Realtime"),
        ('{"type": "FeatureCollection", "features": []}', "is GeoJSON"),
        ("<!DOCTYPE html><html><p>Log in", "is a web page"),
        ('<?xml version="1.0" encoding="klingon"?>' + XML, "declares the unknown encoding 'klingon'"),
        ("<gpx/>", "XML that starts with <gpx>"),
        (encode_json(DOCUMENT)[:-9], "not valid JSON"),
        (f"```json\n{encode_json(DOCUMENT)}\n```", "it starts with '```json"),
        (f"// from the server\n{encode_json(DOCUMENT)}", "it starts with '// from the server"),
        (XML[:-9], "not valid XML"),
        ("stop_id,stop_name,stop_lat,stop_lon\n1,A,1,2\n", "a list of stops"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) + bytes(40), "is binary"),
        ("", "is empty"),
    ],
)
def test_non_feed_content_is_identified_in_error(tmp_path, content, message):
    with pytest.raises(DataError, match=message) as error:
        read_archive(write_file(tmp_path, content))
    assert "\n" not in str(error.value)


def test_entities_are_not_expanded(tmp_path):
    secret = write_file(tmp_path, "hidden", "secret.txt")
    for entity in ('"five"', f'SYSTEM "{secret.as_uri()}"'):
        text = f"<!DOCTYPE Siri [<!ENTITY name {entity}>]>" + XML.replace("Nord", "&name;")
        with pytest.raises(DataError, match="entities are not expanded"):
            read_archive(write_file(tmp_path, text))


@pytest.mark.parametrize("text", ["<Siri>" * 5000 + "</Siri>" * 5000, '{"Siri":' * 5000 + "1" + "}" * 5000], ids=len)
def test_deep_nesting_is_refused(tmp_path, text):
    with pytest.raises(DataError, match="depth"):
        read_archive(write_file(tmp_path, text))


@pytest.mark.parametrize(("limit", "size"), [("MAX_DOCUMENT_BYTES", 100), ("MAX_DOCUMENT_VEHICLES", 2)])
@pytest.mark.parametrize(
    "content", [encode_json(build_siri([BUS] * 3)), encode_gtfs_realtime(VEHICLES)], ids=["siri", "gtfs"]
)
def test_oversized_response_in_directory_raises_limit_error(tmp_path, monkeypatch, limit, size, content):
    monkeypatch.setattr(limits, limit, size)
    with pytest.raises(limits.LimitError, match="over the limit"):
        read_archive(write_file(tmp_path, content).parent)


def parse_bytes(content):
    return list(open_ping_file(Source.from_bytes("reply", content), ReadOptions()))


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64) | st.floats(-1e30, 1e30) | st.text(max_size=4),
    lambda child: (
        st.lists(child, max_size=2)
        | st.dictionaries(st.sampled_from(sorted(VEHICLE_TAGS | {"value"})), child, max_size=3)
    ),
    max_leaves=6,
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from(sorted(VEHICLE_TAGS)), JSON_VALUES, max_size=4), JSON_VALUES)
def test_malformed_vehicle_is_counted_and_does_not_affect_others(journey, time):
    malformed = {"RecordedAtTime": time, "MonitoredVehicleJourney": BUS["MonitoredVehicleJourney"] | journey}
    (result,) = parse_bytes(encode_json(build_siri([BUS, malformed])).encode())
    assert len(result.pings) + len(result.rejected) == 2
    assert result.pings.select(["vehicle", "lat", "load"]).to_pylist()[0] == {"vehicle": "007", "lat": 59.9, "load": 17}


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.sampled_from(
        [
            XML.encode(),
            encode_json(DOCUMENT).encode(),
            encode_gtfs_realtime(VEHICLES),
            b"time,vehicle,route,lat,lon\n1710403200,a,5,1,2\n",
        ]
    ),
    st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=3), st.integers(0, 3)), min_size=1, max_size=3),
)
def test_corrupt_bytes_yield_pings_or_single_line_error(content, edits):
    for ratio, inserted, removed in edits:
        offset = int(ratio * len(content))
        content = content[:offset] + inserted + content[offset + removed :]
    try:
        for result in parse_bytes(content):
            assert not any(result.pings[name].null_count for name in ("time", "route", "vehicle") if len(result.pings))
    except DataError as error:
        assert "\n" not in str(error)
