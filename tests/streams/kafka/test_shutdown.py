"""Shutdown while every broker is down."""

import signal
import time

import pytest

from tests import broker as brokers
from tests.support import fault_injection
from tests.support.deployment import Deployment, wait_until
from tests.support.processors import send_messages
from tests.support.prometheus import skip_outside_ci
from unbunch.messaging.producer import Producer
from unbunch.transit.errors import BrokerError


@pytest.fixture
def broker(tmp_path):
    """A broker that the test may kill."""
    if reason := brokers.find_missing_dependency():
        skip_outside_ci(reason)
    with brokers.Broker(tmp_path / "broker") as server:
        yield server


def test_services_exit_without_a_traceback(broker, tmp_path):
    with Deployment(broker.address, tmp_path) as deployment:
        patches = [fault_injection.disable_periodic_ticks]
        worker, control = deployment.start_worker(patches=patches), deployment.start_control(patches=patches)
        for process in (worker, control):
            wait_until(lambda process=process: "lag_messages{" in process.fetch_text("/metrics"), "the first tick")
        send_messages(deployment, "frames", b"invalid")
        wait_until(lambda: any(deployment.fetch_end_offsets("frames.checkpoints")), "a checkpoint")
        broker.kill()
        for process in (worker, control):
            process.send_signal(signal.SIGTERM)
        time.sleep(4)  # the worker blocks on its final checkpoint
        worker.send_signal(signal.SIGTERM)
        assert (worker.wait_for_exit(), control.wait_for_exit()) == (130, 0), worker.output + control.output
        assert "Traceback" not in worker.output + control.output


def test_producer_close_reports_lost_messages_without_masking_an_earlier_error(broker, tmp_path):
    with Deployment(broker.address, tmp_path) as deployment:
        producers = [Producer(deployment.cluster) for _ in range(2)]
    for producer in producers:
        producer.send_message("pings", 0, b"acknowledged")
        producer.flush()
    broker.kill()
    with pytest.raises(BrokerError, match="did not acknowledge 1 messages"), producers[0] as producer:
        producer.send_message("pings", 0, b"unacknowledged")
    with pytest.raises(ZeroDivisionError), producers[1] as producer:
        producer.send_message("pings", 0, b"unacknowledged")
        raise ZeroDivisionError
