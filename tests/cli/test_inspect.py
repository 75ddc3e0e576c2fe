import json

import pytest

from tests.support.feeds import CSV_HEADER, EIGHT_AM, build_activity, build_siri, encode_json, write_file


def test_inspect_reports_format_counts_and_intervals(unbunch, tmp_path):
    # Two buses polled every 15 s, whose fixes change every minute, and then a silence of an hour.
    times = [*range(0, 600, 15), 4185]
    rows = [f"{EIGHT_AM + time_s:.0f};{bus};5;{50 + time_s // 60 / 100};8;red" for time_s in times for bus in "ab"]
    text = "\n".join(["Timestamp;Bus No;Line;Lat;Lng;Colour", *rows, rows[0], "noon;a;5;1;2;red"])
    path = write_file(tmp_path, text)
    inspection = json.loads(unbunch("inspect", path, "--timezone", "Europe/Berlin", "--json").out)
    (file_format,) = inspection["formats"]
    assert (file_format["format"], file_format["columns"]["vehicle"], file_format["unused"]) == (
        "CSV (semicolons)",
        "Bus No",
        ["Colour"],
    )
    assert (inspection["read"], inspection["pings"], inspection["duplicate"], inspection["rejected"]) == (
        84,
        83,
        1,
        {"bad_time": 1},
    )
    assert (inspection["poll_interval_s"], inspection["fix_interval_s"], inspection["vehicles"]) == (15, 60, 2)
    assert inspection["start"] == "2024-03-14 09:00:00+01:00"
    assert inspection["silences"] == [{"start": "2024-03-14 09:09:45+01:00", "seconds": 3600}]
    output = " ".join(unbunch("inspect", path).out.split())
    assert "Real fixes every 60 s" in output and "1 rejected as bad_time" in output


def test_inspect_accepts_empty_delivery_and_rejects_stop_list(unbunch, tmp_path):
    empty_result = unbunch("inspect", write_file(tmp_path, encode_json(build_siri([])), "night.json"))
    assert empty_result.code == 0 and "with 0 pings" in empty_result.out
    stops = write_file(tmp_path, "stop_id,stop_name,stop_lat,stop_lon\n1,A,1,2\n", "stops.txt")
    stops_result = unbunch("inspect", stops)
    assert stops_result.code == 1 and "a list of stops" in stops_result.err
    inspection = json.loads(unbunch("inspect", stops, tmp_path / "night.json", "--json").out)
    assert "a list of stops" in inspection["problems"][0]


@pytest.mark.parametrize(
    ("frozen_from", "expected"),
    [(1, "Most pings are unusable: "), (400, "Most pings are unusable in 1 of 5 hours"), (600, None)],
)
def test_inspect_reports_mass_rejection(unbunch, tmp_path, frozen_from, expected):
    responses = (
        build_siri([build_activity(EIGHT_AM + 30 * min(poll, frozen_from), bus) for bus in "ab"], EIGHT_AM + 30 * poll)
        for poll in range(600)
    )
    path = write_file(tmp_path, "\n".join(map(encode_json, responses)))
    problems = json.loads(unbunch("inspect", path, "--json").out)["problems"]
    assert [expected in text and "stale" in text for text in problems] == [True] * bool(expected)


def test_inspect_prints_sample_names_with_encoding(unbunch, tmp_path):
    path = write_file(tmp_path, f"{CSV_HEADER}\n{EIGHT_AM},a,1路,1,2\n{EIGHT_AM},b,3路,1,2\n", encoding="gbk")
    output = " ".join(unbunch("inspect", path).out.split())
    assert "read as utf-8: route 1·, 3·. If these look wrong, pass --encoding" in output
    assert "route 1路, 3路" in " ".join(unbunch("inspect", path, "--encoding", "gbk").out.split())


def test_feed_text_cannot_inject_markup_or_escape_codes(unbunch, tmp_path):
    result = unbunch("inspect", write_file(tmp_path, encode_json(build_siri([build_activity(line="[bold]5\x1b[2J")]))))
    assert "[bold]5" in result.out and "\x1b" not in result.out
