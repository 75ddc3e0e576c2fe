"""More weather and traffic reports than a worker buffers."""

import numpy as np
import orjson
import pytest

from tests.support.feeds import EIGHT_AM
from tests.support.processors import delete_records, drain_partition, open_context, run_predictions, send_messages
from unbunch.replay.kafka.publisher import publish
from unbunch.storage.envelope import decode_table
from unbunch.streams.kafka import conditions_processor
from unbunch.streams.kafka.prediction_frames import decode_prediction_frame
from unbunch.transit.conditions import CONDITION_SCHEMA
from unbunch.transit.network.model import Network
from unbunch.transit.pings import PING_SCHEMA, Batch
from unbunch.transit.timestamps import to_seconds

TIMES = EIGHT_AM + np.arange(120.0)


@pytest.fixture(autouse=True)
def send_reports(deployment, monkeypatch):
    """Send four frames of 30 reports, of which a worker can buffer one."""
    monkeypatch.setattr(conditions_processor, "MAX_BUFFERED_ROWS", 50)
    monkeypatch.setattr(conditions_processor, "MAX_FRAME_ROWS", 30)
    parts = np.split(TIMES, 4)
    arrays = [[{"time": time, "traffic_speed": 5} for time in parts[index].tolist()] for index in (2, 0, 3, 1)]
    send_messages(deployment, "conditions", *map(orjson.dumps, arrays))
    with open_context(deployment) as context:
        drain_partition(conditions_processor.ConditionsProcessor(context, 0, "UTC"))
    run_predictions(deployment)


def list_delivered_times(deployment, stream_times):
    """Advance stream time, restarting the worker at each step. Return the report times of each step."""
    for stream_time in stream_times:
        publish([Batch(PING_SCHEMA.empty_table(), stream_time)], Network(), deployment.cluster, "feed", live=True)
        run_predictions(deployment)
    frames = (decode_prediction_frame(message.value)[1] for message in deployment.read_messages("forecasts", 1))
    tables = (decode_table(frame["conditions"], CONDITION_SCHEMA) for frame in frames if "conditions" in frame)
    return [to_seconds(table["time"]).tolist() for table in tables]


def test_every_report_is_delivered_when_it_is_due(deployment):
    steps = np.split(TIMES, [10, 75])
    assert list_delivered_times(deployment, [step[-1] for step in steps]) == [step.tolist() for step in steps]
    assert not deployment.read_json("dead-letters")


def test_reports_that_expired_from_the_topic_are_counted(deployment):
    delete_records(deployment, "frames", 2)
    assert list_delivered_times(deployment, [TIMES[-1]]) == [TIMES[30:].tolist()]
    assert [dead_letter["reason"] for dead_letter in deployment.read_json("dead-letters")] == ["expired"]
