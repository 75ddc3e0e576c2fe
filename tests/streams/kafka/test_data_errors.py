"""Well-formed JSON pings with invalid content, none of which may end a worker."""

import orjson
import pytest

from tests.support.fleets import infer_patterns, make_stop_row, simulate_buses
from tests.support.processors import drain_partition, open_context, run_predictions, send_messages
from tests.support.synthetic import merge_pings
from unbunch.storage.envelope import DecodeError
from unbunch.streams.kafka.conditions_processor import ConditionsProcessor
from unbunch.streams.kafka.inference import KafkaInference
from unbunch.streams.kafka.ingest_processor import IngestProcessor
from unbunch.streams.kafka.prediction_frames import decode_prediction_frame
from unbunch.transit.errors import BrokerError, DataError, StorageError
from unbunch.transit.network import limits
from unbunch.transit.network.model import Network
from unbunch.transit.settings import TrackingSettings
from unbunch.transit.tracking import vehicle_slots

FLEET = simulate_buses(make_stop_row("ABCDEFGHIJ", x=2e6), 3, direction="0")


def process_pings(deployment, network, pings):
    rows = [{name: value for name, value in ping.items() if value is not None} for ping in pings.to_pylist()]
    send_messages(deployment, "pings", *map(orjson.dumps, rows))
    with open_context(deployment) as context:
        drain_partition(IngestProcessor(context, 0, network, None, "UTC", TrackingSettings()))
    run_predictions(deployment)


def count_arrivals(deployment):
    return sum(
        len(decode_prediction_frame(message.value)[1]["arrivals"]) for message in deployment.read_messages("forecasts")
    )


def shift_fleet(seconds):
    return merge_pings(FLEET.assign(time=FLEET.time + seconds))


def test_swapped_coordinates_are_reported_and_corrected_pings_are_tracked(deployment):
    network = Network(infer_patterns(FLEET))
    process_pings(deployment, network, merge_pings(FLEET.assign(lat=FLEET.lon, lon=FLEET.lat)))
    dead_letters = deployment.read_json("dead-letters")
    assert {dead_letter["reason"] for dead_letter in dead_letters} == {"unusable_routes"}
    assert "latitude and longitude are swapped" in dead_letters[0]["detail"]
    earlier_count = count_arrivals(deployment)
    process_pings(deployment, network, shift_fleet(86_400))
    assert count_arrivals(deployment) - earlier_count == 30


def test_frame_over_the_vehicle_limit_is_a_dead_letter_and_later_frames_are_tracked(deployment, monkeypatch):
    network = Network(infer_patterns(FLEET))
    monkeypatch.setattr(vehicle_slots, "MAX_VEHICLES", 3)
    process_pings(deployment, network, merge_pings(FLEET[:4].assign(vehicle=list("wxyz"))))
    (dead_letter,) = deployment.read_json("dead-letters")
    assert dead_letter["reason"] == "too_large" and "more than 3 vehicles" in dead_letter["detail"]
    process_pings(deployment, network, shift_fleet(86_400))
    assert count_arrivals(deployment) == 30


def test_network_over_the_route_limit_is_a_dead_letter(deployment, monkeypatch):
    network = Network(infer_patterns(FLEET))
    monkeypatch.setattr(limits, "MAX_ROUTE_COUNT", 0)
    process_pings(deployment, network, shift_fleet(0))
    assert {dead_letter["reason"] for dead_letter in deployment.read_json("dead-letters")} == {"too_large"}


def test_control_logs_a_high_rejection_ratio(deployment):
    process_pings(deployment, Network(), merge_pings(FLEET[:12].assign(lat=111.6)))
    control = deployment.start_control()
    control.expect_output("12 of 12 pings were rejected, most as bad_position")


def inject_error(monkeypatch, owner, method_name, error):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(owner, method_name, raise_error)


def test_data_error_is_a_dead_letter_and_storage_error_propagates(deployment, monkeypatch):
    send_messages(deployment, "conditions", b"first", b"second")
    with open_context(deployment) as context:
        processor = ConditionsProcessor(context, 0, "UTC")
        inject_error(monkeypatch, processor, "process_message", DataError("invalid value"))
        processor.read_to_offset(1, bool)
        inject_error(monkeypatch, processor, "process_message", StorageError("disk full"))
        with pytest.raises(StorageError):
            processor.read_to_offset(2, bool)
    (dead_letter,) = deployment.read_json("dead-letters")
    assert (dead_letter["offset"], dead_letter["reason"], dead_letter["detail"]) == (0, "invalid_data", "invalid value")


def test_data_error_in_a_batch_of_pings_makes_each_a_dead_letter(deployment, monkeypatch):
    network = Network(infer_patterns(FLEET))
    with monkeypatch.context() as patch:
        inject_error(patch, KafkaInference, "process_batch", DataError("invalid value"))
        process_pings(deployment, network, shift_fleet(0)[:3])
    actual = [(dead_letter["offset"], dead_letter["reason"]) for dead_letter in deployment.read_json("dead-letters")]
    assert actual == [(0, "invalid_data"), (1, "invalid_data"), (2, "invalid_data")]
    process_pings(deployment, network, shift_fleet(86_400))
    assert count_arrivals(deployment) == 30


def test_missing_network_of_the_latest_run_stops_ingest_and_keeps_the_pings(deployment, monkeypatch):
    def fail_to_fetch(*_):
        raise DecodeError("unknown_network", "the network is not on the networks topic")

    network = Network(infer_patterns(FLEET))
    process_pings(deployment, network, shift_fleet(0))
    earlier_count = count_arrivals(deployment)
    with monkeypatch.context() as patch, pytest.raises(BrokerError, match="not on the networks topic"):
        patch.setattr("unbunch.messaging.run_writer.fetch_network", fail_to_fetch)
        process_pings(deployment, network, shift_fleet(86_400))
    process_pings(deployment, network, shift_fleet(2 * 86_400))
    assert count_arrivals(deployment) - earlier_count == 60
