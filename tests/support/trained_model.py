"""One small model of a simulated route, trained once for all the tests that need one."""

from functools import cache

import numpy as np

from tests.support import synthetic
from unbunch.models.trainer import Recipe
from unbunch.sim.history import simulate_history
from unbunch.streams.training.pipeline import train


@cache
def simulate_days(day_count=4, first_day=0):
    return simulate_history("small", day_count=day_count, seed=3, first_day=first_day)


def split_into_batches(pings, size=4000):
    return synthetic.split_batches(pings, np.arange(0, len(pings), size))


@cache
def get_model():
    history = simulate_days()
    return train(lambda: split_into_batches(history.pings), history.network, Recipe(effort=0.2))
