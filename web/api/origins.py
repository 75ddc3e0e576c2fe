"""What replicas tell each other about their predictions, so that each can omit those that a peer has superseded."""

import numpy as np
import pyarrow as pa

from ...streams.views.newest_predictions import PredictionOrigins, concatenate_origins
from ...streams.views.snapshot import ServiceSnapshot
from .rows import JsonObject


def build_origin_columns(snapshot: ServiceSnapshot) -> JsonObject:
    origins = concatenate_origins([partition.get_prediction_origins()[1] for partition in snapshot.partitions])
    return origins._asdict() | {"keys": origins.keys.to_pylist()}


def parse_origins(columns: JsonObject) -> PredictionOrigins:
    numbers = (np.array(columns[name], float) for name in PredictionOrigins._fields[1:])
    return PredictionOrigins(pa.array(columns["keys"], pa.string()), *numbers)
