"""The dashboards, alert rules and their delivery."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.prometheus import find_program, run_promtool

DOCKER_DIRECTORY = Path(__file__).parents[2] / "docker"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_committed_dashboards_match_builder_output():
    from docker.grafana.build import render_dashboards

    expected = render_dashboards()
    assert set(expected) == set((DOCKER_DIRECTORY / "grafana" / "dashboards").iterdir())
    assert all(path.read_text() == text for path, text in expected.items()), "run python -m docker.grafana.build"


def test_every_alert_rule_is_tested_and_passes():
    directory = DOCKER_DIRECTORY / "prometheus"
    run_promtool("check", "config", directory / "prometheus.yaml")
    run_promtool("test", "rules", "alerts.test.yaml", cwd=directory)
    rules = set(re.findall(r"- alert: (\w+)", (directory / "alerts.yaml").read_text()))
    cases = yaml.safe_load((directory / "alerts.test.yaml").read_text())["tests"]
    assert {
        alert_test["alertname"] for case in cases for alert_test in case["alert_rule_test"] if alert_test["exp_alerts"]
    } == rules


@pytest.mark.parametrize("team", ["control-room", "data"])
def test_alertmanager_routes_an_alert_to_its_team(team):
    config = f"--config.file={DOCKER_DIRECTORY / 'alertmanager' / 'alertmanager.yaml'}"
    command = [find_program("amtool", "prometheus-alertmanager"), "config", "routes", "test", config, f"team={team}"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == team
