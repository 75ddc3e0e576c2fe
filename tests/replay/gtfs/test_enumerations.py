import pytest

from tests.support.gtfs_feeds import WEEKDAYS, build_feed, write_feed
from unbunch.replay.gtfs.feeds import read_gtfs
from unbunch.transit.network.model import NO_DROP_OFF, NO_PICKUP, TIMEPOINT

STOP_VALUES = [(1, 0, 1), (0, None, None), (None, 2, 3), (0, 0, 0), (1, 0, 0), (1, 1, 0)]


def read_pattern(directory, format_value):
    tables = build_feed([("A", "r1", "1", 20)])
    tables["calendar"][0] |= dict.fromkeys(WEEKDAYS, format_value(1))
    tables["calendar_dates"] = [{"service_id": "daily", "date": 20250101, "exception_type": format_value(1)}]
    for row in tables["trips"]:
        row |= {"direction_id": format_value(1), "block_id": " 7.10 ", "trip_headsign": " Depot "}
    for row in tables["stop_times"]:
        cells = ("" if value is None else format_value(value) for value in STOP_VALUES[row["stop_sequence"] - 1])
        row |= zip(("timepoint", "pickup_type", "drop_off_type"), cells, strict=True)
    [pattern] = read_gtfs([write_feed(directory / "feed", tables)]).patterns
    return pattern


@pytest.mark.parametrize("template", ["{}", "{}.0", " {} ", "0{}", "{},00"])
def test_enumerations_are_read_as_a_spreadsheet_writes_them(tmp_path, caplog, template):
    pattern = read_pattern(tmp_path, template.format)
    schedule = pattern.schedule
    assert schedule.stop_flags[0].tolist() == [
        TIMEPOINT | NO_DROP_OFF,
        0,
        TIMEPOINT,
        0,
        TIMEPOINT,
        TIMEPOINT | NO_PICKUP,
    ]
    assert (pattern.direction, len(schedule.service_days[0]), caplog.text) == ("1", 367, "")
    assert (schedule.blocks[0], schedule.headsigns[0]) == ("7.10", "Depot")


def test_invalid_enumeration_is_reported_with_its_line(tmp_path, caplog):
    read_pattern(tmp_path, lambda value: value or "no")
    assert "stop_times.txt, line 3 (and 7 more): timepoint is 'no', where a digit is expected" in caplog.text
