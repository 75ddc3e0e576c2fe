import numpy as np

from unbunch.transit.conditions import CONDITION_SCHEMA, find_latest_reports
from unbunch.transit.pings import build_table
from unbunch.transit.timestamps import to_timestamps


def find_report_rows(column, times, **columns):
    reports = build_table(CONDITION_SCHEMA, columns | {"time": to_timestamps(np.array(columns["time"], float))})
    return find_latest_reports(reports, column, np.array(times, float), "3", "up", ("A", "B")).tolist()


def test_report_is_valid_from_its_time_until_expiry():
    actual = find_report_rows("traffic_status", [0, 1, 360, 361, 2160, 2161], time=[0, 360], traffic_status=["a", "b"])
    assert [row[0] for row in actual] == [-1, 0, 0, 1, 1, -1]


def test_traffic_report_does_not_replace_weather_report():
    actual = find_report_rows("weather", [100], time=[0, 50], weather=["rain", None], traffic_status=[None, "slow"])
    assert actual == [[0, 0]]


def test_narrowest_report_takes_precedence_and_other_routes_are_ignored():
    actual = find_report_rows(
        "traffic_status",
        [15, 25, 60],
        time=[0, 10, 20, 30, 40, 50],
        route=["3", None, "3", None, "4", "3"],
        direction=["up", None, None, None, None, "down"],
        stop_id=["B", None, None, None, "A", "A"],
        traffic_status=list("abcdef"),
    )
    assert actual == [[1, 0], [2, 0], [2, 0]]
