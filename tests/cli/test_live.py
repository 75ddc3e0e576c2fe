import json
import signal
import subprocess
import sys
import threading
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

from tests.support import feeds
from tests.support.feeds import (
    EIGHT_AM,
    build_fleet_response,
    build_siri,
    encode_json,
    read_archive,
    serve_responses,
    write_file,
)
from unbunch.replay.live.endpoint import Endpoint
from unbunch.streams.runners.live import LiveOutput, LiveRun
from unbunch.transit.network.model import Network
from unbunch.transit.network.serialization import deserialize_network
from unbunch.transit.settings import EngineSettings

TABLES = ("stop_events", "etas", "headways", "advice")
POLL_COUNT = 50
FAST_OPTIONS = ("--interval", 0.001, "--json")


RESPONSES = [build_fleet_response(poll) for poll in range(POLL_COUNT)]


def read_tables(directory, names=TABLES):
    frames = {name: pd.read_parquet(directory / f"{name}.parquet").astype(str) for name in names}
    return {name: sorted(map(repr, frame.to_numpy().tolist())) for name, frame in frames.items()}


def get_counts(summary):
    return {name: value for name, value in summary.items() if name != "seconds"}


def replay_recording(unbunch, recording, directory):
    """Replay `recording` into `directory`, and return its counts and tables."""
    result = unbunch("replay", recording, "--out", directory, "--json")
    assert result.code == 0, result.err
    return get_counts(json.loads(result.out)), read_tables(directory)


def test_a_recording_replays_to_the_same_result(unbunch, tmp_path, monkeypatch):
    monkeypatch.setenv("UNBUNCH_LIVE__KEY", "s3cretKey")
    feed = [*RESPONSES[:20], (503, {}, b""), (304, {}, b""), *RESPONSES[22:]]
    with serve_responses(feed) as (url, requests):
        result = unbunch(
            "live", url, "--polls", POLL_COUNT, "--out", tmp_path / "run", "--record", tmp_path / "kept", *FAST_OPTIONS
        )
    assert result.code == 0, result.err
    summary, live = json.loads(result.out), read_tables(tmp_path / "run")
    assert summary["rejected"] == {"unassigned": POLL_COUNT - 2} and all(live[name] for name in TABLES[:3])
    assert replay_recording(unbunch, tmp_path / "kept", tmp_path / "again") == (get_counts(summary), live)
    assert requests[0].path.endswith("?key=s3cretKey") and "s3cretKey" not in result.out + result.err
    assert not any(b"s3cretKey" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_recording_replays_to_the_same_result_across_a_night(unbunch, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.feeds.EIGHT_AM", EIGHT_AM + 86_400)
    with serve_responses([*RESPONSES, *map(build_fleet_response, range(POLL_COUNT))]) as (url, _):
        output_options = "--out", tmp_path / "run", "--record", tmp_path / "kept"
        result = unbunch("live", url, "--polls", 2 * POLL_COUNT, *output_options, *FAST_OPTIONS)
    assert deserialize_network((tmp_path / "run" / "network.bin").read_bytes()).epoch == 1
    live = get_counts(json.loads(result.out)), read_tables(tmp_path / "run")
    assert replay_recording(unbunch, tmp_path / "kept", tmp_path / "again") == live


def compute_stop_events(unbunch, directory, command, feed, *options):
    """Return the stop events of `feed`, polled by `live` or saved as one file per response for `replay`."""
    if command == "live":
        with serve_responses(feed) as (url, _):
            result = unbunch("live", url, "--polls", len(feed), "--out", directory / "run", *options, *FAST_OPTIONS)
    else:
        for poll, response in enumerate(feed):
            write_file(directory / "replies", encode_json(response), f"{poll:03}.json")
        result = unbunch("replay", directory / "replies", "--out", directory / "run", *options)
    assert result.code == 0, result.err
    events = pd.read_parquet(directory / "run" / "stop_events.parquet")
    assert len(events) > 15
    return sorted(events[["route", "vehicle", "stop_id", "arrival"]].to_numpy().tolist())


@pytest.mark.parametrize("command", ["live", "replay"])
def test_naive_times_give_same_stop_events_when_dst_ends(unbunch, tmp_path, monkeypatch, command):
    zone = ZoneInfo("America/New_York")
    monkeypatch.setattr("tests.support.feeds.EIGHT_AM", datetime(2023, 11, 5, 0, 55, tzinfo=zone).timestamp())
    polls = [0, 40, 80, *range(110, 110 + POLL_COUNT)]

    def generate_responses():
        start = feeds.EIGHT_AM
        for poll in polls:
            with monkeypatch.context() as patch:
                patch.setattr(feeds, "EIGHT_AM", start + 30 * min(poll, 110))
                yield build_fleet_response(max(poll - 110, 0))

    expected = compute_stop_events(
        unbunch, tmp_path / "offsets", command, list(generate_responses()), "--timezone", zone.key
    )
    monkeypatch.setattr(feeds, "format_iso", lambda timestamp: datetime.fromtimestamp(timestamp, zone).isoformat()[:19])
    assert (
        compute_stop_events(unbunch, tmp_path / "local", command, list(generate_responses()), "--timezone", zone.key)
        == expected
    )


@pytest.mark.parametrize("command", ["live", "replay"])
def test_line_name_persists_across_responses_that_omit_it(unbunch, tmp_path, command):
    texts = [encode_json(response) for response in RESPONSES]
    named = [text.replace('"LineRef": "5"', '"LineRef": "5", "PublishedLineName": "M5"') for text in texts]
    intermittent = [texts[poll] if poll % 5 == 4 else named[poll] for poll in range(POLL_COUNT)]
    expected, actual = (
        compute_stop_events(unbunch, tmp_path / name, command, list(map(json.loads, feed)))
        for name, feed in (("named", named), ("wavering", intermittent))
    )
    assert actual == expected and {route for route, *_ in actual} == {"M5"}


def get_activities(poll):
    return RESPONSES[poll]["Siri"]["ServiceDelivery"]["VehicleMonitoringDelivery"][0]["VehicleActivity"]


def build_other_operator_activities(poll):
    journey = "MonitoredVehicleJourney"
    return [bus | {journey: bus[journey] | {"OperatorRef": "other"}} for bus in get_activities(poll)]


@pytest.mark.parametrize(
    ("get_duplicates", "operator_count"),
    [(get_activities, 1), (lambda poll: get_activities(max(poll - 1, 0)), 1), (build_other_operator_activities, 2)],
)
def test_vehicle_listed_twice_counts_once_per_operator(unbunch, tmp_path, get_duplicates, operator_count):
    duplicated = [
        build_siri(get_activities(poll) + get_duplicates(poll), EIGHT_AM + 30 * poll) for poll in range(POLL_COUNT)
    ]
    for name, feed in (("once", RESPONSES), ("twice", duplicated)):
        with serve_responses(feed) as (url, _):
            result = unbunch("live", url, "--polls", POLL_COUNT, "--out", tmp_path / name, *FAST_OPTIONS)
        assert result.code == 0, result.err

    def read_arrivals(name):
        events = pd.read_parquet(tmp_path / name / "stop_events.parquet")
        return events[["vehicle", "stop_id", "arrival"]].to_numpy().tolist()

    assert len(read_arrivals("once")) > 15 and sorted(read_arrivals("twice")) == sorted(
        read_arrivals("once") * operator_count
    )


@pytest.mark.parametrize(
    ("stop_signal", "checkpoint_s"), [(signal.SIGKILL, 300), (signal.SIGKILL, 0.05), (signal.SIGTERM, 300)]
)
def test_restart_gives_same_output_as_uninterrupted_run(unbunch, tmp_path, monkeypatch, stop_signal, checkpoint_s):
    monkeypatch.setenv("UNBUNCH_LIVE__CHECKPOINT_S", str(checkpoint_s))
    is_blocked, run_directory = threading.Event(), tmp_path / "run"

    def suspend_response(_):
        is_blocked.set()
        time.sleep(10)

    with serve_responses([*RESPONSES[:30], suspend_response, *RESPONSES[30:]]) as (url, _):
        arguments = list(map(str, ("live", url, "--out", run_directory, "--record", tmp_path / "kept", *FAST_OPTIONS)))
        command = [sys.executable, "-c", "from unbunch.cli.main import main; main()", *arguments]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                assert is_blocked.wait(240)
                assert "another unbunch process" in unbunch(*arguments).err
            finally:
                process.send_signal(stop_signal)
        assert (run_directory / "summary.json").exists() == (stop_signal == signal.SIGTERM) == (process.returncode == 0)
        result = unbunch(*arguments, "--polls", POLL_COUNT - 30)
    assert result.code == 0 and "Resuming" in result.err
    summary = json.loads((run_directory / "summary.json").read_text())
    assert summary["rejected"] == {"unassigned": POLL_COUNT}
    # The recording holds every response of both processes, and its replay is never interrupted.
    assert replay_recording(unbunch, tmp_path / "kept", tmp_path / "again") == (
        get_counts(summary),
        read_tables(run_directory),
    )


def test_recording_of_two_runs_with_truncated_last_file_replays(unbunch, tmp_path):
    with serve_responses(RESPONSES) as (url, _):
        for poll_count in (30, 20):
            assert unbunch("live", url, "--polls", poll_count, "--record", tmp_path / "kept", *FAST_OPTIONS).code == 0
    last_file = sorted((tmp_path / "kept").iterdir())[-1]
    complete = read_archive(tmp_path / "kept")
    last_file.write_bytes(last_file.read_bytes()[:-100])
    truncated = read_archive(tmp_path / "kept")
    assert "ends in the middle" in truncated.notices
    assert truncated.content == [ping for ping in complete.content if ping["received"] < complete.archive.end_time]
    assert replay_recording(unbunch, tmp_path / "kept", tmp_path / "again")[1]["stop_events"]


def test_other_feed_or_wrong_url_leaves_output_directories_untouched(unbunch, tmp_path):
    destination = LiveOutput(tmp_path / "run", Endpoint("http://feed.example/").fingerprint)
    with LiveRun(Network(), EngineSettings(), output=destination):
        pass
    with serve_responses([(404, {}, b"")]) as (url, _):
        assert "a live run of another feed" in unbunch("live", url, "--out", tmp_path / "run").err
        result = unbunch("live", url, "--out", tmp_path / "new", "--record", tmp_path / "kept")
    assert result.code == 1 and result.err.count("\n") == 1 and "404" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("document", "vehicle_count", "gtfs"),
    [
        ("siri-documents/mta-fleet/vehicle-monitoring-3d9a06.json", 2289, None),
        ("siri-documents/norway/VehicleMonitoringAnswer.xml", 515, None),
        ("siri-documents/uk-bods/good_packet.xml", 4, None),
        ("gtfs-realtime/nyc-vehicle-positions.pb.bz2", 3018, None),
        ("gtfs-realtime/raba-vehicle-positions.pb", 22, "gtfs-realtime/raba.zip"),
    ],
)
def test_real_responses_are_processed_and_replay_identically(unbunch, data, tmp_path, document, vehicle_count, gtfs):
    with serve_responses([(data / document).read_bytes()]) as (url, _):
        gtfs_options = ("--gtfs", data / gtfs) if gtfs else ()
        result = unbunch("live", url, "--polls", 2, "--record", tmp_path / "kept", *gtfs_options, *FAST_OPTIONS)
    summary = json.loads(result.out)
    assert summary["read"] == 2 * vehicle_count and summary["accepted"] == summary["duplicate"] > 0
    assert replay_recording(unbunch, tmp_path / "kept", tmp_path / "again")[0] == get_counts(summary)
