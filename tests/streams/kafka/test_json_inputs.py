"""The input topics of external producers: JSON pings, and weather and traffic reports."""

import time
from datetime import UTC, datetime

import numpy as np
import orjson
import pyarrow as pa
import pytest

from tests.cli.test_timetables import write_timetable
from tests.support.assertions import deduplicate_by_id, read_sorted_table
from tests.support.deployment import wait_until
from tests.support.feeds import EIGHT_AM
from tests.support.processors import (
    drain_partition,
    open_context,
    publish_and_interrupt,
    publish_city,
    run_predictions,
    send_messages,
)
from unbunch.messaging.frames import decode_frame
from unbunch.messaging.routing import split_network
from unbunch.replay.kafka.publisher import publish
from unbunch.streams.kafka import ingest_processor
from unbunch.streams.kafka.conditions_processor import ConditionsProcessor
from unbunch.streams.kafka.ingest_processor import IngestProcessor
from unbunch.streams.kafka.prediction_frames import build_predictions, decode_prediction_frame
from unbunch.streams.network_source import build_initial_network
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.settings import TrackingSettings


def encode_json_pings(batches):
    rows = pa.concat_tables(batch.pings for batch in batches).drop_columns(["source", "row"]).to_pylist()
    return [orjson.dumps({name: value for name, value in row.items() if value is not None}) for row in rows]


def create_ingest_processor(context, city):
    return IngestProcessor(context, 0, city.network, None, city.network.timezone, TrackingSettings())


def read_tracking_results(deployment, city):
    network_indexes = list(map(NetworkIndex, split_network(city.network, deployment.topics.partition_count)))
    return [
        build_predictions(
            *decode_prediction_frame(message.value), network_indexes[message.partition], pa.array([], pa.string())
        )[0]
        for message in deployment.read_messages("forecasts")
    ]


def test_json_pings_match_embedded_stop_events_and_invalid_ones_are_dead_letters(deployment, city):
    valid_pings = encode_json_pings(city.batches[:6])
    template = orjson.loads(valid_pings[1000])
    invalid_pings = {
        b"{not json": "bad_bytes",
        b"[1, 2]": "wrong_schema",
        orjson.dumps(template | {"note": "x" * 20_000}): "too_large",
        orjson.dumps(template | {"vehicle": None}): "no_vehicle",
        orjson.dumps(template | {"time": "soon"}): "bad_time",
        orjson.dumps(template | {"time": "03/04/2024 08:00:00"}): "ambiguous",
        orjson.dumps({"time": template["time"], "route": "SIM1", "vehicle": {"id": 7}}): "no_vehicle",
    }
    send_messages(deployment, "pings", *valid_pings[:1000], *invalid_pings, *valid_pings[1000:])
    deployment.start_worker(*city.model)
    control = deployment.start_control()
    wait_until(lambda: control.read_metric("unbunch_pings_total") == len(valid_pings) + 3, "every ping")

    dead_letters = sorted(deployment.read_json("dead-letters"), key=lambda dead_letter: dead_letter["offset"])
    assert [dead_letter["reason"] for dead_letter in dead_letters] == list(invalid_pings.values())
    rows = read_sorted_table(city.lstm, "stop_events").to_pandas()
    rows = rows[rows["known_at"].map(lambda timestamp: timestamp.timestamp()) < city.batches[5].stream_time]
    expected = {
        (row.vehicle, row.stop_id, row.departure.timestamp()) for row in rows.dropna(subset="departure").itertuples()
    }
    events = [event for event in deduplicate_by_id(deployment.read_json("stop-events")).values() if event["departure"]]
    actual = {
        (event["vehicle"], event["stop_id"], datetime.fromisoformat(event["departure"]).timestamp()) for event in events
    }
    assert len(expected) > 100 and expected <= actual and len(actual) < len(expected) + 20


@pytest.mark.parametrize(("year", "warning_count"), [(2023, 1), (2024, 0)])
def test_expired_timetable_is_logged_once(deployment, tmp_path, caplog, year, warning_count):
    network = build_initial_network("UTC", None, [write_timetable(tmp_path / "feed.zip", year)])
    with open_context(deployment) as context:
        processor = IngestProcessor(context, 0, network, None, "UTC", TrackingSettings())
        for sent_count, timestamp in enumerate((EIGHT_AM, EIGHT_AM + 30), 1):
            ping = {"time": timestamp, "received": timestamp, "route": "5", "vehicle": "7", "lat": 59.0, "lon": 10.7}
            send_messages(deployment, "pings", orjson.dumps(ping))
            processor.read_to_offset(sent_count, bool)
    assert caplog.text.count("no trips for route 5 on 2024-03-14") == warning_count


@pytest.mark.parametrize("checkpoint_offset", [400, 0])
def test_pings_republished_after_a_crash_are_counted_once(deployment, city, checkpoint_offset):
    pings = encode_json_pings(city.batches[:3])
    with open_context(deployment) as context:
        send_messages(deployment, "pings", *pings[:checkpoint_offset])
        drain_partition(create_ingest_processor(context, city))
        send_messages(deployment, "pings", *pings[checkpoint_offset:])
        zombie, successor = create_ingest_processor(context, city), create_ingest_processor(context, city)
        zombie.load_checkpoint()
        zombie.read_to_offset(700, bool)
        context.producer.flush()
        drain_partition(successor)
        zombie.read_to_offset(1100, bool)
    run_predictions(deployment)
    results = read_tracking_results(deployment, city)
    ping_count = sum(len(tracking.fixes) + tracking.duplicate_count + len(tracking.rejected) for tracking in results)
    assert ping_count == len(pings)


def test_stream_time_advances_without_pings(deployment, city, monkeypatch):
    monkeypatch.setattr(ingest_processor, "HEARTBEAT_INTERVAL_S", 0.05)
    ping = {"time": time.time() - 3, "route": "SIM1", "vehicle": 7, "next_stop": "A", "received": 4e9}
    send_messages(deployment, "pings", orjson.dumps(ping))
    with open_context(deployment) as context:
        drain_partition(processor := create_ingest_processor(context, city))
        time.sleep(0.1)
        processor.handle_tick()
    for partition in (0, 1):
        messages = [message for message in deployment.read_messages("frames") if message.partition == partition]
        ping_time, heartbeat_time = (decode_frame(message.value)[0].stream_time for message in messages)
        assert ping["time"] < ping_time < heartbeat_time < time.time()


def test_recent_history_is_not_stale_after_a_pause_or_a_missing_received_time(deployment, city, monkeypatch):
    monkeypatch.setattr(ingest_processor, "HEARTBEAT_INTERVAL_S", 0.05)
    times = time.time() - 3000 + 30 * np.arange(6)
    pings = [
        {"time": timestamp, "received": timestamp, "route": "SIM1", "vehicle": 7, "next_stop": "A"}
        for timestamp in times.tolist()
    ]
    del pings[1]["received"]
    with open_context(deployment) as context:
        processor = create_ingest_processor(context, city)
        for sent_count, ping in enumerate(pings, 1):
            send_messages(deployment, "pings", orjson.dumps(ping))
            processor.read_to_offset(sent_count, bool)
            time.sleep(0.1)
            processor.handle_tick()
    run_predictions(deployment)
    results = read_tracking_results(deployment, city)
    assert sum(len(tracking.fixes) for tracking in results) == 5
    assert [row["row"] for tracking in results for row in tracking.rejected.to_pylist()] == [1]


def test_json_ping_does_not_replace_an_active_feed(deployment, city):
    def generate_batches():
        yield city.batches[0]
        wait_until(lambda: all(deployment.fetch_end_offsets("frames")), "the first frames")
        send_messages(deployment, "pings", encode_json_pings(city.batches[:1])[0])
        with open_context(deployment) as context:
            drain_partition(create_ingest_processor(context, city))
        yield city.batches[1]

    publish(generate_batches(), city.network, deployment.cluster, "a feed")
    assert [dead_letter["reason"] for dead_letter in deployment.read_json("dead-letters")] == ["topics_taken"]


def test_weather_reaches_every_partition_at_its_stream_time(deployment, city):
    publish_and_interrupt(deployment, city, city.batches[:2])
    due_at = city.batches[4].stream_time - 1
    report = {"time": datetime.fromtimestamp(due_at, UTC), "weather": "rain", "temperature": 4}
    send_messages(deployment, "conditions", orjson.dumps(report), b'{"weather": "snow"}')
    with open_context(deployment) as context:
        drain_partition(ConditionsProcessor(context, 0, "UTC"))
    run_predictions(deployment)
    publish_city(deployment, city)
    run_predictions(deployment)
    delivered = [
        (tracking.stream_time, tracking.conditions["weather"].to_pylist())
        for tracking in read_tracking_results(deployment, city)
        if tracking.conditions
    ]
    assert delivered == [(city.batches[4].stream_time, ["rain"])] * 2
    assert "no time column" in deployment.read_json("dead-letters")[0]["detail"]
