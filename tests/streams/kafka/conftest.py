import subprocess
from types import SimpleNamespace

import pytest

from benchmarks.datasets import write_pings
from tests import broker as brokers
from tests.support.deployment import CommandProcess, Deployment
from tests.support.prometheus import skip_outside_ci
from unbunch.replay.archive import Archive
from unbunch.sim.history import simulate_history
from unbunch.sim.scenario import load_scenario
from unbunch.transit.network.serialization import deserialize_network

PASSWORD = "open-sesame-1871"


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A broker with a plaintext listener and a SASL_SSL one, which `broker.secured` describes."""
    if reason := brokers.find_missing_dependency():
        skip_outside_ci(reason)
    directory, address = tmp_path_factory.mktemp("broker"), f"127.0.0.1:{brokers.find_free_port()}"
    certificate, key, keystore = directory / "broker.crt", directory / "broker.key", directory / "broker.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    keystore.write_text(key.read_text() + certificate.read_text())
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_depot="{PASSWORD}";'
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore.as_posix(),
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
    }
    with brokers.Broker(directory, listeners={"SASL_SSL": address}, properties=properties) as server:
        client = {"ca_file": str(certificate), "username": "depot", "password": PASSWORD}
        server.secured = SimpleNamespace(address=address, client=client)
        yield server


@pytest.fixture
def new_deployment(broker, tmp_path):
    """A deployment that is not entered yet, so none of its topics exists."""
    return Deployment(broker.address, tmp_path, session_s=3, checkpoint_s=0.5)


@pytest.fixture
def deployment(new_deployment):
    with new_deployment:
        yield new_deployment


@pytest.fixture(scope="session")
def city(tmp_path_factory):
    """A simulated morning on three routes, a model of it, and the embedded runner's outputs for them."""
    directory = tmp_path_factory.mktemp("city")
    history = simulate_history(load_scenario("city").replace_fields(last_departure="08:00"))
    archive = write_pings(history.pings, directory / "pings.parquet")

    def run_command(*arguments):
        CommandProcess(arguments, directory / "log", {}).assert_success()

    run_command("train", archive, "--out", directory / "model", "--predictor", "lstm", "--effort", 0.05)
    model = ("--model", directory / "model", "--predictor", "lstm")
    run_command("replay", archive, "--out", directory / "plain")
    run_command("replay", archive, "--out", directory / "lstm", *model)
    with Archive([archive]) as reader:
        batches = list(reader.iter_batches(500))
    return SimpleNamespace(
        history=history,
        archive=archive,
        batches=batches,
        network=deserialize_network((directory / "plain" / "network.bin").read_bytes()),
        model=model,
        plain=directory / "plain",
        lstm=directory / "lstm",
    )
