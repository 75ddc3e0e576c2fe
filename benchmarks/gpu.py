"""Checks every net on the GPU against the CPU, and times both: `python -m benchmarks.gpu`.

With `--device cpu` it compares the CPU's own kernels with stock PyTorch instead.
"""

import argparse
import statistics
from collections.abc import Callable
from time import perf_counter

import numpy as np
import torch

from benchmarks.datasets import iter_batches
from unbunch.models.backends.devices import choose_device
from unbunch.models.lstm.fixed_point import FixedPointLstm
from unbunch.models.lstm.net import MultiRouteLstm
from unbunch.models.registry.model import Model
from unbunch.models.trainer import PREDICTOR_NAMES, Recipe
from unbunch.replay.conditions import attach_conditions
from unbunch.sim.history import SimulatedHistory, simulate_history
from unbunch.streams.engine import PredictionPipeline
from unbunch.streams.training.pipeline import train
from unbunch.transit.errors import InputError
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.settings import EngineSettings

TOLERANCE_S = 1.0
REPEATS = 5


def measure_rate(function: Callable[[], np.ndarray], count: int) -> tuple[np.ndarray, float]:
    """Return the result of `function` and its median items per wall-clock second, including device transfers."""
    result, seconds = function(), []
    for _ in range(REPEATS):
        started = perf_counter()
        function()
        seconds.append(perf_counter() - started)
    return result, count / statistics.median(seconds)


def print_comparison(
    label: str, device: str, kernel_run: tuple[np.ndarray, float], pytorch_run: tuple[np.ndarray, float]
) -> bool:
    """Print the (result, rate) pairs of both backends, and return whether the results are within TOLERANCE_S."""
    max_difference_s = float(np.abs(kernel_run[0] - pytorch_run[0]).max())
    # The speedup of the backend that `device` uses.
    gain = kernel_run[1] / pytorch_run[1] if device == "cpu" else pytorch_run[1] / kernel_run[1]
    print(f"{label:24}{kernel_run[1]:12,.0f}{pytorch_run[1]:14,.0f}{gain:8.2f}{max_difference_s:12.3f}")
    return max_difference_s <= TOLERANCE_S


def compare_lstm_backends(model: Model, device: str) -> bool:
    arrays, count = model.weights["lstm"].arrays, 20_000 if device == "cpu" else 1_000_000
    routes = np.zeros(count, np.int32)
    windows = np.random.default_rng(0).normal(size=(count, 3, 6)).astype(np.float32)
    nets = FixedPointLstm(arrays), MultiRouteLstm.load_weights(arrays).to(device)
    return print_comparison(
        "LSTM alone",
        device,
        *(measure_rate(lambda net=net: 60 * net.predict_minutes(routes, windows), count) for net in nets),
    )


def measure_predict_stage(model: Model, name: str, day: SimulatedHistory, device: str) -> tuple[np.ndarray, float]:
    rates, seconds = [], []
    for _ in range(3):
        pipeline = PredictionPipeline(
            NetworkIndex(model.network), EngineSettings(), model.create_predictor(name, device)
        )
        results = [
            pipeline.process_batch(batch) for batch in attach_conditions(iter_batches(day.pings), day.conditions)
        ]
        rates.append(len(day.pings) / sum(stage_s["predict"] for _, _, stage_s in results))
        seconds = [column for _, etas, _ in results for column in (etas.seconds, etas.low, etas.high)]
    return np.concatenate(seconds), statistics.median(rates)


def main(device: str) -> bool:
    days, day = simulate_history("hohhot", day_count=2), simulate_history("hohhot", first_day=2)
    config = Recipe(("lstm",) if device == "cpu" else PREDICTOR_NAMES, device=device, effort=0.1)
    model = train(lambda: attach_conditions(iter_batches(days.pings), days.conditions), days.network, config)
    print(f"{'Pings a second':24}{'CPU kernels':>12}{f'PyTorch {device}':>14}{'Gain':>8}{'Apart (s)':>12}")
    agreements = [compare_lstm_backends(model, device)]
    if device != "cpu":
        for name in model.weights:
            agreements.append(
                print_comparison(
                    f"Predict stage: {name}",
                    device,
                    *(measure_predict_stage(model, name, day, run_device) for run_device in ("cpu", device)),
                )
            )
        print(f"Trained and run on {torch.cuda.get_device_name(device)}.")
    return all(agreements)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    try:
        if not main(choose_device(parser.parse_args().device)):
            raise SystemExit(f"the results are more than {TOLERANCE_S:.0f} s apart")
    except InputError as error:
        raise SystemExit(str(error)) from None
