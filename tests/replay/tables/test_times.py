import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.feeds import CSV_HEADER, EIGHT_AM, read_archive, write_file
from unbunch.replay.tables import lines
from unbunch.replay.tables.times import parse_times
from unbunch.transit.errors import ConfigError, DataError

NEW_YORK = "America/New_York"


def write_times(tmp_path, times, name="pings.csv"):
    rows = (time if isinstance(time, tuple) else (time, "a") for time in times)
    return write_file(tmp_path, "\n".join([CSV_HEADER, *(f'"{time}",{bus},5,40.7,-74' for time, bus in rows)]), name)


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-14 16:00:00",
        "2024-03-14T16:00",
        "2024/3/14 16:00:00",
        "14/03/2024 16:00:00",
        "3/14/24 4:00 PM",
        "14.03.2024 16.00.00",
        "14 Mar 2024 16:00:00",
        "March 14th, 2024 at 4:00 p.m.",
        "2024年3月14日 16时00分00秒",
        "2024/3/14 下午4:00:00",
        "20240314160000",
        "20240314T160000",
        "45365.66666667",
        "2024-03-14T08:00:00Z",
        "2024-03-14 04:00:00-04",
        "2024-03-14T13:30:00.0000000+0530",
        "2024-03-14 08:00:00 UTC",
        "Thu, 14 Mar 2024 08:00:00 GMT",
        "1710403200",
        "1,710,403,200",
        "1.710.403.200",
        "1710403200000",
        "1710403200000000000",
    ],
)
def test_time_formats_are_parsed(tmp_path, text):
    assert read_archive(write_times(tmp_path, [text]), timezone="Asia/Shanghai").column("time") == [EIGHT_AM]


@pytest.mark.parametrize(
    "invalid_time", ["yesterday", "2024-02-30 08:00:00", "2024-03-14 08:61:00", "17", "2024-03-14 08:00 CET"]
)
def test_invalid_time_rejects_only_its_row(tmp_path, invalid_time):
    result = read_archive(write_times(tmp_path, ["2024-03-14 08:00:00", invalid_time, "2024-03-14 09:00:00+01:00"]))
    assert result.reasons == [(3, "bad_time")]
    assert result.column("time") == [EIGHT_AM, EIGHT_AM]


def test_time_past_24_hours_is_added_to_date_column(tmp_path):
    path = write_file(tmp_path, "date,time,vehicle,route,lat,lon\n13.03.2024,32:00:00,a,5,1,2\n")
    assert read_archive(path).column("time") == [EIGHT_AM]


def test_times_of_day_require_date_column(tmp_path):
    with pytest.raises(DataError, match="line 2: '08:00:00': the column has times of day but no dates"):
        read_archive(write_times(tmp_path, ["08:00:00"]))


def test_ambiguous_date_requires_date_order_option(tmp_path):
    path = write_times(tmp_path, ["never", "03/04/2024 08:00"])
    with pytest.raises(DataError, match=r"column time, line 3: '03/04/2024 08:00'.*--date-order"):
        read_archive(path)
    assert read_archive(path, date_order="mdy").column("time") == [EIGHT_AM - 10 * 86_400]
    assert read_archive(path, date_order="dmy").column("time") == [EIGHT_AM + 20 * 86_400]


def test_ambiguous_option_date_uses_date_order_of_files(tmp_path):
    path = write_times(tmp_path, ["03/01/2024 08:00", "03/14/2024 08:00"])
    assert read_archive(path, start="03/04/2024").column("row") == [3]
    with pytest.raises(ConfigError, match="--from '03/04/2024' may be day first or month first"):
        read_archive(write_times(tmp_path, ["2024-03-14 08:00"]), start="03/04/2024")


def test_date_order_is_detected_from_later_row_or_other_file(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 64)
    expected = [EIGHT_AM - 10 * 86_400] * 4 + [EIGHT_AM]
    assert (
        read_archive(write_times(tmp_path, ["03/04/2024 08:00"] * 4 + ["03/14/2024 08:00"])).column("time") == expected
    )
    write_times(tmp_path, ["03/04/2024 08:00"] * 4, "days/a.csv")
    write_times(tmp_path, ["03/14/2024 08:00"], "days/b.csv")
    assert read_archive(tmp_path / "days").column("time") == expected


@pytest.fixture
def tokyo_system_timezone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        assert time.localtime(0).tm_hour == 9
        yield
    time.tzset()


def test_timezone_precedence_is_option_then_timetable_then_utc(tmp_path, tokyo_system_timezone):
    path = write_times(tmp_path, ["2024-03-14 08:00:00"])
    assert read_archive(path, timezone="europe/paris", default_timezone=NEW_YORK).column("time") == [EIGHT_AM - 3600]
    assert read_archive(path, default_timezone=NEW_YORK).column("time") == [EIGHT_AM + 4 * 3600]
    assert read_archive(path).column("time") == [EIGHT_AM]
    assert "read as UTC" in read_archive(path).notices and not read_archive(path, timezone="UTC").notices
    with pytest.raises(ConfigError, match="unknown time zone 'Mars'"):
        read_archive(path, timezone="Mars")


@pytest.mark.parametrize("order", ["time", "vehicle", "newest first"])
def test_repeated_dst_hour_is_resolved_by_row_order(tmp_path, order):
    start = datetime(2024, 11, 3, 4, 30, tzinfo=UTC).timestamp()
    # One bus runs throughout, and its fixes lag; the other comes on during the second pass.
    expected = [(start + minute * 60 - 100 * (minute % 2), "a") for minute in range(180)]
    expected += [(start + minute * 60, "b") for minute in range(20 if order == "vehicle" else 100, 180)]
    if order != "vehicle":
        expected.sort(key=lambda ping: ping[0] + 100 * (ping[0] % 60 > 0), reverse=order != "time")
    local = [(f"{datetime.fromtimestamp(time, ZoneInfo(NEW_YORK)):%F %T}", bus) for time, bus in expected]
    result = read_archive(write_times(tmp_path, local), timezone=NEW_YORK)
    assert list(zip(result.column("time"), result.column("vehicle"), strict=True)) == sorted(expected)


@pytest.mark.parametrize("shuffled", [False, True])
def test_repeated_dst_hour_is_resolved_by_position(tmp_path, shuffled):
    start = datetime(2024, 11, 3, 4, 30, tzinfo=UTC).timestamp()
    duties = {"all night": range(360), "first pass": range(170), "second pass": range(200, 360)}
    expected = sorted((start + step * 30, bus, 40 + step / 1000) for bus, steps in duties.items() for step in steps)

    def format_local_time(time):
        return f"{datetime.fromtimestamp(time, ZoneInfo(NEW_YORK)):%F %T}"

    rows = sorted(
        f"{format_local_time(time)},{bus},5,{lat},-74,{format_local_time(time + 45)}" for time, bus, lat in expected
    )
    rows = np.random.default_rng(0).permutation(rows) if shuffled else rows
    result = read_archive(write_file(tmp_path, "\n".join([f"{CSV_HEADER},received", *rows])), timezone=NEW_YORK)
    assert [(ping["time"], ping["vehicle"], ping["lat"]) for ping in result.pings] == expected
    assert result.column("received") == [time + 45 for time, _, _ in expected]


def test_time_skipped_by_dst_is_rejected(tmp_path):
    result = read_archive(
        write_times(tmp_path, ["2024-03-10 01:59:59", "2024-03-10 02:30:00", "2024-03-10 03:00:00"]), timezone=NEW_YORK
    )
    assert result.reasons == [(3, "bad_time")]
    assert np.diff(result.column("time")).tolist() == [1]


TIME_FORMATS = [
    "%F %T",
    "%FT%TZ",
    "%d/%m/%Y %T",
    "%d.%m.%y %T",
    "%d-%b-%Y %I:%M:%S %p",
    "%Y%m%d%H%M%S",
    "%A, %B %d, %Y %T",
]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(946_771_200, 3_000_000_000), st.sampled_from(TIME_FORMATS)), min_size=1))
def test_mixed_time_formats_round_trip(times):
    cells = pa.array([datetime.fromtimestamp(time, UTC).strftime(time_format) for time, time_format in times])
    assert parse_times(cells, lambda: "dmy")[0].tolist() == [time for time, _ in times]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.none() | st.text("0129-/:.,TZ +年mar²٣e", max_size=24), max_size=4))
def test_invalid_cells_do_not_affect_valid_cell(invalid_cells):
    assert parse_times(pa.array([*invalid_cells, "2024-03-14T08:00:00Z"]))[0][-1] == EIGHT_AM
