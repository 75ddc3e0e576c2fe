"""The time zone of a model that was trained on times with no zone."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ...transit.pings import Batch
from ...transit.timestamps import to_seconds
from .model import Model

NIGHT_HOURS = slice(1, 5)
MAX_NIGHT_RATIO = 0.08  # a uniform distribution would put 17% of the pings in those hours


def mark_wall_clock_times(model: Model, batches: Iterable[Batch]) -> Model:
    """Return `model` with its predictors' `timezone` null, which means the zone of whichever run uses them.

    Its training times were read as UTC for lack of a zone, so its hours are really local ones. If the night
    in `batches` is too busy for that, they were UTC after all, and `model` is returned unchanged.
    """
    hourly_counts = np.zeros(24)
    for batch in batches:
        hourly_counts += np.bincount((to_seconds(batch.pings["time"]) // 3600 % 24).astype(int), minlength=24)
    if hourly_counts[NIGHT_HOURS].sum() > MAX_NIGHT_RATIO * hourly_counts.sum():
        return model
    weights = {
        name: replace(predictor_weights, metadata=predictor_weights.metadata | {"timezone": None})
        for name, predictor_weights in model.weights.items()
    }
    return Model(model.network, weights, model.default, model.report)
