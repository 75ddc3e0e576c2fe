import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.replay.gtfs.test_gtfs import (
    FEED_TABLES,
    STOP_TIMES_HEADER,
    format_calendar,
    format_stop_times,
    parse_local_time,
)
from tests.support.feeds import EIGHT_AM, build_fleet_response, encode_json, read_archive, serve_responses, write_file
from unbunch.cli.timetables import apply_gtfs_defaults
from unbunch.replay.options import ReadOptions
from unbunch.streams.network_source import build_initial_network
from unbunch.transit.network.merge import merge_network
from unbunch.transit.network.model import Network
from unbunch.transit.network.serialization import serialize_network
from unbunch.transit.schedule.validity import ScheduleValidity, collect_service_days
from unbunch.transit.timestamps import to_timestamps


@pytest.mark.parametrize(("model_timezone", "hours"), [("UTC", 8), ("Asia/Urumqi", 6)])
def test_model_timezone_is_the_default_unless_it_is_utc(tmp_path, model_timezone, hours):
    path = write_file(tmp_path, "定位时间,车辆编号,线路编号,纬度,经度\n2024-03-14 08:00:00,7,5,43.8,87.6\n")
    options = apply_gtfs_defaults(ReadOptions(), (), Network(timezone=model_timezone))
    assert read_archive(path, **vars(options)).column("time") == [EIGHT_AM - hours * 3600]


def write_timetable(path, year, days="1,1,1,1,1,1,1", headway_s=300, name="5"):
    """Write a GTFS feed for the line of `build_fleet_response`, with a trip every `headway_s`."""
    stops = "".join(f"s{stop},{59 + stop * 400 / 111_195},10.7\n" for stop in range(1, 8))
    times = (f"0:0{stop}:00" for stop in range(1, 8))
    tables = FEED_TABLES | {
        "routes": f"route_id,route_short_name\nr77,{name}\n",
        "stops": "stop_id,stop_lat,stop_lon\n" + stops,
        "stop_times": STOP_TIMES_HEADER + format_stop_times("t1", *times, stops=[f"s{stop}" for stop in range(1, 8)]),
        "frequencies": f"trip_id,start_time,end_time,headway_secs\nt1,0:00:00,24:00:00,{headway_s}\n",
        "calendar": format_calendar(f"{year}0101", f"{year}1231", days),
    }
    with zipfile.ZipFile(path, "w") as feed:
        for name in tables.keys() - {"shapes"}:
            feed.writestr(f"{name}.txt", tables[name])
    return path


@pytest.mark.parametrize("command", ["replay", "train", "live"])
@pytest.mark.parametrize(("year", "warning_count"), [(2023, 1), (2024, 0), (2025, 1)])
def test_timetable_for_other_dates_warns_once(unbunch, tmp_path, command, year, warning_count):
    responses = [build_fleet_response(poll) for poll in range(60)]
    options = "--gtfs", write_timetable(tmp_path / "feed.zip", year), "--out", tmp_path / "out"
    if command == "live":
        with serve_responses(responses) as (url, _):
            result = unbunch("live", url, "--polls", 5, "--interval", 0.001, *options)
    else:
        result = unbunch(command, write_file(tmp_path, "\n".join(map(encode_json, responses))), *options)
    warning = f"no trips for route 5 on 2024-03-14, when buses ran. Its service is for {year}-01-01 to {year}-12-31"
    assert result.err.count("no trips") == result.err.count(warning) == warning_count


@pytest.mark.parametrize(("line", "is_warned"), [("5", False), ("6", True)])
def test_live_warns_if_timetable_has_none_of_its_routes(unbunch, tmp_path, line, is_warned):
    with serve_responses([encode_json(build_fleet_response(0)).replace('"LineRef": "5"', f'"LineRef": "{line}"')]) as (
        url,
        _,
    ):
        result = unbunch("live", url, "--polls", 1, "--gtfs", write_timetable(tmp_path / "feed.zip", 2024))
    assert result.code == 0 and ("none of these buses' routes, such as 6" in result.err) == is_warned


def test_ping_after_midnight_belongs_to_previous_service_day(tmp_path):
    weekdays = build_initial_network("UTC", None, [write_timetable(tmp_path / "feed.zip", 2024, "1,1,1,1,1,0,0")])

    def get_warning(local_time):
        return ScheduleValidity(weekdays).check_pings(
            [pa.table({"route": ["5"], "time": to_timestamps(np.array([parse_local_time(local_time)]))})]
        )

    assert get_warning("2024-03-16 01:30") is None and "on 2024-03-16" in get_warning("2024-03-16 09:00")


def test_a_timetable_for_other_days_replaces_the_one_in_a_model(unbunch, tmp_path, monkeypatch):
    old, new = (write_timetable(tmp_path / f"{year}.zip", year) for year in (2023, 2024))
    model = build_initial_network("UTC", None, [old])
    assert serialize_network(build_initial_network("UTC", model, [old])) == serialize_network(model)
    assert (
        str(collect_service_days(build_initial_network("UTC", model, [new]))["5"].astype("M8[D]")[-1]) == "2024-12-31"
    )

    monkeypatch.setattr("unbunch.cli.inputs.load_model", lambda *_, **__: (model, None))
    pings = write_file(tmp_path, "\n".join(encode_json(build_fleet_response(poll)) for poll in range(60)))
    assert "no trips for route 5" in unbunch("replay", pings).err
    assert unbunch("replay", pings, "--gtfs", new, "--out", tmp_path / "run").err == ""
    assert set(pd.read_parquet(tmp_path / "run" / "headways.parquet").nominal_s) == {300}


def test_corrected_timetable_replaces_model_schedule_and_keeps_learned_pace(tmp_path):
    trained = build_initial_network("UTC", None, [write_timetable(tmp_path / "old.zip", 2024)])
    (pattern,) = trained.patterns
    corrected = [write_timetable(tmp_path / "new.zip", 2024, headway_s=600)]
    model = replace(trained, patterns=(replace(pattern, pace=2 * pattern.pace),))
    (actual,) = build_initial_network("UTC", model, corrected).patterns
    assert set(np.diff(actual.schedule.times[:, 0])) == {600}
    assert np.array_equal(actual.pace, 2 * pattern.pace)


@pytest.mark.parametrize("first", [{}, {"name": "Old"}, None], ids=["same route", "renamed route", "learned route"])
def test_timetable_passed_at_restart_takes_precedence(unbunch, tmp_path, first):
    old = () if first is None else ("--gtfs", write_timetable(tmp_path / "old.zip", 2024, **first))
    new = "--gtfs", write_timetable(tmp_path / "new.zip", 2024, headway_s=400)
    responses = [
        encode_json(build_fleet_response(poll)).replace('"LineRef": "5"', '"LineRef": "r77"') for poll in range(60)
    ]
    with serve_responses(responses) as (url, _):
        for gtfs, poll_count in ((old, 10), (new, 50)):
            result = unbunch("live", url, "--polls", poll_count, "--interval", 0.001, "--out", tmp_path / "run", *gtfs)
            assert result.code == 0, result.err
    headways = pd.read_parquet(tmp_path / "run/headways.parquet").tail(10)
    assert set(zip(headways.route, headways.nominal_s, strict=True)) == {("5", 400)}


def test_a_restart_keeps_the_path_learned_for_a_timetable_with_no_shapes(tmp_path):
    gtfs_network = build_initial_network("UTC", None, [write_timetable(tmp_path / "feed.zip", 2024)])
    (pattern,) = gtfs_network.patterns
    path = replace(pattern.path, lon=pattern.path.lon + 0.001, offsets=1.1 * pattern.path.offsets)
    current_network = gtfs_network.replace_routes(
        (replace(pattern, path=path, offsets=1.1 * pattern.offsets, pace=2 * pattern.pace),)
    )
    assert merge_network(current_network, gtfs_network) is current_network
