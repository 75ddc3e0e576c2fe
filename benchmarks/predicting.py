"""The cost of each predictor on one core, on a simulated archive and per route of a live feed."""

from statistics import median

import numpy as np
import torch

from benchmarks.datasets import iter_batches
from unbunch.models.registry.model import Model
from unbunch.models.trainer import PREDICTOR_NAMES, Recipe
from unbunch.sim.history import simulate_history
from unbunch.streams.engine import PredictionPipeline
from unbunch.streams.training.pipeline import train
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.pings import Batch, split_batch
from unbunch.transit.settings import EngineSettings
from unbunch.transit.timestamps import to_seconds

POLL_S = 30


def measure_predict_seconds(model: Model, name: str | None, feed: list[Batch]) -> list[float]:
    pipeline = PredictionPipeline(NetworkIndex(model.network), EngineSettings(), name and model.create_predictor(name))
    return [pipeline.process_batch(batch)[2]["predict"] for batch in feed]


def main() -> None:
    days, day = simulate_history("city", day_count=2), simulate_history("city", first_day=2)
    model = train(lambda: iter_batches(days.pings), days.network, Recipe(PREDICTOR_NAMES, effort=0.02))
    torch.set_num_threads(1)
    received, routes = to_seconds(day.pings["received"]), len(day.pings["route"].unique())
    polls, remainder = [], Batch(day.pings, received[-1])
    for stream_time in np.arange(received[0], received[-1], POLL_S):
        poll, remainder = split_batch(remainder, stream_time)
        polls.append(poll)
    hours = len(polls) * POLL_S / 3600
    stops = np.mean([len(pattern.stops) for pattern in model.network.patterns])
    print(f"{len(day.pings):,} pings in {hours:.0f} h on {routes} routes, with {stops:.0f} stops each way")
    print(f"{'':12}{'Archive pings/s':>16}{'Live s a route-hour':>22}{'p99 ms a poll':>16}")
    for name in (None, *model.weights):
        archive_s = median(sum(measure_predict_seconds(model, name, list(iter_batches(day.pings)))) for _ in range(3))
        poll_seconds = measure_predict_seconds(model, name, polls)
        print(
            f"{name or 'link times':12}{len(day.pings) / archive_s:16,.0f}"
            f"{sum(poll_seconds) / routes / hours:22.3f}{1000 * np.percentile(poll_seconds, 99):16.1f}"
        )


if __name__ == "__main__":
    main()
