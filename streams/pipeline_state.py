"""The stored state of a PredictionPipeline. A restart may use a different predictor than the checkpoint did."""

import logging
from collections.abc import Mapping

import numpy as np

from ..transit.prediction.etas import Predictor
from ..transit.state import CompositeState, Stateful

# By the `name` of a model's predictor. These strings are in users' checkpoints: never change them.
PREDICTOR_STORED_NAMES = {"lstm": "LstmPredictor", "route": "RoutePredictor", "graph": "GraphPredictor"}
UNNAMED_PREDICTOR = "predictor"  # baselines and wrappers, which no command checkpoints

logger = logging.getLogger(__name__)


class PipelineState(CompositeState):
    """The state of each of `stages`, and the state of `predictor` under its stored name."""

    def __init__(self, predictor: Predictor | None, **stages: Stateful) -> None:
        stored_name = PREDICTOR_STORED_NAMES.get(getattr(predictor, "name", ""), UNNAMED_PREDICTOR)
        active = {stored_name: predictor.state} if predictor else {}
        self._inactive = {name: key for name, key in PREDICTOR_STORED_NAMES.items() if key not in active}
        super().__init__(**stages, **active)
        self.declare_changes(added=list(active), removed=list(self._inactive.values()))

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        super().restore_snapshot(snapshot)
        for name, stored_name in self._inactive.items():
            if any(key.startswith(f"{stored_name}.") for key in snapshot):
                logger.warning("The %s predictor is no longer in use, so its stored state is dropped.", name)
