"""Option groups, which let a command declare a set of shared options as one parameter."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, get_origin

from .settings import SETTINGS_OPTION


@dataclass(frozen=True)
class OptionGroup:
    """Marks a parameter as `Annotated[Value, OptionGroup(build)]`.

    The parameters of `build` become command options, and the command receives its result.
    """

    build: Callable[..., object]


def _get_group_builder(parameter: inspect.Parameter) -> Callable[..., object] | None:
    annotations = parameter.annotation.__metadata__ if get_origin(parameter.annotation) is Annotated else ()
    return next((annotation.build for annotation in annotations if isinstance(annotation, OptionGroup)), None)


def _collect_options(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `function` by name, with each group recursively replaced by its options."""
    options: dict[str, inspect.Parameter] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        build = _get_group_builder(parameter)
        options |= _collect_options(build) if build else {name: parameter.replace(kind=parameter.KEYWORD_ONLY)}
    return options


def _invoke_with_options(function: Callable[..., object], option_values: dict[str, object]) -> object:
    """Call `function`, building each group parameter from `option_values`."""
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        build = _get_group_builder(parameter)
        arguments[name] = _invoke_with_options(build, option_values) if build else option_values[name]
    return function(**arguments)


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` in a function whose signature lists each option, and `--settings`, as Typer requires."""

    def run_command(**option_values: object) -> None:
        _invoke_with_options(command, option_values)

    parameters = list(_collect_options(command).values())
    parameters.append(
        inspect.Parameter("settings_file", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=SETTINGS_OPTION)
    )
    run_command.__doc__ = command.__doc__
    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
