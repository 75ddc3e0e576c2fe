"""The paper's experiment: the consensus rule on its ring, with the LSTM in the loop, against no control."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..models.trainer import ProgressCallback, Recipe
from ..streams.engine import Engine
from ..streams.training.pipeline import train
from ..transit.control.consensus import ConsensusPolicy
from ..transit.control.records import EXPRESS, Situation
from ..transit.prediction.etas import SOURCE_LSTM, Predictor
from ..transit.records import Rows
from ..transit.settings import EngineSettings
from .ring import (
    BUS_COUNT,
    RING,
    RING_LENGTH,
    STEP_COUNT,
    STOP_POSITIONS,
    RingModel,
    build_ring_batch,
    build_ring_network,
)

EVEN_GAP_UNITS = RING_LENGTH / BUS_COUNT  # the default [control] settings give the paper's gaps of 15 and 30 units
START_TIME = 1_709_539_200.0  # a Monday, 08:00 UTC
TRAINING_SEEDS = range(1_000_000, 1_000_014)
LAYOVER_S = 3600  # the ring has no terminal


@dataclass(frozen=True)
class RingConsensus(ConsensusPolicy):
    """The consensus rule in the paper's units. The engine predicts gaps in seconds, which `even_gap_s` converts."""

    even_gap_s: float = np.nan

    def _set_nominal_headway(self, situations: Rows[Situation]) -> Rows[Situation]:
        situations = situations.copy()
        situations["nominal_s"] = self.even_gap_s
        return situations

    def starts_express(self, situations: Rows[Situation]) -> np.ndarray:
        return super().starts_express(self._set_nominal_headway(situations))

    def ends_express(self, situations: Rows[Situation]) -> np.ndarray:
        return super().ends_express(self._set_nominal_headway(situations))


def run_ring(seed: int, engine: Engine | None = None) -> tuple[list[dict], int]:
    """Return a row per bus and step, and the number of pings whose ETA came from the LSTM."""
    ring, rows, lstm_eta_count = RingModel(seed), [], 0
    buses = {bus.name: bus for bus in ring.buses}
    for _ in range(STEP_COUNT):
        ring.step()
        rows += (step_rows := ring.get_bus_rows())
        if engine:
            result = engine.process_batch(build_ring_batch(step_rows, START_TIME))
            lstm_eta_count += int(np.sum(result.etas.source[result.etas.get_stops_ahead() == 1] == SOURCE_LSTM))
            for name, mode in zip(result.tracking.vehicle_ids.to_pylist(), result.control.modes, strict=True):
                buses[name].is_express = bool(mode == EXPRESS)
    return rows, lstm_eta_count


def train_lstm(settings: EngineSettings, progress: ProgressCallback) -> tuple[Callable[[], Predictor], float]:
    """Train on uncontrolled runs of `TRAINING_SEEDS`, one per day.

    Return a predictor factory, and the seconds that a bus takes to cover `EVEN_GAP_UNITS`.
    """
    runs = [run_ring(seed)[0] for seed in TRAINING_SEEDS]
    start_times = START_TIME + 86_400 * np.arange(-len(runs), 0)
    batches = list(map(build_ring_batch, runs, start_times))
    model = train(lambda: batches, build_ring_network(), Recipe(predictors=("lstm",), effort=0.2), settings, progress)
    positions = np.array([[row["position"] for row in rows] for rows in runs]).reshape(len(runs), STEP_COUNT, -1)
    units_per_step = (np.diff(positions, axis=1) % RING_LENGTH).mean()
    return lambda: model.create_predictor("lstm"), float(EVEN_GAP_UNITS / units_per_step * RING.step_s)


def compute_ring_outcome(run: pd.DataFrame, safe_gap: float) -> dict[str, float]:
    """Compute the paper's metrics for one route's `run`.

    An EXPRESS episode still active at the last step is excluded.
    """
    gaps, is_express = (run.pivot(index="step", columns="bus", values=name).to_numpy() for name in ("gap", "express"))
    min_gaps = gaps.min(axis=1)
    steps, buses = np.nonzero(is_express[:-1] & ~is_express[1:])
    # A gap has recovered if it exceeds `safe_gap` at the episode's last step or any later one.
    recoveries = [gaps[step:, bus].max() > safe_gap for step, bus in zip(steps, buses, strict=True)]
    return {
        "min_gap": min_gaps.min(),
        "collapses": int(np.count_nonzero(np.diff(min_gaps == 0, prepend=False) & (min_gaps == 0))),
        "express_share": is_express.any(axis=1).mean(),
        "skips": run["skips"].to_numpy().sum(),
        "recovery_share": float(np.mean(recoveries)) if recoveries else np.nan,
    }


def run_experiment(
    seeds: Sequence[int], settings: EngineSettings, progress: ProgressCallback
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Run each seed with and without control. Return the summary, and a row per policy, seed, bus and step."""
    settings = replace(settings, tracking=replace(settings.tracking, layover_s=LAYOVER_S))
    safe_gap = EVEN_GAP_UNITS * settings.control.normal_gap_share
    create_lstm, even_gap_s = train_lstm(settings, progress)
    policy, runs, lstm_eta_count = RingConsensus(settings.control, even_gap_s), [], 0
    for index, seed in enumerate(seeds):
        progress("Running the ring", index / len(seeds))
        engines = {"none": None, "consensus": Engine(build_ring_network(), settings, create_lstm(), policy)}
        for name, engine in engines.items():
            rows, eta_count = run_ring(seed, engine)
            runs.append(pd.DataFrame(rows).assign(policy=name, seed=seed))
            lstm_eta_count += eta_count
    buses = pd.concat(runs, ignore_index=True)
    keys = ["route", "policy", "seed"]
    table = pd.DataFrame(
        [{**run.iloc[0][keys], **compute_ring_outcome(run, safe_gap)} for _, run in buses.groupby(keys, sort=False)]
    )
    means = table.drop(columns="seed").groupby(keys[:2]).mean().reset_index()
    first_run = buses.loc[(buses["seed"] == seeds[0]) & (buses["policy"] == "consensus")]
    action_counts = first_run.groupby(["route", "step"])[["express", "skips"]].sum().sum(axis=1)
    route, step = action_counts.index[action_counts.to_numpy().argmax()]
    summary = {
        "simulated": True,
        "scenario": "paper",
        "seeds": len(seeds),
        "parameters": asdict(RING),
        "close_gap": EVEN_GAP_UNITS * settings.control.express_gap_share,
        "safe_gap": safe_gap,
        "stops": STOP_POSITIONS.tolist(),
        "lstm_share": 2 * lstm_eta_count / len(buses),
        "outcomes": means.to_dict("records"),
        "shown": {"seed": seeds[0], "route": route, "step": int(step)},
    }
    return summary, buses
