"""The report, the terminal and the JSON files give the same values."""

import json
import re
from copy import deepcopy
from html import unescape

import numpy as np
import pandas as pd
import pytest

from benchmarks.datasets import iter_batches
from tests.support import synthetic
from unbunch.cli.terminal import print_summary
from unbunch.sim.archives import write_archives
from unbunch.sim.comparison import build_policy_settings, compare_policies, summarise_trials
from unbunch.sim.history import simulate_history
from unbunch.sim.scenario import load_scenario
from unbunch.streams.engine import Engine
from unbunch.streams.runners.embedded import run_embedded
from unbunch.streams.sinks.run_directory import RunDirectory
from unbunch.streams.sinks.summary import RunSummary
from unbunch.transit.network.model import Network
from unbunch.transit.settings import EngineSettings
from unbunch.transit.simulated import SIMULATED_NOTICE
from unbunch.web.report.simulation import build_simulation_report
from unbunch.web.report.writer import write_report

# Route "short" has the higher ratio of bunched headways, and route "long" the higher count.
HEADWAYS_S = {
    "even": [800, 300, 300, 300, 300],
    "long": [800, *[600] * 6, 30, *[600] * 6, 30, 600],
    "short": [800, 600, 600, 30],
}


def read_table_rows(directory, caption):
    table = (directory / "report.html").read_text().split(f"<caption>{caption}")[1].split("</table>")[0]
    return [re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", unescape(row)) for row in table.split("<tr>")[2:]]


@pytest.mark.parametrize("finished", [True, False])
def test_all_outputs_have_same_route_metrics_and_ranking(tmp_path, capsys, finished):
    buses = [
        synthetic.make_path_pings([(0, 0), (3000, 0)], sum(headways[:index]), vehicle=f"{route}{index}", route=route)
        for route, headways in HEADWAYS_S.items()
        for index in range(len(headways) + 1)
    ]
    network = Network(tuple(pattern for route in HEADWAYS_S for pattern in synthetic.build_street(route=route)))
    summary = RunSummary(EngineSettings().headways)
    with RunDirectory(tmp_path / "run", EngineSettings(), summary=summary if finished else None) as directory:
        run_embedded(iter_batches(synthetic.merge_pings(*buses)), Engine(network), [summary, directory])
    write_report(tmp_path / "run")
    print_summary(summary.build_report())
    terminal = capsys.readouterr().out

    routes = summary.build_report()["routes"]
    assert [route["route"] for route in routes] == ["long", "short", "even"]
    assert routes[0]["bunched_share"] < routes[1]["bunched_share"]
    for route in routes:
        assert route["mean_headway_s"] == pytest.approx(pd.Series(HEADWAYS_S[route["route"]]).mean(), abs=0.1)
    terminal_rows = [row for row in map(str.split, terminal.splitlines()) if row and row[0] in HEADWAYS_S]
    assert read_table_rows(tmp_path / "run", "Routes") == [
        [name, str(route["headways"]), f"{mean} min", variation, bunched, gapped, f"{wait} min".replace("-", "−")]
        for route, (name, _, _, mean, variation, bunched, gapped, wait, *_) in zip(routes, terminal_rows, strict=True)
    ]
    assert summary.build_report()["simulated"] is False
    assert SIMULATED_NOTICE not in terminal + (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize("feed_format", ["siri", "hohhot"])
def test_simulated_replay_is_labelled_regardless_of_file_name(unbunch, tmp_path, feed_format):
    scenario = (
        load_scenario("small").replace_fields(last_departure="08:00").replace_route_fields(feed={"format": feed_format})
    )
    archives = write_archives(simulate_history(scenario), tmp_path / "archive")
    pings = (archives.siri or archives.gps).rename(tmp_path / "pings.csv")
    assert SIMULATED_NOTICE in unbunch("replay", pings, "--out", tmp_path / "run", "--no-etas").out
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["simulated"] is True
    assert SIMULATED_NOTICE in write_report(tmp_path / "run").read_text()


def test_simulated_routes_without_pings_do_not_label_a_run():
    network = Network((*synthetic.build_street(), *simulate_history("small").network.patterns))
    summary = RunSummary(EngineSettings().headways)
    run_embedded(
        iter_batches(synthetic.merge_pings(synthetic.make_path_pings([(0, 0), (3000, 0)]))), Engine(network), [summary]
    )
    assert summary.build_report()["routes"] and summary.build_report()["simulated"] is False


@pytest.fixture(scope="module")
def uncontrolled_result():
    scenario = load_scenario("city").replace_fields(last_departure="09:00")
    return summarise_trials(scenario, compare_policies(scenario, build_policy_settings([], EngineSettings()), range(3)))


def add_policies(result, **intervals):
    """Return `result` with a policy for each interval of the change in rider cost."""
    result = deepcopy(result)
    for name, interval in intervals.items():
        policy = result["policies"][name] = deepcopy(result["policies"]["none"])
        change = np.mean(interval) if interval else -50.0
        policy["against_none"]["rider_cost_s"] = {"change": change, "interval": interval}
        policy["rider_cost_s"] += change
    return result


def test_interval_keeps_sign_of_each_bound(uncontrolled_result):
    html = build_simulation_report(add_policies(uncontrolled_result, a=[-0.4, 2.6], b=[-0.04, 1])).render_html()
    assert "+1.1 s (−0.4 to +2.6)" in html and "+0.5 s (−0.0 to +1.0)" in html


@pytest.mark.parametrize(
    ("intervals", "expected"),
    [
        ({"a": [-9, -1], "b": [-20, -2]}, "b"),
        ({"a": [-9, -1], "b": [-40, 2]}, "a"),
        ({"a": [-2.6, 0.4], "b": [0, 0], "c": [1, 2]}, "No policy"),
        ({"a": None}, "No policy"),  # one seed
    ],
)
def test_best_policy_has_interval_below_zero(uncontrolled_result, intervals, expected):
    best_policy, *_ = build_simulation_report(add_policies(uncontrolled_result, **intervals)).headlines.values()
    assert best_policy == expected


def test_the_variation_in_the_table_is_the_mean_of_the_charts(uncontrolled_result):
    policy = uncontrolled_result["policies"]["none"]
    points = [value for direction in policy["along_route"] for value in direction["headway_cv"][1:]]
    assert len(policy["along_route"]) == 6 and policy["headway_cv"] == pytest.approx(np.mean(points))


def test_a_simulation_states_its_options_and_settings(unbunch, tmp_path, monkeypatch):
    monkeypatch.setenv("UNBUNCH_CONTROL__MAX_HOLD_S", "45")
    options = "--seed 2 --hours 07:00-08:30 --compliance 0 --no-loads --demand 0.5"
    fixed_options = "--scenario", "small", "--seeds", 2, "--policy", "none", "--out", tmp_path / "run"
    terminal = unbunch("simulate", *options.split(), *fixed_options).out
    expected = f"Options: {options}. Settings: control.max_hold_s = 45."
    assert expected in terminal and expected in write_report(tmp_path / "run").read_text()
