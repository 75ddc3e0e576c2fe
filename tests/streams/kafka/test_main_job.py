"""Train, then replay: embedded, and through real Kafka with two workers."""

from dataclasses import replace
from datetime import datetime

import pytest

from tests.broker import find_free_port
from tests.support.assertions import assert_same_runs, deduplicate_by_id, read_sorted_table, read_summary
from tests.support.deployment import Deployment, wait_until
from tests.support.prometheus import run_prometheus
from unbunch.messaging.cluster import ClientSettings
from unbunch.messaging.topics import create_topics
from unbunch.transit.errors import BrokerError


def start_two_workers(deployment, *model):
    workers = [deployment.start_worker(*model) for _ in range(2)]
    for worker in workers:
        worker.expect_output(r"Working on partitions \d\.")
    return workers


def test_real_pings_give_the_same_results_on_both_paths_and_reach_prometheus(deployment, data, tmp_path):
    archive, model = data / "mta-m1", ("--model", tmp_path / "model", "--predictor", "lstm")
    training = ("--to", "2018-04-09", "--effort", 0.05, "--predictor", "lstm")
    deployment.start_embedded_command("train", archive, "--out", tmp_path / "model", *training).assert_success()
    deployment.start_embedded_command("replay", archive, "--out", tmp_path / "embedded", *model).assert_success()

    start_two_workers(deployment, *model)
    control = deployment.start_control("--out", tmp_path / "kafka")
    with run_prometheus(tmp_path, control.url) as server:
        deployment.start_command("replay", archive, *model).assert_success()
        control.expect_output("accepted")
        assert_same_runs(tmp_path / "kafka", tmp_path / "embedded")
        summary, headways = read_summary(tmp_path / "kafka"), len(read_sorted_table(tmp_path / "kafka", "headways"))
        assert summary["eta_sources"]["lstm"] > summary["accepted"] / 2
        assert headways > 1000 and summary["routes"][0]["express"] > 0
        assert server.wait_for_series(f"sum(unbunch_pings_total) == {summary['read']}")
        assert server.wait_for_series(f"sum(unbunch_headway_seconds_count) == {headways}")
        assert server.wait_for_series("sum(unbunch_consumer_lag_messages) == 0")


def test_routes_spread_over_two_workers_give_the_embedded_results(deployment, city, tmp_path):
    workers = start_two_workers(deployment, *city.model)
    control = deployment.start_control("--out", tmp_path / "run", "--exit")
    deployment.start_command("replay", city.archive, *city.model).assert_success()
    control.assert_success()
    assert_same_runs(tmp_path / "run", city.lstm)
    assert "lstm" in read_summary(tmp_path / "run")["eta_sources"]
    for worker in workers:
        wait_until(lambda worker=worker: worker.read_metric("unbunch_checkpoint_bytes"), "a checkpoint")
        worker.stop_process()

    assert {message.partition for message in deployment.read_messages("stop-events")} == {0, 1}
    for topic, table, time in (("stop-events", "stop_events", "known_at"), ("advice", "advice", "time")):
        rows = read_sorted_table(city.lstm, table).to_pandas()
        messages = deduplicate_by_id(deployment.read_json(topic)).values()
        assert sorted((message["vehicle"], datetime.fromisoformat(message[time])) for message in messages) == sorted(
            zip(rows["vehicle"], rows[time], strict=True)
        )


def test_every_client_authenticates_over_tls(broker, city, tmp_path):
    with Deployment(broker.address, tmp_path, **broker.secured.client) as deployment:
        deployment.cluster = replace(deployment.cluster, address=broker.secured.address)
        deployment.start_worker()
        control = deployment.start_control("--out", tmp_path / "run", "--exit")
        deployment.start_command("replay", city.archive).assert_success()
        control.assert_success()
        assert_same_runs(tmp_path / "run", city.plain)
        assert not any(broker.secured.client["password"] in process.output for process in deployment.processes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"password": "a-wrong-secret"}, "refused the username or password"), ({"ca_file": None}, "certificate")],
)
def test_authentication_error_names_its_cause_and_no_secret(broker, deployment, change, cause):
    client = ClientSettings(**broker.secured.client | change, connect_s=4)
    cluster = replace(deployment.cluster, address=broker.secured.address, client=client)
    with pytest.raises(BrokerError, match=cause) as caught:
        create_topics(cluster)
    assert client.password not in f"{caught.value} {cluster}"


@pytest.mark.parametrize("command", [["worker"], ["control"], ["replay", "pings.csv"]])
def test_unreachable_broker_is_one_line(unbunch, monkeypatch, command):
    monkeypatch.setenv("UNBUNCH_KAFKA_CLIENT__CONNECT_S", "0.3")
    address = f"127.0.0.1:{find_free_port()}"
    result = unbunch(*command, "--kafka", address)
    assert result.code == 1
    assert result.err.startswith(f"unbunch: cannot reach Kafka at {address}") and result.err.count("\n") == 1


@pytest.mark.parametrize("address", ["localhost", "kafka://depot:hunter2@localhost:9092", "localhost:99999"])
def test_malformed_address_is_refused_and_not_echoed(unbunch, address):
    result = unbunch("worker", "--kafka", address)
    assert result.code == 1 and "HOST:PORT" in result.err and "hunter2" not in result.err
