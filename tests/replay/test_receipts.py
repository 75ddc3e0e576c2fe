import random

import pytest

from tests.support.feeds import CSV_HEADER, EIGHT_AM, build_activity, build_siri, encode_json, read_archive, write_file

POLL_COUNT, BUSES = 60, "abcde"


def build_rows(get_stamp_error=lambda poll: 0, get_fix_time=lambda poll, bus: 30 * poll - 5):
    return [
        (EIGHT_AM + get_fix_time(poll, bus), bus, EIGHT_AM + 30 * poll + get_stamp_error(poll))
        for poll in range(POLL_COUNT)
        for bus in BUSES
    ]


def read_table(tmp_path, rows, **options):
    lines = [f"{time},{bus},5,1,2,{received}" for time, bus, received in rows]
    return read_archive(write_file(tmp_path, "\n".join([f"{CSV_HEADER},received_at", *lines])), **options)


def read_responses(tmp_path, rows):
    responses = (
        build_siri([build_activity(time, bus) for time, bus, _ in rows[start : start + len(BUSES)]], rows[start][2])
        for start in range(0, len(rows), len(BUSES))
    )
    return read_archive(write_file(tmp_path, "\n".join(map(encode_json, responses))))


def count_unusable(result):
    return sum(not -120 <= ping["received"] - ping["time"] <= 600 for ping in result.pings)


@pytest.mark.parametrize("read_rows", [read_table, read_responses])
@pytest.mark.parametrize("error_s", [3600, -900, -300])
@pytest.mark.parametrize("wrong_polls", [range(1), range(20, 60), range(60)], ids=["first", "later", "all"])
def test_receipt_time_contradicting_fleet_is_replaced(tmp_path, read_rows, error_s, wrong_polls):
    result = read_rows(tmp_path, build_rows(lambda poll: error_s * (poll in wrong_polls)))
    assert count_unusable(result) == 0
    assert result.archive.end_time <= EIGHT_AM + 30 * POLL_COUNT


@pytest.mark.parametrize(
    ("get_fix_time", "expected_count"),
    [
        (lambda poll, bus: 30 * min(poll, 9) - 5, 31 * 5),
        (lambda poll, bus: -7200 if bus in "abc" else 30 * poll - 5, 60 * 3),
        (lambda poll, bus: 30 * poll - 5 + 3600 * (bus == "a"), 60),
        (lambda poll, bus: 30 * poll - 720, 60 * 5),
    ],
    ids=["a frozen feed", "parked buses", "one wrong clock", "late delivery"],
)
def test_a_correct_receipt_is_kept(tmp_path, get_fix_time, expected_count):
    result = read_responses(tmp_path, build_rows(get_fix_time=get_fix_time))
    assert count_unusable(result) == expected_count and not result.notices


def test_correction_ignores_row_order_and_skips_explicit_column(tmp_path):
    rows = build_rows(lambda poll: 3600 * (poll >= 20))
    shuffled = random.Random(0).sample(rows, len(rows))
    assert read_table(tmp_path, shuffled).content == read_table(tmp_path, rows).content
    assert count_unusable(read_table(tmp_path, rows, columns={"received": "received_at"})) == 200
