"""The registry of predictors: the implementation and the trainer for each of PREDICTOR_NAMES.

Imports are lazy, because every trainer loads PyTorch, and the route predictor on the CPU does not need it.
"""

from collections.abc import Callable

from ...transit.prediction.etas import Predictor
from ..trainer import Trainer, TrainingContext, Weights


def load_predictor_factory(name: str, weights: Weights, device: str) -> Callable[[], Predictor]:
    """Load `weights` on `device`, and return a function that creates predictors that share them."""
    match name:
        case "route":
            from ..route.predictor import load_factory
        case "lstm":
            from ..lstm.predictor import load_factory
        case "graph":
            from ..graph.predictor import load_factory
        case _:
            raise KeyError(f"no predictor is registered as {name!r}")
    return load_factory(weights, device)


def create_trainer(name: str, context: TrainingContext) -> Trainer:
    match name:
        case "route":
            from ..route.trainer import RouteTrainer

            return RouteTrainer(context)
        case "lstm":
            from ..lstm.trainer import LstmTrainer

            return LstmTrainer(context)
        case "graph":
            from ..graph.trainer import GraphTrainer

            return GraphTrainer(context)
        case _:
            raise KeyError(f"no trainer is registered as {name!r}")
