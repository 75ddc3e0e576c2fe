from datetime import datetime

import numpy as np
import orjson
import pytest

from unbunch.replay.conditions import attach_conditions, parse_conditions_json, read_conditions
from unbunch.replay.options import ReadOptions
from unbunch.transit.conditions import CONDITION_SCHEMA
from unbunch.transit.errors import ConfigError, DataError
from unbunch.transit.pings import PING_SCHEMA, Batch, build_table
from unbunch.transit.timestamps import to_seconds, to_timestamps

EIGHT = datetime.fromisoformat("2024-09-02T08:00+08:00").timestamp()


@pytest.fixture
def csv_reader(tmp_path):
    def read_reports(report_type, text, encoding="utf-8"):
        path = tmp_path / f"{report_type}.csv"
        path.write_text(text, encoding)
        files = {"weather": None, "traffic": None, report_type: [path]}
        return read_conditions(**files, options=ReadOptions(timezone="Asia/Shanghai"))

    return read_reports


def get_non_null_values(table):
    row = table.drop_columns("time").to_pylist()[0]
    return {name: value for name, value in row.items() if value is not None}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("time,weather,temperature,humidity,wind_speed,visibility\n2024-09-02 08:00,小雨,10,45,2.5,8\n", "utf-8"),
        ("发布时间,天气状况,温度,湿度,风速,能见度\n2024/9/2 8:00,小雨,10℃,45%,2.5m/s,8000\n", "gbk"),
        (
            "Date;Time;Condition;Temp (°F);Humidity;Wind (km/h);Visibility (m)\n2024-09-02;08:00;小雨;50;45;9,0;8000\n",
            "utf-16",
        ),
    ],
)
def test_weather_is_independent_of_language_and_units(csv_reader, text, encoding):
    table = csv_reader("weather", text, encoding)
    assert to_seconds(table["time"]) == [EIGHT]
    assert get_non_null_values(table) == {
        "weather": "小雨",
        "temperature": 10,
        "humidity": 45,
        "wind_speed": 2.5,
        "visibility": 8,
    }


@pytest.mark.parametrize(
    ("header", "values"),
    [
        (
            "time,route,direction,stop_id,traffic_status,traffic_speed,congestion_index,congested_length",
            "up,007,2,5,1.5,400",
        ),
        ("时间,线路编号,上下行,站点编号,拥堵状态,平均速度,拥堵指数,拥堵里程", "上行,007,2,18,1.5,0.4"),
        (
            "Time,Line,Direction,From stop,Status,Speed (km/h),Congestion index,Congestion distance",
            "up,007,2.0,18,1.5,400 m",
        ),
    ],
)
def test_traffic_is_independent_of_language_and_units(csv_reader, header, values):
    assert get_non_null_values(csv_reader("traffic", f"{header}\n2024-09-02 08:00,3,{values}\n")) == {
        "route": "3",
        "direction": "up",
        "stop_id": "007",
        "traffic_status": "2",
        "traffic_speed": 5,
        "congestion_index": 1.5,
        "congested_length": 400,
    }


def test_weather_direction_column_is_wind_direction(csv_reader):
    assert get_non_null_values(csv_reader("weather", "time,weather,direction\n2024-09-02 08:00,rain,NW\n")) == {
        "weather": "rain",
        "wind_direction": "NW",
    }


def test_reports_are_sorted_and_dashes_are_null(csv_reader):
    table = csv_reader("weather", "time,temperature\n2024-09-02 09:00,-3\n2024-09-02 08:00,--\n")
    assert table["temperature"].to_pylist() == [None, -3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,speed\n2024-09-02 08:00,30\n", r"no unit.*speed \(km/h\)"),
        ("time,weather\n2024-09-02 08:00,rain\n", "none of the columns"),
        ("status,congestion_index\nslow,2\n", "no time column"),
        ("time,status\n2024-09-02 08:00,slow\nsoon,free\n", "line 3: 'soon' is not a date"),
        ("time,congestion_index\n2024-09-02 08:00,high\n", "line 2: 'high' is not a number"),
        ("time,speed\n2024-09-02 08:00,30 mph\n2024-09-02 08:06,30 km/h\n", "mixes the units"),
        ("time,road,status\n2024-09-02 08:00,A,slow\n2024-09-02 08:00,B,free\n", "lines 2 and 3: different reports"),
    ],
)
def test_invalid_traffic_file_reports_cause(csv_reader, text, message):
    with pytest.raises(DataError, match=message):
        csv_reader("traffic", text)


def test_local_times_require_timezone(tmp_path):
    (path := tmp_path / "weather.csv").write_text("time,weather\n2024-09-02 08:00,rain\n")
    with pytest.raises(ConfigError, match="--timezone"):
        read_conditions([path], None, ReadOptions())


def test_message_accepts_object_or_array():
    rain = {"time": "2024-09-02 08:00:00", "weather": "rain"}
    jam = {"time": "2024-09-02 07:54:00", "route": 3, "stop_id": "A", "traffic_speed": 2}
    assert get_non_null_values(parse_conditions_json(orjson.dumps(rain), "Asia/Shanghai")) == {"weather": "rain"}
    both = parse_conditions_json(orjson.dumps([rain, jam], option=orjson.OPT_INDENT_2), "Asia/Shanghai")
    assert list(to_seconds(both["time"])) == [EIGHT - 360, EIGHT]
    assert get_non_null_values(both) == {"route": "3", "stop_id": "A", "traffic_speed": 2}


@pytest.mark.parametrize(
    "message",
    [b"", b"\xff", b"3", b"[]", b"{}", b"[1]", b'{"weather":"rain"}', b'{"time":[],"weather":{}}', b" " * 2**21],
    ids=lambda message: repr(message[:24]),
)
def test_invalid_message_raises_data_error(message):
    with pytest.raises(DataError):
        parse_conditions_json(message, "UTC")


def test_report_is_attached_to_first_batch_at_or_after_its_time():
    times = EIGHT + np.array([-86_400, -3600, 0, 1, 500, 9000])
    reports = build_table(CONDITION_SCHEMA, {"time": to_timestamps(times), "weather": list("abcdef")})
    batches = [Batch(PING_SCHEMA.empty_table(), EIGHT + offset_s) for offset_s in (0, 0.5, 600)]
    merged = attach_conditions(batches, reports)
    assert [batch.conditions["weather"].to_pylist() for batch in merged] == [["b", "c"], [], ["d", "e"]]


@pytest.mark.parametrize("word", ["rain.", "\uff52\uff41\uff49\uff4e"])
def test_category_labels_are_normalized(csv_reader, word):
    assert get_non_null_values(csv_reader("weather", f"time,weather\n2024-09-02 08:00,{word}\n", "utf-8")) == {
        "weather": "rain"
    }
