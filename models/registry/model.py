"""A trained model: its network, the weights of each predictor, and its validation report."""

from collections.abc import Callable, Mapping
from typing import Any

from ...transit.errors import ConfigError
from ...transit.network.model import Network
from ...transit.prediction.etas import Predictor
from ..backends.devices import choose_device
from ..trainer import Weights, validate_predictor_name
from .predictors import load_predictor_factory


class Model:
    """Trained predictors by name. `default` is the most accurate, or None if none beat plain link times."""

    def __init__(
        self, network: Network, weights: Mapping[str, Weights], default: str | None, report: Mapping[str, Any]
    ) -> None:
        self.network, self.weights, self.default, self.report = network, weights, default, report
        self._factories: dict[tuple[str, str], Callable[[], Predictor]] = {}

    def predictor(self, name: str | None = None, device: str | None = None) -> Predictor | None:
        """Create the predictor `name`, by default the most accurate. Return None if that is plain link times."""
        name, device = name or self.default, choose_device(device)
        return self.create_predictor(name, device) if name else None

    def create_predictor(self, name: str, device: str = "cpu") -> Predictor:
        """Create the predictor `name` with new state. Predictors of one name and device share their weights."""
        validate_predictor_name(name)
        if name not in self.weights:
            raise ConfigError(f"the model has no {name} predictor: train it with --predictor {name}")
        if (name, device) not in self._factories:
            self._factories[name, device] = load_predictor_factory(name, self.weights[name], device)
        return self._factories[name, device]()
