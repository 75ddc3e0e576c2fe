"""Stop lists and weather files with a units row or totals."""

import pytest

from tests.support.feeds import write_file
from unbunch.replay.conditions import read_conditions
from unbunch.replay.options import ReadOptions
from unbunch.replay.stop_list import read_stop_list
from unbunch.transit.errors import DataError

STOP_HEADER = "stop_id,stop_name,lat,lon"
STOP_LINES = ["1,High St,10.01,20.01", "2,Market,10.02,20.02", "3,Total Garage,10.03,20.03"]
WEATHER_HEADER = "time,weather,temperature,wind_speed"
WEATHER_LINES = ["2024-03-14 08:00,Rain,50,36", "2024-03-14 09:00,Fog,59,18"]


def read_stops(tmp_path, *lines):
    return read_stop_list(write_file(tmp_path, "\n".join([STOP_HEADER, *lines])), ReadOptions()).to_pylist()


def read_weather(tmp_path, *lines):
    path = write_file(tmp_path, "\n".join([WEATHER_HEADER, *lines]))
    return read_conditions([path], None, ReadOptions(timezone="Asia/Shanghai")).to_pylist()


@pytest.mark.parametrize(
    "lines",
    [
        [",,deg,deg", *STOP_LINES],
        ["id,text,°N,°E", *STOP_LINES],
        [",,(WGS84),(WGS84)", *STOP_LINES, "Total,3,,"],
        [*STOP_LINES, "Total,,30.06,60.06"],
        [*STOP_LINES, ",Grand Total,130.06,260.06"],
        [*STOP_LINES, "", "Total: 3 stops"],
        [*STOP_LINES[:2], "小计,2,,", STOP_LINES[2], "合计,3,,"],
    ],
)
def test_stop_list_ignores_units_and_totals_rows(tmp_path, lines):
    expected = read_stops(tmp_path, *STOP_LINES)
    assert read_stops(tmp_path, *lines) == expected and [stop["id"] for stop in expected] == ["1", "2", "3"]


@pytest.mark.parametrize("line", ["9,Depot,,", "9,Depot,tbd,tbd"])
def test_stop_without_position_is_rejected(tmp_path, line):
    with pytest.raises(DataError, match=r"column lat, line 2: '(tbd)?': the stop has no usable position"):
        read_stops(tmp_path, line, *STOP_LINES)


@pytest.mark.parametrize("totals", ["Total,,109,54", "Average,,54.5,27", ",平均,54.5,27", "Total: 2 reports"])
def test_weather_file_ignores_totals_rows(tmp_path, totals):
    assert read_weather(tmp_path, *WEATHER_LINES, totals) == read_weather(tmp_path, *WEATHER_LINES)


@pytest.mark.parametrize(("time_unit", "hour_utc"), [("", 0), ("yyyy-mm-dd hh:mm", 0), ("UTC", 8)])
def test_units_row_sets_weather_units(tmp_path, time_unit, hour_utc):
    reports = read_weather(tmp_path, f"{time_unit},,°F,km/h", *WEATHER_LINES)
    assert [(report["temperature"], report["wind_speed"]) for report in reports] == [(10, 10), (15, 5)]
    assert reports[0]["time"].hour == hour_utc


@pytest.mark.parametrize("line", [",Rain,50,36", ",Rain,,", "soon,Rain,50,36"])
def test_report_without_time_is_rejected(tmp_path, line):
    with pytest.raises(DataError, match="line 2"):
        read_weather(tmp_path, line, *WEATHER_LINES)
