"""Checks of the deployment that need only the Compose client, and no Docker engine."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.prometheus import skip_outside_ci

DOCKER_DIRECTORY = Path(__file__).parents[2] / "docker"


def run_compose_config(*files, **variables):
    """Run `compose config` on compose.yaml plus `files`, with `variables` in the environment."""
    clients = [["docker-compose"], ["docker", "compose"]]
    available_clients = (candidate for candidate in clients if shutil.which(candidate[0]))
    available_clients = (
        candidate
        for candidate in available_clients
        if not subprocess.run([*candidate, "version"], capture_output=True).returncode
    )
    client = next(available_clients, None) or skip_outside_ci("Docker Compose is not installed")
    file_options = [part for file in ("compose.yaml", *files) for part in ("-f", DOCKER_DIRECTORY / file)]
    command = [*client, *file_options, "--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | variables
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.fixture(scope="module")
def services():
    result = run_compose_config("compose.gpu.yaml", GRAFANA_PASSWORD="chosen")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


def test_there_is_no_default_password():
    result = run_compose_config()
    assert result.returncode and "choose a password" in result.stderr


def test_ports_are_published_on_loopback_only(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_long_running_services_have_health_checks(services):
    long_running_services = [service for service in services.values() if "restart" in service]
    assert len(long_running_services) == 8 and all("healthcheck" in service for service in long_running_services)


def test_no_two_services_build_the_same_image_tag(services):
    tags = [service.get("image", name) for name, service in services.items() if "build" in service]
    assert len(tags) > 1 and len(set(tags)) == len(tags)


def test_worker_reserves_gpu(services):
    assert services["worker"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_each_command_and_option_exists(services, unbunch, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    for command, *arguments in (service["command"] for service in services.values() if "build" in service):
        help_result = unbunch(command, "--help")
        assert help_result.code == 0, help_result.err
        assert {word for word in arguments if word.startswith("--")} <= set(re.findall(r"--[\w-]+", help_result.out))
