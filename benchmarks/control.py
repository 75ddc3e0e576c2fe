"""Control policies on the twins from `benchmarks.twins`: tuning, comparison, hard cases and speed."""

import argparse
from pathlib import Path
from time import process_time

import numpy as np
import orjson

from unbunch.cli.process import configure_openmp
from unbunch.models.trainer import Recipe
from unbunch.sim.closed_loop import simulate_day
from unbunch.sim.comparison import PolicyTrial, build_policy_settings, compare_policies, compute_confidence_interval
from unbunch.sim.history import simulate_history
from unbunch.sim.scenario import Scenario, load_scenario
from unbunch.sim.streets import build_streets
from unbunch.streams.training.pipeline import train
from unbunch.transit.settings import ControlSettings, EngineSettings

TUNING_SEEDS, SEEDS = range(100, 110), range(30)
# The morning or evening peak. Muni's twin is fitted to the full day.
TWIN_OVERRIDES = {"chengdu": {}, "beijing": {}, "muni": {"first_departure": "15:00"}}

# (policy parameters, stride between holding stops). A baseline may hold at fewer stops than it is allowed.
TUNING_GRID = {
    "timetable": [(f"slack_share={slack}", stop_stride) for slack in (-0.04, 0, 0.04) for stop_stride in (1, 6)],
    "forward-headway": [
        *((f"gain={gain} slack_share={slack}", 1) for gain, slack in ((0.3, 0), (0.6, -0.1), (1, -0.15), (1, -0.3))),
        ("gain=0.5", 6),
        ("gain=1", 6),
    ],
    "self-equalising": [("alpha=0.03", 6), ("alpha=0.1", 12), ("alpha=0.1", 99), ("alpha=0.3", 99)],
    "even-headway": [
        *((f"alpha={alpha}", 1) for alpha in (0.7, 0.85, 1, 1.15)),
        ("alpha=0.9", 3),
        ("alpha=1.2", 3),
        ("alpha=1.2", 6),
    ],
    "prediction-based": [
        *((f"gain={gain}", 1) for gain in (0.17, 0.25, 0.35, 0.5)),
        ("gain=0.5", 3),
        ("gain=1", 3),
        ("gain=1", 6),
    ],
}


def load_twin(directory: Path, name: str) -> Scenario:
    return load_scenario(directory / f"{name}.toml").replace_fields(**TWIN_OVERRIDES.get(name, {}))


def build_baseline_settings(scenario: Scenario, baseline: str, parameters: str, stop_stride: int) -> EngineSettings:
    streets = build_streets(scenario, scenario.routes[0])
    stops = tuple(stop.id for street in streets for stop in street.pattern.stops[1::stop_stride])
    return EngineSettings(policy=f"{baseline} {parameters}", control=ControlSettings(hold_stops=stops))


def tune_baselines(directory: Path, job_count: int) -> None:
    """Select each baseline's best setting for each twin. `balanced` keeps one setting for all."""
    best_settings = {}
    for name in TWIN_OVERRIDES:
        scenario = load_twin(directory, name)
        for baseline, grid in TUNING_GRID.items():
            policies = {str(setting): build_baseline_settings(scenario, baseline, *setting) for setting in grid}
            trials = compare_policies(scenario, policies, TUNING_SEEDS, job_count=job_count)
            costs = [trial["rider_cost_s"].mean() for trial in trials.values()]
            best_settings.setdefault(name, {})[baseline] = grid[np.argmin(costs)]
            print(name, baseline, dict(zip(trials, np.round(costs).tolist(), strict=True)), flush=True)
    (directory / "tuned.json").write_bytes(orjson.dumps(best_settings))


def format_with_interval(values: np.ndarray, format_spec: str = ".0f") -> str:
    low, high = compute_confidence_interval(values) or (np.nan, np.nan)
    return f"{values.mean():{format_spec}} ± {(high - low) / 2:{format_spec.lstrip('+')}}"


def compute_saving(trials: dict[str, PolicyTrial], name: str) -> np.ndarray:
    return trials["none"]["rider_cost_s"] - trials[name]["rider_cost_s"]


def compare_baselines(directory: Path, job_count: int) -> None:
    for name, baselines in orjson.loads((directory / "tuned.json").read_bytes()).items():
        scenario = load_twin(directory, name)
        policies = build_policy_settings(["consensus", "balanced"], EngineSettings())
        policies |= {
            baseline: build_baseline_settings(scenario, baseline, *setting) for baseline, setting in baselines.items()
        }
        trials = compare_policies(scenario, policies, SEEDS, job_count=job_count)
        print(f"\n{name}: policy | excess wait | bunched % | ride | rider cost | saving | held a trip | setting")
        for policy, trial in trials.items():
            cells = [
                format_with_interval(trial["excess_wait_s"]),
                format_with_interval(100 * trial["bunched_share"], ".1f"),
                *(f"{trial[field].mean():.0f}" for field in ("ride_s", "rider_cost_s")),
                format_with_interval(compute_saving(trials, policy)),
                f"{trial['held_s_per_trip'].mean():.0f}",
            ]
            print(policy, *cells, baselines.get(policy, ""), sep=" | ")
        best_baseline = max(baselines, key=lambda baseline: compute_saving(trials, baseline).mean())
        resamples = np.random.default_rng(0).integers(len(SEEDS), size=(4000, len(SEEDS)))
        balanced_saving, baseline_saving = compute_saving(trials, "balanced"), compute_saving(trials, best_baseline)
        low, high = np.quantile(balanced_saving[resamples].mean(1) / baseline_saving[resamples].mean(1), [0.025, 0.975])
        ratio = balanced_saving.mean() / baseline_saving.mean()
        print(f"balanced saves {ratio:.2f}x ({low:.2f}-{high:.2f}) as much as {best_baseline}")
        print_change("as calibrated", trials)


def print_change(case: str, trials: dict[str, PolicyTrial]) -> None:
    none, balanced = trials["none"], trials["balanced"]
    changes = (
        f"{field} {format_with_interval(100 * (balanced[field] - none[field]) / none[field].mean(), '+.1f')}%"
        for field in ("rider_cost_s", "worst_served_s")
    )
    print(
        case,
        *changes,
        f"excess wait {none['excess_wait_s'].mean():.0f} to {balanced['excess_wait_s'].mean():.0f}",
        sep=" | ",
        flush=True,
    )


def run_hard_cases(directory: Path, job_count: int) -> None:
    cases = {"singapore": load_twin(directory, "singapore")}
    for name in TWIN_OVERRIDES:
        scenario = load_twin(directory, name)
        cases |= {
            f"{name}, half compliance": scenario.replace_route_fields(buses={"compliance": 0.5}),
            f"{name}, 60-second pings": scenario.replace_route_fields(feed={"interval_s": 60}),
            f"{name}, unknown loads": scenario.replace_route_fields(feed={"loads": False}),
            f"{name}, half demand": scenario.scale_demand(0.5),
            f"{name}, double demand": scenario.scale_demand(2),
        }
    policies = build_policy_settings(["balanced"], EngineSettings())
    for case, scenario in cases.items():
        print_change(case, compare_policies(scenario, policies, SEEDS, job_count=job_count))


def measure_speed(directory: Path, job_count: int) -> None:
    """Print the CPU time of one 16-hour closed-loop day, with code already compiled and imported."""
    scenario, history = load_scenario("route"), simulate_history("route", day_count=3, seed=100)
    model = train(history.iter_batches, history.network, Recipe(effort=0.1))
    for name in (None, *model.weights):
        durations_s = []
        for seed in range(3):
            start_time = process_time()
            simulate_day(scenario, [seed], EngineSettings(), model.create_predictor(name) if name else None)
            durations_s.append(process_time() - start_time)
        print(f"{name or 'link times'}: median {np.median(durations_s):.1f} s of", np.round(durations_s, 1), flush=True)


if __name__ == "__main__":
    configure_openmp()
    steps = {"tune": tune_baselines, "rivals": compare_baselines, "hard-cases": run_hard_cases, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("twins", type=Path)
    parser.add_argument("steps", nargs="+", choices=steps)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    for step in arguments.steps:
        steps[step](arguments.twins, arguments.jobs)
