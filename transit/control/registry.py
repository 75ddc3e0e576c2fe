"""Creates policies from a specification such as `even-headway alpha=0.6` or `my_policy.py:MyPolicy`."""

import math
import runpy
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from ..errors import ConfigError
from ..settings import ControlSettings
from .balanced import BalancedPolicy
from .consensus import ConsensusPolicy
from .holding_laws import EvenHeadway, ForwardHeadway, PredictionBased, SelfEqualising, TimetableHolding
from .policy import Policy

POLICIES: dict[str, type[Policy]] = {
    "none": Policy,
    "consensus": ConsensusPolicy,
    "timetable": TimetableHolding,
    "forward-headway": ForwardHeadway,
    "self-equalising": SelfEqualising,
    "even-headway": EvenHeadway,
    "prediction-based": PredictionBased,
    "balanced": BalancedPolicy,
}


def create_policy(specification: str, settings: ControlSettings) -> Policy:
    """Create the policy that `specification` describes: a name or FILE.py:CLASS, then any `parameter=value` pairs."""
    words = specification.split(" ")
    parameters = dict(word.split("=", 1) for word in words if "=" in word)
    name = " ".join(word for word in words if "=" not in word).strip()
    policy_class = POLICIES.get(name) or _load_policy_class(name)
    parameter_names = [field.name for field in fields(policy_class)][1:]
    if unknown_names := parameters.keys() - parameter_names:
        raise ConfigError(
            f"policy {name} has no parameter {min(unknown_names)}; it has {', '.join(parameter_names) or 'none'}"
        )
    return policy_class(settings, **{key: _parse_parameter(key, value) for key, value in parameters.items()})


def _parse_parameter(parameter: str, text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise ConfigError(f"policy parameter {parameter} must be a number such as 0.5, not {text!r}")


def _load_policy_class(name: str) -> type[Policy]:
    file, _, class_name = name.rpartition(":")
    if not file.endswith(".py"):
        raise ConfigError(f"no policy is called {name!r}: choose from {', '.join(POLICIES)}, or FILE.py:CLASS")
    if not Path(file).is_file():
        raise ConfigError(f"there is no policy file {file}")
    policy_class = runpy.run_path(file).get(class_name)
    if not (isinstance(policy_class, type) and issubclass(policy_class, Policy)):
        raise ConfigError(f"{file} has no subclass of Policy called {class_name}")
    return policy_class
