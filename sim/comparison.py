"""Comparison of control policies: runs them on the same seeds, in parallel, and summarises rider outcomes."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import stdtrit

from ..models.registry.directory import ModelFolder
from ..transit.control.registry import create_policy
from ..transit.settings import EngineSettings
from .closed_loop import simulate_day
from .outcomes import RiderOutcome, compute_outcome, compute_stop_cvs
from .scenario import Scenario

# Seeds in one `City` share the engine's fixed cost per batch, which dominates the cost of a small route.
MAX_ROUTES_PER_CITY = 32


@dataclass(frozen=True)
class PolicyTrial:
    """One policy's results, with one simulated day per seed."""

    outcomes: np.ndarray  # [seed, field of RiderOutcome]
    stop_cvs: list[np.ndarray]  # for each direction of each route: [seed, stop after the first]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.outcomes[:, RiderOutcome._fields.index(name)]


def _concatenate_trials(trials: Sequence[PolicyTrial]) -> PolicyTrial:
    stop_cvs = [np.vstack(parts) for parts in zip(*(trial.stop_cvs for trial in trials), strict=True)]
    return PolicyTrial(np.concatenate([trial.outcomes for trial in trials]), stop_cvs)


def _run_trial(
    scenario: Scenario, model_directory: Path | None, settings: EngineSettings, seeds: Sequence[int]
) -> PolicyTrial:
    predictor = ModelFolder(model_directory).predictor(device="cpu") if model_directory else None
    days = list(simulate_day(scenario, seeds, settings, predictor).services_by_seed.values())  # [seed][direction]
    margin_s = 60 * scenario.warm_up_min
    outcomes = np.array([compute_outcome(services, margin_s, settings.headways) for services in days])
    stop_cvs = [[compute_stop_cvs(service, margin_s) for service in services] for services in zip(*days, strict=True)]
    return PolicyTrial(outcomes, list(map(np.array, stop_cvs)))


def compare_policies(
    scenario: Scenario,
    policies: dict[str, EngineSettings],
    seeds: Sequence[int],
    model_directory: Path | None = None,
    job_count: int = 1,
    on_progress: Callable[[float], None] = lambda ratio: None,
) -> dict[str, PolicyTrial]:
    """Simulate each of `policies` on each of `seeds`. The result does not depend on `job_count`."""
    for settings in policies.values():
        create_policy(settings.policy, settings.control)  # reject an invalid policy before simulating
    seeds_per_city = max(MAX_ROUTES_PER_CITY // len(scenario.routes), 1)
    controlled_count = sum(settings.policy != "none" for settings in policies.values())
    group_count = max(-(-len(seeds) // seeds_per_city), min(job_count // max(controlled_count, 1), len(seeds)))
    groups = [group.tolist() for group in np.array_split(np.array(seeds), group_count)]
    tasks = [(settings, group) for settings in policies.values() for group in groups]
    trials = []
    with ExitStack() as stack:
        map_tasks = map
        if job_count > 1 and controlled_count * group_count > 1:
            map_tasks = stack.enter_context(ProcessPoolExecutor(job_count, multiprocessing.get_context("spawn"))).map
        for trial in map_tasks(partial(_run_trial, scenario, model_directory), *zip(*tasks, strict=True)):
            trials.append(trial)
            on_progress(len(trials) / len(tasks))
    return {
        name: _concatenate_trials(trials[index * group_count : (index + 1) * group_count])
        for index, name in enumerate(policies)
    }


def build_policy_settings(names: Sequence[str], settings: EngineSettings) -> dict[str, EngineSettings]:
    """Return `settings` for the baseline policy "none" and for each of `names`."""
    return {name: replace(settings, policy=name) for name in ("none", *names)}


def compute_confidence_interval(values: np.ndarray) -> list[float] | None:
    """Return Student's 95% interval for the mean of `values`, or None with fewer than two."""
    if len(values) < 2:
        return None
    half_width = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
    return [float(values.mean() - half_width), float(values.mean() + half_width)]


def summarise_trials(scenario: Scenario, trials: dict[str, PolicyTrial]) -> dict[str, Any]:
    """Return the content of `simulation.json`: each policy's means, and its paired changes against "none"."""
    directions = [(route.id, direction.name) for route in scenario.routes for direction in route.directions]
    policies = {}
    for name, trial in trials.items():
        changes = {field: trial[field] - trials["none"][field] for field in RiderOutcome._fields}
        policies[name] = {
            **{field: float(trial[field].mean()) for field in RiderOutcome._fields},
            "intervals": {field: compute_confidence_interval(trial[field]) for field in RiderOutcome._fields},
            "against_none": {
                field: {"change": float(change.mean()), "interval": compute_confidence_interval(change)}
                for field, change in changes.items()
            },
            "along_route": [
                {"route": route, "direction": direction, "headway_cv": [None, *cvs.mean(axis=0).tolist()]}
                for (route, direction), cvs in zip(directions, trial.stop_cvs, strict=True)
                if not np.isnan(cvs).all()
            ],
        }
    return {
        "simulated": True,
        "scenario": scenario.name,
        "description": scenario.description,
        "seeds": len(trials["none"].outcomes),
        "policies": policies,
    }


def build_seed_table(trials: dict[str, PolicyTrial], seeds: Sequence[int]) -> pa.Table:
    """Return a row of metrics per policy and seed."""
    return pa.table(
        {
            "policy": [name for name in trials for _ in seeds],
            "seed": [*seeds] * len(trials),
            **{field: np.concatenate([trial[field] for trial in trials.values()]) for field in RiderOutcome._fields},
        }
    )
