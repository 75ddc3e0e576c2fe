import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.feeds import CSV_HEADER, EIGHT_AM, format_iso, read_archive, write_file
from unbunch.replay.formats.coordinates import convert_to_gcj02, convert_to_wgs84
from unbunch.replay.options import ReadOptions
from unbunch.replay.ping_files import open_ping_file
from unbunch.replay.sources import Source
from unbunch.transit.errors import ConfigError, DataError
from unbunch.transit.pings import ServiceStatus, build_ping_table

FULL_PING = {
    "time": EIGHT_AM, "received": EIGHT_AM + 4, "operator": "Nord", "route": "05", "vehicle": "007",
    "direction": "1", "pattern": "p", "trip": "t", "lat": 59.5, "lon": 10.25, "next_stop": "0042",
    "next_stop_name": "Torget", "distance_to_stop": 80.5, "speed": 7.5, "heading": 90.0, "load": 0.0,
    "feed_eta": EIGHT_AM + 30, "status": 1, "load_estimated": True, "route_id": "r5",
    "start_date": "20240314", "start_time": "25:10:00",
}  # fmt: skip
TIME_COLUMNS = ("time", "received", "feed_eta")


@pytest.mark.parametrize("file_format", ["parquet", "csv", "lines", "array"])
def test_ping_table_round_trips(tmp_path, file_format):
    row, path = FULL_PING | {name: format_iso(FULL_PING[name]) for name in TIME_COLUMNS}, tmp_path / "pings"
    if file_format == "parquet":
        pq.write_table(
            build_ping_table(**{k: [int(v * 1000) if k in TIME_COLUMNS else v] for k, v in FULL_PING.items()}), path
        )
    elif file_format == "csv":
        path.write_text(f"{','.join(row)}\n{','.join(map(str, row.values()))}\n")
    else:
        path.write_text(json.dumps(row) if file_format == "lines" else json.dumps([row], indent=1))
    assert read_archive(path).content == [FULL_PING]


def test_nested_json_lines_reject_only_malformed_line(tmp_path):
    row = {"ts": EIGHT_AM, "bus": {"vehicle_id": 7}, "line": 5, "gps": {"lat": 1.5, "lng": "2.5"}}
    result = read_archive(write_file(tmp_path, f"{json.dumps(row)}\n{{oops\n{json.dumps(row | {'line': 'N5'})}\n"))
    assert [(p["vehicle"], p["route"], p["lon"]) for p in result.pings] == [("7", "5", 2.5), ("7", "N5", 2.5)]
    assert result.reasons == [(2, "malformed")]


def test_rejected_rows_have_reason_and_source_line(tmp_path):
    rows = {
        f"{EIGHT_AM},a,5,1,2": None,
        f"{EIGHT_AM},NA,5,1,2": "no_vehicle",
        f"{EIGHT_AM},a,,1,2": "unassigned",
        ",a,5,1,2": "bad_time",
        "2099-01-01 00:00:00,a,5,1,2": "implausible_time",
        "1970-01-01T00:00:00Z,a,5,1,2": "implausible_time",
        f"{EIGHT_AM},a,5,0,0": "no_position",
        f"{EIGHT_AM},a,5,north,2": "bad_position",
        ",,,deg,deg": "units_or_totals",
        "Total,,35,1849.7,-5998.8": "units_or_totals",
        "Total,316861,35,1849.7,-5998.8": "units_or_totals",
    }
    result = read_archive(write_file(tmp_path, "\n".join([CSV_HEADER, *rows])))
    assert {row["record"]: row["reason"] for row in result.rejected} == {k: v for k, v in rows.items() if v}


def test_rejected_rows_omit_driver_ids(tmp_path):
    result = read_archive(
        write_file(tmp_path, f"{CSV_HEADER},driver_id\n{EIGHT_AM},a,5,1,2,D41\nnever,b,5,1,2,D42\n1,2,D43\n")
    )
    assert result.reasons == [(3, "bad_time"), (4, "malformed")]
    assert "never" in str(result.rejected) and "D4" not in str(result.rejected)


def build_hohhot_csv(header, direction, speed):
    rows = [
        f"蒙A{bus},3,111.67,{40.8 + step * 60 / 111_195:.6f},"
        f"2024-03-14 16:{step // 10:02}:{step % 10 * 6:02},{direction},12,{speed},0"
        for step in range(30)
        for bus in (1, 2)
    ]
    return "\r\n".join([header, *rows])


CHINESE = "车辆编号,线路编号,经度,纬度,定位时间,上下行,下一站编号,速度,方向角"
ENGLISH = "Vehicle ID,Route ID,Longitude,Latitude,Timestamp,Direction,Next Stop ID,Speed,Heading"


@pytest.mark.parametrize(
    ("header", "direction", "speed"),
    [(CHINESE, "上行", 36), (ENGLISH, "上行", 36), (ENGLISH, "Up", 10), (ENGLISH, "up", 22.37)],
)
def test_hohhot_fields_are_read_in_any_language_and_speed_unit(tmp_path, header, direction, speed):
    zone = None if header == CHINESE else "Asia/Shanghai"
    path = write_file(tmp_path, build_hohhot_csv(header, direction, speed), encoding="gbk")
    first = read_archive(path, timezone=zone, encoding="gbk" if header.isascii() else None).pings[0]
    assert (first["time"], first["vehicle"], first["direction"], first["next_stop"]) == (EIGHT_AM, "蒙A1", "up", "12")
    assert first["speed"] == pytest.approx(10, abs=0.01)


def test_explicit_speed_unit_overrides_inference(tmp_path):
    path = write_file(tmp_path, build_hohhot_csv(ENGLISH.replace("Speed", "Speed (km/h)"), "up", 9))
    assert read_archive(path).pings[0]["speed"] == 2.5
    assert read_archive(path, speed_unit="m/s").pings[0]["speed"] == 9


def test_column_overrides_accept_names_and_numbers(tmp_path):
    path = write_file(tmp_path, f"when,Wagen,route,lat,lon\n{EIGHT_AM},a,5,1,2\n")
    with pytest.raises(DataError, match=r"no time or vehicle column among when, Wagen.*--column time="):
        read_archive(path)
    assert read_archive(path, columns={"time": "when", "vehicle": "wagen"}).column("vehicle") == ["a"]
    with pytest.raises(DataError, match="has no column 'then'"):
        read_archive(path, columns={"time": "then"})
    with pytest.raises(ConfigError, match="the fields are time"):
        read_archive(path, columns={"colour": "when"})
    headerless_path = write_file(tmp_path, '2024-03-14 08:00:00,71,"121.33,31.17",沪D-1\n')
    with pytest.raises(DataError, match="has no header"):
        read_archive(headerless_path)
    (ping,) = read_archive(headerless_path, columns={"time": "1", "route": "2", "lonlat": "3", "vehicle": "4"}).pings
    assert (ping["lat"], ping["lon"], ping["vehicle"], ping["row"]) == (31.17, 121.33, "沪D-1", 1)


@pytest.mark.parametrize(
    ("crs", "lon", "lat", "expected"),
    [
        # One point in Beijing in three datums, as the coordtransform libraries give it.
        ("GCJ-02", 116.41024449916938, 39.91640428150164, (39.915, 116.404)),
        ("bd09", 116.41662724378733, 39.922699552216216, (39.915, 116.404)),
        ("EPSG:32633", 500_000, 0.001, (0, 15)),
    ],
)
def test_crs_is_converted_to_wgs84(tmp_path, crs, lon, lat, expected):
    (ping,) = read_archive(write_file(tmp_path, f"{CSV_HEADER}\n{EIGHT_AM},a,5,{lat},{lon}\n"), crs=crs).pings
    assert (ping["lat"], ping["lon"]) == pytest.approx(expected, abs=2e-6)


def test_gcj02_round_trips_within_centimetres():
    lat, lon = np.random.default_rng(0).uniform((20, 80), (50, 130), (1000, 2)).T
    assert np.abs(np.subtract(convert_to_wgs84(*convert_to_gcj02(lat, lon), "gcj-02"), (lat, lon))).max() < 1e-6


def test_swapped_or_projected_positions_report_cause(tmp_path):
    def write_position(lat, lon):
        return write_file(tmp_path, CSV_HEADER + f"\n2024-03-14T09:00:00+01:00,a,5,{lat},{lon}" * 3)

    with pytest.raises(DataError, match="look swapped; if they are, pass --column 'lat=lon'"):
        read_archive(write_position(111.67, 40.8))
    with pytest.raises(DataError, match="--crs"):
        read_archive(write_position(181_000, 530_000))
    assert "look swapped" in read_archive(write_position(15.6, 58.4)).notices
    corrected = read_archive(write_position(15.6, 58.4), columns={"lat": "lon", "lon": "lat"})
    assert corrected.pings[0]["lat"] == 58.4 and not corrected.notices
    assert not read_archive(write_position(58.4, 15.6)).notices


@pytest.mark.parametrize(
    ("tag", "status"), [("5_0_5A", ServiceStatus.OFF_DUTY), ("14___O_F00", ServiceStatus.OFF_DUTY), ("0", None)]
)
def test_a_missing_direction_means_off_duty_only_among_nextbus_patterns(tmp_path, tag, status):
    result = read_archive(
        write_file(tmp_path, f"{CSV_HEADER},direction\n{EIGHT_AM},a,5,1,2,{tag}\n{EIGHT_AM},b,5,1,2,\n")
    )
    assert result.column("direction") == [tag, None]
    assert result.column("status") == [None, status]


def test_an_unknown_load_is_unknown_and_never_zero(tmp_path):
    cells = ["0,", "-1,", ",FEW_SEATS_AVAILABLE", ",3", ",7", "12,FULL"]
    rows = [f"{EIGHT_AM + offset},a,5,1,2,{cell}" for offset, cell in enumerate(cells)]
    path = write_file(tmp_path, "\n".join([f"{CSV_HEADER},passenger_count,occupancy_status", *rows]))
    assert read_archive(path).column("load") == [0, None, 33, 50, None, 12]


def test_header_units_and_timezone_are_applied(tmp_path):
    text = "Time (UTC),vehicle,route,lat,lon,Distance to stop (km)\n"
    text += "2024-03-14 08:00:00,a,5,40812345,111654321,0.25\n"
    (ping,) = read_archive(write_file(tmp_path, text), timezone="Asia/Shanghai", crs="microdegrees").pings
    assert (ping["time"], ping["lon"], ping["distance_to_stop"]) == (EIGHT_AM, 111.654321, 250)


def test_a_direction_in_degrees_is_a_heading(tmp_path):
    rows = [f"{EIGHT_AM + step},a,5,1,2,{step * 7}" for step in range(40)]
    result = read_archive(write_file(tmp_path, "\n".join([f"{CSV_HEADER},direction", *rows])))
    assert result.column("heading")[:2] == [0, 7] and set(result.column("direction")) == {None}


def test_foreign_status_codes_are_ignored(tmp_path):
    path = write_file(tmp_path, f"{CSV_HEADER},status\n{EIGHT_AM},a,5,1,2,1\n{EIGHT_AM},b,5,1,2,Not in service\n")
    assert read_archive(path).column("status") == [ServiceStatus.IN_SERVICE, ServiceStatus.OFF_DUTY]


def test_key_in_last_json_row_only_is_read(tmp_path):
    row = {"time": EIGHT_AM, "vehicle": "a", "route": 5, "next_stop": "A"}
    assert read_archive(write_file(tmp_path, json.dumps([row, row | {"vehicle": "b", "load": 3}]))).column("load") == [
        None,
        3,
    ]


def test_unreadable_column_produces_notice(tmp_path):
    assert "'fast'" in read_archive(write_file(tmp_path, f"{CSV_HEADER},speed\n{EIGHT_AM},a,5,1,2,fast\n")).notices


def test_kaggle_profile_uses_new_york_time_and_stop_names(tmp_path):
    text = (
        "RecordedAtTime,PublishedLineName,OriginName,OriginLat,OriginLong,DestinationName,VehicleRef,"
        "VehicleLocation.Latitude,VehicleLocation.Longitude,NextStopPointName,ExpectedArrivalTime\n"
        "2024-03-14 04:00:00,Z1,PIER,40.1,-74.1,PARK,NYCT_1,40.5,-73.5,ELM ST,NA\n"
    )
    result = read_archive(write_file(tmp_path, text))
    (ping,) = result.pings
    assert (ping["time"], ping["lat"], ping["next_stop"], ping["feed_eta"]) == (EIGHT_AM, 40.5, "ELM ST", None)
    assert (ping["pattern"], result.archive.timezone) == ("PIER > PARK", "America/New_York")


def test_parquet_numeric_ids_and_local_times_are_converted(tmp_path):
    columns = {"time": pa.array([int(EIGHT_AM)], pa.timestamp("s")), "vehicle": [13800138000123.0], "route": [5]}
    columns |= {name: pa.nulls(1) for name in ("trip", "direction", "received", "speed", "status")}
    pq.write_table(pa.table(columns | {"lat": [1.0], "lon": [2.0]}), tmp_path / "pings")
    (ping,) = read_archive(tmp_path / "pings", timezone="Europe/Oslo").pings
    assert (ping["time"], ping["vehicle"], ping["route"]) == (EIGHT_AM - 3600, "13800138000123", "5")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("value"), inner),
    max_leaves=3,
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.dictionaries(st.sampled_from(list(FULL_PING)), VALUES, max_size=4), min_size=1, max_size=2))
def test_json_rows_of_any_types_are_all_accounted_for(changes):
    text = "\n".join(json.dumps(FULL_PING | change) for change in [{}, {}, {}, *changes])
    (parsed,) = open_ping_file(Source.from_bytes("rows", text.encode()), ReadOptions())
    assert len(parsed.pings) + len(parsed.rejected) == len(changes) + 3
    assert parsed.pings["lat"][0].as_py() == FULL_PING["lat"]


@pytest.mark.parametrize("header", ["OPERATOR_ID", "Operator"])
def test_operator_column_of_drivers_is_dropped(tmp_path, header):
    def write_fleet(operator_count):
        rows = [f"{EIGHT_AM},bus{bus},5,1,2,{88000 + bus % operator_count}" for bus in range(12)]
        return write_file(tmp_path, "\n".join([f"{CSV_HEADER},{header}", *rows, "never,bus,5,1,2,88000"]))

    drivers = read_archive(write_fleet(12))
    assert set(drivers.column("operator")) == {None} and "names drivers" in drivers.notices
    assert drivers.reasons == [(14, "bad_time")] and "88000" not in drivers.rejected[0]["record"]
    assert set(read_archive(write_fleet(3)).column("operator")) == {"88000", "88001", "88002"}
    assert len(set(read_archive(write_fleet(12), columns={"operator": header}).column("operator"))) == 12


def test_truncated_times_are_reported(tmp_path):
    def read_truncated_times(length, interval_s=30):
        rows = [f"{format_iso(EIGHT_AM + interval_s * n)[:length]},a,5,{1 + n / 1000},2" for n in range(40)]
        return read_archive(write_file(tmp_path, "\n".join([CSV_HEADER, *rows])), timezone="UTC")

    assert "lost their seconds" in read_truncated_times(16).notices
    assert read_truncated_times(19).notices == read_truncated_times(16, interval_s=60).notices == ""
    with pytest.raises(DataError, match="dates or times of day, but not both"):
        read_truncated_times(10)


def test_json_key_first_seen_in_later_block_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("unbunch.replay.tables.lines.BLOCK_BYTES", 200)
    rows = [{"ts": EIGHT_AM + n, "bus": 7, "line": 5, "gps": {"lat": 1, "lon": 2}} for n in range(9)]
    rows[-1] |= {"load": 12, "gps": {"lat": 1, "lon": 2, "heading": 90}}
    result = read_archive(write_file(tmp_path, "\n".join(map(json.dumps, rows))))
    assert (result.column("load"), result.column("heading")) == ([None] * 8 + [12], [None] * 8 + [90])


@pytest.mark.parametrize("option", ["date_order", "decimal_mark", "speed_unit"])
def test_invalid_option_value_is_rejected(option):
    with pytest.raises(ConfigError, match=f"--{option.replace('_', '-')} takes"):
        ReadOptions(**{option: "m/d/y"})


def test_option_values_are_case_insensitive(tmp_path):
    path = write_file(tmp_path, f"{CSV_HEADER}\n03/04/2024 08:00:00,a,5,1,2")
    assert read_archive(path, date_order="MDY").column("time") == [EIGHT_AM - 10 * 86_400]


@pytest.mark.parametrize(
    "format_time",
    [lambda s: s, lambda s: format_iso(s)[11:19].replace(":", ""), lambda s: s / 86_400],
    ids=["seconds", "digits", "days"],
)
def test_numeric_time_of_day_is_parsed(tmp_path, format_time):
    seconds = range(28_800, 50_000, 731)
    rows = [f"{format_time(offset)},a,5,1,2,2024-03-14" for offset in seconds]
    result = read_archive(write_file(tmp_path, "\n".join([f"{CSV_HEADER},date", *rows])))
    assert result.column("time") == [EIGHT_AM - 28_800 + offset for offset in seconds]


@pytest.mark.parametrize("times", [("23:59:00", "00:01:00"), ("23:59:00", "24:01:00"), ("11:59:00 PM", "12:01:00 AM")])
def test_times_after_midnight_roll_over_service_date(tmp_path, times):
    path = write_file(
        tmp_path, "\n".join([f"{CSV_HEADER},service_date", *(f"{time},a,5,1,2,2024-03-14" for time in times)])
    )
    assert read_archive(path).column("time") == [EIGHT_AM + 16 * 3600 - 60, EIGHT_AM + 16 * 3600 + 60]
    if times[1] != "24:01:00":
        assert read_archive(path, columns={"date": "service_date"}).column("time")[0] == EIGHT_AM - 8 * 3600 + 60


@pytest.mark.parametrize(("delay_s", "expected_delay_s"), [(20, 20), (-4 * 3600, 0), (86_400, 0)])
def test_receipt_column_far_from_fix_times_is_dropped(tmp_path, delay_s, expected_delay_s):
    rows = [f"{EIGHT_AM + n},a,5,1,2,{EIGHT_AM + n + delay_s}" for n in range(30)]
    result = read_archive(write_file(tmp_path, "\n".join([f"{CSV_HEADER},received_at", *rows])))
    assert result.column("received") == [EIGHT_AM + n + expected_delay_s for n in range(30)]


def test_stop_id_minus_one_is_null(tmp_path):
    rows = [f"{EIGHT_AM + n},a,5,1,2,{stop}" for n, stop in enumerate(["-1", "0", "", "12"])]
    result = read_archive(write_file(tmp_path, "\n".join([f"{CSV_HEADER},stop_id", *rows])))
    assert result.column("next_stop") == [None, "0", None, "12"]
