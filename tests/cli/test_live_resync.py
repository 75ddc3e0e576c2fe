"""`live` on feeds whose timestamps are wrong, step, or have no time zone. All data is synthetic."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

from tests.support import feeds
from tests.support.assertions import read_sorted_table
from tests.support.feeds import EIGHT_AM, build_activity, build_siri, encode_json, serve_responses
from unbunch.replay.live.endpoint import Endpoint
from unbunch.replay.live.feed_clock import FeedClock

HOUR_S = 3600
BUS_COUNT = 5


@pytest.fixture
def live_command(unbunch, tmp_path, monkeypatch):
    """A function that runs `live` over (poll number, response) pairs, advancing the wall clock to match."""
    pending, elapsed = [], [0.0]

    def pop_response(_):
        poll, response = pending.pop(0)
        elapsed[0] = 30.0 * poll
        return response

    def create_clock(*arguments, **options):
        return FeedClock(*arguments, **options, monotonic=lambda: elapsed[0], wall=lambda: EIGHT_AM + elapsed[0])

    def run_live(responses, *options, query=""):
        pending[:], elapsed[0] = responses, 30.0 * responses[0][0]
        output = "--out", tmp_path / "run", "--json"
        result = unbunch("live", url + query, "--polls", len(responses), "--interval", 0.001, *output, *options)
        result.summary = result.code == 0 and json.loads(result.out)
        return result

    monkeypatch.setattr("unbunch.cli.live_runner.FeedClock", create_clock)
    with serve_responses([pop_response]) as (url, _):
        run_live.url = url
        yield run_live


def build_responses(polls, fix_error_s=0, response_error_s=None, prefix="bus"):
    responses = []
    for poll in polls:
        now = EIGHT_AM + 30 * poll
        buses = [
            build_activity(now + fix_error_s - bus - 1, f"{prefix}{bus}", lat=59 + (poll + 5 * bus) / 1000)
            for bus in range(BUS_COUNT)
        ]
        responses.append(
            (poll, build_siri(buses, now + (fix_error_s if response_error_s is None else response_error_s)))
        )
    return responses


def remove_offsets(monkeypatch, zone):
    monkeypatch.setattr(
        feeds, "format_iso", lambda timestamp: datetime.fromtimestamp(timestamp, ZoneInfo(zone)).isoformat()[:19]
    )


def read_output_timezone(tmp_path):
    return str(pd.read_parquet(tmp_path / "run/stop_events.parquet").arrival.dt.tz)


@pytest.mark.parametrize("fix_error_s", [0, HOUR_S], ids=["stamp", "stamp and fixes"])
def test_first_response_an_hour_ahead_rejects_no_pings(live_command, fix_error_s):
    summary = live_command(build_responses([0], fix_error_s, HOUR_S) + build_responses(range(1, 20))).summary
    assert (summary["accepted"], summary["rejected"]) == (100, {})


@pytest.mark.parametrize(("step_s", "reason", "text"), [(600, "future", "forward"), (-HOUR_S, "stale", "back")])
def test_clock_step_rejects_one_response(live_command, step_s, reason, text):
    result = live_command(build_responses(range(5)) + build_responses(range(5, 20), step_s))
    assert (result.summary["accepted"], result.summary["rejected"]) == (95, {reason: 5})
    assert result.err.count(f"stepped {text} by") == 1


def test_downtime_with_naive_times_rejects_no_pings(live_command, monkeypatch):
    remove_offsets(monkeypatch, "Asia/Shanghai")
    live_command(build_responses(range(5)))
    summary = live_command(build_responses(range(15, 30))).summary
    assert (summary["accepted"], summary["rejected"]) == (100, {})


@pytest.mark.parametrize("zone", ["Asia/Shanghai", "America/New_York"])
def test_restart_with_suggested_timezone_rejects_no_pings(live_command, monkeypatch, tmp_path, zone):
    remove_offsets(monkeypatch, zone)
    assert "pass --timezone" in live_command(build_responses(range(5))).err
    live_command(build_responses(range(5, 10)), "--timezone", zone)
    result = live_command(build_responses(range(10, 20)))
    assert (result.summary["accepted"], result.summary["rejected"]) == (100, {})
    assert "stepped" not in result.err  # the run stores its time zone


def test_run_and_recording_agree_across_a_step_back(unbunch, live_command, monkeypatch, tmp_path):
    def build_service(first_poll, error_s):
        monkeypatch.setattr(feeds, "EIGHT_AM", EIGHT_AM + 30 * first_poll + error_s)
        return [(first_poll + poll, feeds.build_fleet_response(poll)) for poll in range(50)]

    live_command(build_service(0, 1200) + build_service(50, 0), "--record", tmp_path / "kept")
    headways = pd.read_parquet(tmp_path / "run/headways.parquet")
    assert headways.groupby(["vehicle", "stop_id"]).size().value_counts()[2] > 10
    assert headways.headway_s.between(225, 255).all()
    assert unbunch("replay", tmp_path / "kept", "--out", tmp_path / "again").code == 0
    for name in ("stop_events", "headways"):
        assert read_sorted_table(tmp_path / "again", name).equals(read_sorted_table(tmp_path / "run", name))


def test_empty_first_response_does_not_set_the_timezone(live_command, tmp_path):
    result = live_command([(0, build_siri([], EIGHT_AM)), *build_responses(range(1, 4), prefix="MTA NYCT_")])
    assert read_output_timezone(tmp_path) == "America/New_York" and "UTC" not in result.err


def test_mass_rejection_start_and_end_are_logged_once(live_command):
    broken = [
        (poll, encode_json(response).replace('"VehicleLocation"', '"Location"'))
        for poll, response in build_responses(range(2, 10))
    ]
    log = live_command(build_responses(range(2)) + broken + build_responses(range(10, 20))).err
    assert log.count("Most pings are being rejected") == log.count("accepted again") == 1
    assert "no_position" in log


def test_a_run_stored_without_its_filter_resumes_and_then_refuses_another_filter(live_command, tmp_path):
    live_command(build_responses([0]), query="?operatorCode=A")
    path = tmp_path / "run/run.json"
    manifest = json.loads(path.read_text())
    del manifest["feed_version"]
    path.write_text(json.dumps(manifest | {"feed": Endpoint(live_command.url).fingerprint}))
    assert live_command(build_responses([1]), query="?operatorCode=A&key=rotated").summary["accepted"] == 10
    assert "another feed" in live_command(build_responses([2]), query="?operatorCode=B").err
