import hashlib
import os
import shutil
import tempfile
import time
from dataclasses import replace

import pytest
from prometheus_client import CollectorRegistry

from tests.support.feeds import EIGHT_AM, serve_responses
from tests.support.service_changes import TODAY, build_gtfs_tables, build_gtfs_zip, encode_zip, list_trip_prefixes
from unbunch.replay.live.settings import LiveSettings
from unbunch.streams.inference import NetworkInference
from unbunch.streams.timetable.watcher import TimetableWatcher
from unbunch.transit.errors import DataError
from unbunch.transit.network.merge import merge_network
from unbunch.transit.pings import Batch, build_ping_table

DAY_S, HOUR_S = 86_400, 3600
KEY = "s3cretGtfsKey"
OLD_FEED = build_gtfs_zip()
NEXT_WEEK_FEED = build_gtfs_zip(start=20240321, prefix="b")


class Service:
    """Drives a watcher as a runner does, with the checks in the test's thread."""

    def __init__(self, *locations, store_directory=None, network=None, **settings):
        self.log, settings = [], LiveSettings(gtfs_interval_s=1e-9, **settings)
        self.watcher = TimetableWatcher(list(map(str, locations)), settings, None, self.log.append, store_directory)
        self.inference, self.revision_count = NetworkInference(network or self.watcher.network), 0
        self.registry = CollectorRegistry()
        self.registry.register(self.watcher.status)

    def advance_to(self, time, trips=("a0",), route="5"):
        count = len(trips)
        pings = build_ping_table(time=[int(time * 1000)] * count, route=[route] * count, trip=list(trips))
        for batch in (Batch(pings, time), Batch(pings[:0], time), Batch(pings[:0], time)):
            self.revision_count += self.watcher.revise_batch(batch, self.inference).network is not None
            self.watcher.check_feeds()

    def get_prefixes(self, day_offset=0):
        return list_trip_prefixes(self.inference.network, TODAY + day_offset)

    def get_samples(self, name):
        return [sample for family in self.registry.collect() for sample in family.samples if sample.name == name]

    def get_values(self, name):
        return [sample.value for sample in self.get_samples(name)]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "feed.zip").write_bytes(OLD_FEED)
    return tmp_path / "feed.zip"


def test_feed_that_has_started_replaces_the_old_one_at_once(path):
    service = Service(path)
    service.advance_to(EIGHT_AM)
    path.write_bytes(build_gtfs_zip(start=20231201, prefix="b"))
    service.advance_to(EIGHT_AM + 60)
    assert (service.get_prefixes(), service.revision_count) == ({"b"}, 1)
    assert [pattern.is_retired for pattern in service.inference.network.patterns] == [True, False]
    [sample] = service.get_samples("unbunch_gtfs_feed_info")
    version = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
    dates = {"start_date": "2023-12-01", "end_date": "2024-12-31"}
    assert sample.labels == {"source": str(path), "version": version, "state": "in_force", **dates}


def test_early_feed_takes_effect_on_its_first_day(path):
    service = Service(path)
    path.write_bytes(NEXT_WEEK_FEED)
    service.advance_to(EIGHT_AM)
    assert "It takes effect on 2024-03-21" in "".join(service.log)
    assert [sample.labels["state"] for sample in service.get_samples("unbunch_gtfs_feed_info")] == [
        "in_force",
        "pending",
    ]
    service.advance_to(EIGHT_AM + 6 * DAY_S + 14 * HOUR_S)
    assert (service.get_prefixes(6), service.revision_count) == ({"a"}, 0)
    service.advance_to(EIGHT_AM + 6 * DAY_S + 15.5 * HOUR_S)
    assert (service.get_prefixes(6), service.get_prefixes(7)) == ({"a"}, {"b"})
    service.advance_to(EIGHT_AM + 8 * DAY_S)
    assert (service.get_prefixes(6), service.get_prefixes(8), len(service.watcher.paths)) == (set(), {"b"}, 1)


def test_correction_of_the_current_feed_keeps_the_pending_one(path):
    service = Service(path)
    for content in (NEXT_WEEK_FEED, build_gtfs_zip(end=20240320, prefix="c")):
        path.write_bytes(content)
        service.advance_to(EIGHT_AM)
    assert service.get_prefixes() == {"c"}
    service.advance_to(EIGHT_AM + 7 * DAY_S)
    assert service.get_prefixes(7) == {"b"}


def test_restart_resumes_from_stored_versions_while_the_source_is_damaged(path, tmp_path):
    service = Service(path, store_directory=tmp_path / "store")
    path.write_bytes(NEXT_WEEK_FEED)
    service.advance_to(EIGHT_AM)
    path.write_text("<html>")
    service = Service(path, store_directory=tmp_path / "store")
    service.advance_to(EIGHT_AM + DAY_S)
    assert service.get_prefixes(1) == {"a"}
    service.advance_to(EIGHT_AM + 9 * DAY_S)
    assert service.get_prefixes(9) == {"b"} and len(list((tmp_path / "store").glob("*/feed.zip"))) == 1


@pytest.mark.parametrize("has_other_agency", [False, True])
def test_restart_without_a_store_keeps_the_running_timetable_until_the_new_one_starts(path, tmp_path, has_other_agency):
    (tmp_path / "other.zip").write_bytes(build_gtfs_zip(prefix="x", route="9", lon=11))
    paths, others = ([path, tmp_path / "other.zip"], {"x"}) if has_other_agency else ([path], set())
    running_network = Service(*paths).watcher.network
    path.write_bytes(NEXT_WEEK_FEED)
    service = Service(*paths, network=running_network)
    assert merge_network(running_network, service.watcher.network, EIGHT_AM) is running_network
    service.advance_to(EIGHT_AM)
    assert (service.get_prefixes(), service.revision_count) == ({"a"} | others, 0)
    service.advance_to(EIGHT_AM + 7 * DAY_S)
    assert service.get_prefixes(7) == {"b"} | others


def truncate_stop_times():
    tables = build_gtfs_tables(prefix="b")
    return encode_zip(tables | {"stop_times": tables["stop_times"][: len(tables["stop_times"]) * 3 // 4]})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (NEXT_WEEK_FEED[:2000], "is damaged"),
        (NEXT_WEEK_FEED.replace(b"b7,s3", b"b7,s4"), "is damaged: Bad CRC-32"),
        (b"", "is not a GTFS feed"),
        (b"\n<!DOCTYPE html><title>Maintenance</title>", "is an HTML or XML page"),
        (truncate_stop_times(), "is incomplete: only 75% of its trips"),
        (build_gtfs_zip(lon=24.9), "is for another area"),
        (build_gtfs_zip(timezone="Asia/Tokyo"), "has agency_timezone Asia/Tokyo, expected UTC"),
        (build_gtfs_zip(end=20240313), "has expired: its last service day is 2024-03-13"),
        (build_gtfs_zip(route="6"), "has none of the running routes, such as 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_feed_is_refused_once_with_its_cause(path, content, cause):
    service = Service(path)
    path.write_bytes(content)
    service.advance_to(EIGHT_AM)
    service.advance_to(EIGHT_AM + 60)
    [refusal] = [line for line in service.log if line.startswith("Refused")]
    assert cause in refusal and str(path) in refusal and "unbunch-gtfs-" not in refusal
    assert (service.get_prefixes(), service.revision_count) == ({"a"}, 0)
    assert service.get_values("unbunch_gtfs_update_failing") == [1]

    path.write_bytes(build_gtfs_zip(prefix="c"))
    service.advance_to(EIGHT_AM + 120)
    assert service.get_prefixes() == {"c"} and service.get_values("unbunch_gtfs_update_failing") == [0]


def test_directory_is_read_only_after_it_has_stopped_changing(tmp_path):
    for name, text in build_gtfs_tables().items():
        (tmp_path / f"{name}.txt").write_text(text)
    service = Service(tmp_path)
    service.advance_to(EIGHT_AM)
    for name, text in build_gtfs_tables(prefix="b").items():
        (tmp_path / f"{name}.txt").write_text(text + "\n")
        service.watcher.check_feeds()
    service.advance_to(EIGHT_AM + 60)
    assert service.get_prefixes() == {"b"} and "Refused" not in "".join(service.log)


def test_url_is_requested_conditionally_and_its_key_stays_secret(tmp_path):
    responses = [
        (200, {"ETag": '"1"'}, OLD_FEED),
        (304, {}, b""),
        (403, {}, f"bad key {KEY}"),
        f'{{"error": "bad key {KEY}"}}',
        (200, {"Content-Length": 1 << 30}, b""),
        encode_zip(build_gtfs_tables() | {"agency": f"agency_timezone\n{KEY}\n"}),
        build_gtfs_zip(prefix="b"),
    ]
    with serve_responses(responses) as (url, requests):
        settings = {"key": "vehicleKey", "gtfs_headers": "X-Client: depot"}
        service = Service(f"{url}?api_key={KEY}", store_directory=tmp_path, **settings)
        for minute in range(3):
            service.advance_to(EIGHT_AM + 60 * minute)
    assert [request.headers["If-None-Match"] for request in requests[:3]] == [None, '"1"', '"1"']
    assert {(request.path, request.headers["X-Client"]) for request in requests} == {(f"/vm?api_key={KEY}", "depot")}
    assert service.get_prefixes() == {"b"}
    log = "\n".join(service.log)
    assert all(cause in log for cause in ("answers 403", "not a zip file", "over the limit of 256 MiB", "***"))
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    stored = b"".join(bytes(file) + file.read_bytes() for file in files).decode("latin-1")
    assert len(files) == 2 and KEY not in log + stored + str(list(service.registry.collect()))


def test_download_times_out():
    with serve_responses([lambda _: time.sleep(0.5)]) as (url, _), pytest.raises(DataError, match=r"in 0\.05 s"):
        Service(url, gtfs_timeout_s=0.05)


def test_trip_match_ratio_is_logged_and_follows_the_feed_in_force(path):
    service, trips = Service(path), ["a1"] * 20 + ["AGENCY_a2"] * 4 + ["b1"] * 6 + [None] * 10
    service.advance_to(EIGHT_AM, trips)
    service.advance_to(EIGHT_AM + 30, ["z1"] * 30, route="not in the GTFS")
    assert service.get_values("unbunch_gtfs_trip_match_ratio") == [0.8]
    [line] = service.log
    assert "2024-01-01 to 2024-12-31. 80% of the pings' trip ids match the timetable: check" in line

    path.write_bytes(build_gtfs_zip(prefix="b"))
    service.advance_to(EIGHT_AM + 60, [])
    assert service.get_values("unbunch_gtfs_trip_match_ratio") == [0.2]
    service.advance_to(EIGHT_AM + 700, ["b1"] * 20)
    assert service.log[-1].endswith("100% of the pings' trip ids match the timetable.")
    service.advance_to(EIGHT_AM + 1400, [])
    assert service.get_values("unbunch_gtfs_trip_match_ratio") == []


def test_revision_keeps_routes_that_were_inferred(path):
    service = Service(path)
    inferred = replace(service.watcher.network.patterns[0], route="7", route_id="", route_labels=(), schedule=None)
    service.inference.network = service.inference.network.replace_routes((inferred,))
    path.write_bytes(build_gtfs_zip(prefix="b"))
    service.advance_to(EIGHT_AM)
    assert [pattern.route for pattern in service.inference.network.patterns if not pattern.is_retired] == ["7", "5"]


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    (root := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    return root


def test_update_with_a_store_survives_deletion_of_temporary_files(path, tmp_path, temporary_root):
    service = Service(path, store_directory=tmp_path / "store")
    service.advance_to(EIGHT_AM)
    for prefix in "bc":
        shutil.rmtree(*temporary_root.iterdir())
        path.write_bytes(build_gtfs_zip(prefix=prefix))
        service.advance_to(EIGHT_AM + 60)
        assert service.get_prefixes() == {prefix}
    assert service.revision_count == 2 and not list(temporary_root.rglob("*.zip"))


def test_update_without_a_store_survives_age_based_cleaning(path, temporary_root):
    service = Service(path)
    for _ in range(3):  # each iteration simulates 6 days, and a cleaner with a maximum age of 10 days
        for entry in list(temporary_root.rglob("*")):
            os.utime(entry, (modified_at := entry.stat().st_mtime - 6 * DAY_S, modified_at))
        for entry in list(temporary_root.rglob("*")):
            if entry.is_file() and entry.stat().st_mtime < time.time() - 10 * DAY_S:
                entry.unlink()
        service.advance_to(EIGHT_AM)
    path.write_bytes(build_gtfs_zip(prefix="b"))
    service.advance_to(EIGHT_AM + 60)
    assert service.get_prefixes() == {"b"}


def test_failed_build_is_reported_and_retried(path, tmp_path, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError("allocation failed")

    def get_states():
        samples = service.get_samples("unbunch_gtfs_feed_info")
        return {sample.labels["version"]: sample.labels["state"] for sample in samples}

    service, new_feed = Service(path, store_directory=tmp_path / "store"), build_gtfs_zip(prefix="b")
    old_id, new_id = (hashlib.sha256(content).hexdigest()[:12] for content in (OLD_FEED, new_feed))
    service.advance_to(EIGHT_AM)
    path.write_bytes(new_feed)
    with monkeypatch.context() as patch:
        patch.setattr("unbunch.streams.timetable.watcher.build_initial_network", raise_memory_error)
        service.advance_to(EIGHT_AM + 60)
    assert (service.get_prefixes(), get_states()) == ({"a"}, {old_id: "in_force", new_id: "pending"})
    assert service.get_values("unbunch_gtfs_update_failing") == [1]
    assert sum("MemoryError: allocation failed" in line for line in service.log) == 1
    assert list_trip_prefixes(Service(path, store_directory=tmp_path / "store").watcher.network, TODAY) == {"a"}

    service.advance_to(EIGHT_AM + 120)
    assert (service.get_prefixes(), get_states()) == ({"b"}, {new_id: "in_force"})
    assert service.get_values("unbunch_gtfs_update_failing") == [0]


@pytest.mark.parametrize(
    "queries", [("file=bus_2024_gtfs.zip", "file=tram_2024_gtfs.zip"), (f"token={KEY}1", f"token={KEY}2")]
)
def test_distinct_urls_are_distinct_feeds_in_any_order(tmp_path, queries):
    with serve_responses([OLD_FEED, build_gtfs_zip(prefix="x", route="9", lon=11)]) as (url, requests):
        urls = [f"{url}?{query}" for query in queries]
        service = Service(*urls, urls[0], store_directory=tmp_path)
        assert (service.get_prefixes(), len(requests)) == ({"a", "x"}, 2)
        service.watcher._save_versions()
        restarted = Service(*reversed(urls), store_directory=tmp_path)
    assert restarted.watcher.file_digests == service.watcher.file_digests[::-1]
    assert KEY not in (tmp_path / "versions.json").read_text() + str(list(tmp_path.rglob("*")))


@pytest.mark.parametrize(
    ("query", "expected_prefix"),
    [("file=bus_2024_gtfs.zip&api_key=rotated", "a"), (f"file=tram_2024_gtfs.zip&api_key={KEY}", "x")],
)
def test_restart_uses_stored_versions_only_for_the_same_feed(tmp_path, query, expected_prefix):
    with serve_responses([OLD_FEED, build_gtfs_zip(prefix="x")]) as (url, _):
        Service(f"{url}?file=bus_2024_gtfs.zip&api_key={KEY}", store_directory=tmp_path).watcher._save_versions()
        assert Service(f"{url}?{query}", store_directory=tmp_path).get_prefixes() == {expected_prefix}
