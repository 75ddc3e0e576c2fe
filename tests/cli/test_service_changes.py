import json
import os
import time
from dataclasses import replace

import pandas as pd
import pytest

from tests.cli.test_live import FAST_OPTIONS, RESPONSES, read_tables
from tests.support.feeds import EIGHT_AM, encode_gtfs_realtime, encode_json, serve_responses, write_file
from tests.support.service_changes import build_gtfs_tables, build_gtfs_zip, encode_zip
from unbunch.replay.feeds.recording import NetworkRevision, apply_revisions
from unbunch.streams.network_source import build_initial_network
from unbunch.streams.runners.live import LiveOutput, LiveRun
from unbunch.transit.network.model import Network
from unbunch.transit.network.serialization import deserialize_network, serialize_network
from unbunch.transit.pings import PING_SCHEMA, Batch
from unbunch.transit.settings import EngineSettings


@pytest.fixture(autouse=True)
def set_short_gtfs_interval(monkeypatch):
    monkeypatch.setenv("UNBUNCH_LIVE__GTFS_INTERVAL_S", "0.02")


def build_responses(change_poll, path, content, output_directory, responses=RESPONSES):
    """Return `responses`, of which the one at `change_poll` replaces the feed at `path` and waits for it."""

    def replace_feed(_):
        path.write_bytes(content)
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline:
            if any(file.stat().st_mtime_ns > path.stat().st_mtime_ns for file in output_directory.glob(".gtfs/*.json")):
                break
            time.sleep(0.02)
        time.sleep(0.5)  # for the watcher to build the network
        return responses[change_poll]

    return [*responses[:change_poll], replace_feed, *responses[change_poll + 1 :]]


def test_replaced_feed_applies_without_a_restart_and_the_recording_replays_it(unbunch, tmp_path):
    path, run = write_file(tmp_path, build_gtfs_zip(), "feed.zip"), tmp_path / "run"
    with serve_responses(build_responses(25, path, build_gtfs_zip(prefix="b", headway_s=400), run)) as (url, _):
        options = "--gtfs", path, "--out", run, "--record", tmp_path / "recording"
        result = unbunch("live", url, "--polls", len(RESPONSES), *options, *FAST_OPTIONS)
    assert result.code == 0 and "It takes effect now" in result.err, result.err
    headways = pd.read_parquet(run / "headways.parquet").sort_values("known_at")
    assert list(headways.nominal_s.dropna().unique()) == [300, 400]
    for options in ((), ("--gtfs", path)):
        assert unbunch("replay", tmp_path / "recording", "--out", tmp_path / "replayed", *options).code == 0
        assert read_tables(tmp_path / "replayed") == read_tables(run)


def test_ping_with_only_a_trip_gets_its_route_from_the_new_feed(unbunch, tmp_path):
    def encode_response(poll, trip):
        bus = {"vehicle": {"id": "7"}, "trip": {"trip_id": trip}, "position": {"latitude": 59.01, "longitude": 10.7}}
        return encode_gtfs_realtime([bus | {"timestamp": int(EIGHT_AM) + 30 * poll}], EIGHT_AM + 30 * poll)

    path, run = write_file(tmp_path, build_gtfs_zip(), "feed.zip"), tmp_path / "run"
    responses = [encode_response(poll, trip) for poll, trip in enumerate(("a6", "b6", "a6", "b6"))]
    with serve_responses(build_responses(2, path, build_gtfs_zip(prefix="b"), run, responses)) as (url, _):
        result = unbunch("live", url, "--polls", 4, "--gtfs", path, "--out", run, *FAST_OPTIONS)
    assert json.loads(result.out)["rejected"] == {"unassigned": 1}


def test_revisions_with_the_same_stream_time_replay_in_order():
    revisions = [NetworkRevision(EIGHT_AM, serialize_network(Network(timezone=zone))) for zone in ("UTC", "Asia/Tokyo")]
    [batch] = apply_revisions([Batch(PING_SCHEMA.empty_table(), EIGHT_AM + 30)], revisions)
    assert batch.network.timezone == "Asia/Tokyo"


@pytest.mark.parametrize("new_name", ["feed.zip", "next.zip"])
def test_old_feed_stays_in_force_across_a_restart(unbunch, tmp_path, new_name):
    versions = {"feed.zip": build_gtfs_zip()}, {new_name: build_gtfs_zip(start=20240401, headway_s=400)}
    with serve_responses(RESPONSES) as (url, _):
        for version in versions:
            [path] = [write_file(tmp_path, content, name) for name, content in version.items()]
            result = unbunch("live", url, "--polls", 25, "--gtfs", path, "--out", tmp_path / "run", *FAST_OPTIONS)
            assert result.code == 0 and "no trips" not in result.err, result.err
    assert set(pd.read_parquet(tmp_path / "run" / "headways.parquet").nominal_s) == {300}


def test_gtfs_url_is_downloaded_once(unbunch, tmp_path, monkeypatch):
    monkeypatch.setenv("GTFS_KEY", "s3cretKey")
    pings = write_file(tmp_path, "\n".join(map(encode_json, RESPONSES)))
    with serve_responses([build_gtfs_zip(), (404, {}, b"s3cretKey")]) as (url, requests):
        result = unbunch("replay", pings, "--gtfs", url + "?key=${GTFS_KEY}", "--out", tmp_path / "run")
        assert result.code == 0 and [request.path for request in requests] == ["/vm?key=s3cretKey"]
        failure = unbunch("network", "--gtfs", url + "?key=s3cretKey")
    assert failure.err == f"unbunch: {url.split('/')[2]} answers 404 Not Found\n"
    assert set(pd.read_parquet(tmp_path / "run" / "headways.parquet").nominal_s) == {300}
    assert not any(b"s3cretKey" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_gtfs_variable_holds_paths_or_urls(unbunch, tmp_path, monkeypatch):
    paths = [str(write_file(tmp_path, build_gtfs_zip(route=route, lon=route), f"my {route}.zip")) for route in (5, 6)]
    with serve_responses([build_gtfs_zip(route=7)]) as (url, _):
        for text, expected in ((os.pathsep.join(paths), {"5", "6"}), (url, {"7"})):
            monkeypatch.setenv("UNBUNCH_GTFS", text)
            features = json.loads(unbunch("network").out)["features"]
            assert {feature["properties"].get("route") for feature in features} - {None} == expected


def test_model_without_blocks_gains_them_from_gtfs(unbunch, tmp_path, monkeypatch):
    tables = build_gtfs_tables()
    tables["trips"] = tables["trips"].replace("direction_id", "direction_id,block_id").replace(",0\n", ",0,B7\n")
    path = write_file(tmp_path, encode_zip(tables), "feed.zip")
    [pattern] = build_initial_network("UTC", None, [path]).patterns
    old_schedule = replace(pattern.schedule, blocks=(), headsigns=(), dwells_s=None, stop_flags=None)
    model = Network((replace(pattern, schedule=old_schedule, pace=2 * pattern.pace),))
    monkeypatch.setattr("unbunch.cli.inputs.load_model", lambda *_, **__: (model, None))
    with serve_responses(RESPONSES) as (url, _):
        pings = write_file(tmp_path, "\n".join(map(encode_json, RESPONSES[:5])))
        for command, *arguments in (("replay", pings), ("live", url, "--polls", 1)):
            assert unbunch(command, *arguments, "--gtfs", path, "--out", tmp_path / command).code == 0
            [actual] = deserialize_network((tmp_path / command / "network.bin").read_bytes()).patterns
            assert actual.schedule.blocks == ("B7",) * 20 and list(actual.pace) == list(2 * pattern.pace)


@pytest.mark.parametrize("write_etas", [False, True])
def test_live_forecasts_every_fix_only_for_the_etas_table(tmp_path, write_etas):
    assert not LiveRun(Network(), EngineSettings())._engine.control.forecasts_every_fix
    for is_resumed in (False, True):
        with LiveRun(Network(), EngineSettings(), output=LiveOutput(tmp_path, "feed", write_etas)) as run:
            assert (run.is_resumed, run._engine.control.forecasts_every_fix) == (is_resumed, write_etas)
