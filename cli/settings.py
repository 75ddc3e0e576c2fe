"""Settings from a TOML file and `UNBUNCH_*` variables. Precedence: option, then variable, then file."""

import os
import tomllib
from collections.abc import Iterable
from dataclasses import fields
from math import inf
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from ..transit.errors import ConfigError

ENV_PREFIX = "UNBUNCH_"
SECTIONS = {"tracking", "headways", "control", "kafka_client", "live"}

Section = TypeVar("Section")


def get_setting_name(flags: Iterable[str]) -> str | None:
    """Return the settings key of the option with `flags`: `date_order` for `--date-order`."""
    return next((flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")), None)


def _load_settings_file(context: typer.Context, path: Path | None) -> None:
    """Read the TOML file at `path`, and make its values the defaults of the command's options."""
    if path is None:
        return
    try:
        file_settings = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ConfigError(f"{path} is not TOML in UTF-8: {error}") from None
    commands = vars(context.find_root().command)["commands"].values()
    option_names = {get_setting_name(option.opts) for command in commands for option in command.params}
    for name, value in file_settings.items():
        if name not in (SECTIONS | {"column"} if isinstance(value, dict) else option_names):
            raise ConfigError(f"{path}: unknown setting {name!r}")
    context.meta["settings"] = file_settings
    context.default_map = {
        str(option.name): _format_as_argument(file_settings[name], option.multiple)
        for option in context.command.params
        if (name := get_setting_name(option.opts)) in file_settings
    }


def _format_as_argument(value: object, multiple: bool) -> list[str] | str | bool:
    """Return `value` as the command line would supply it: `route = 14` means route "14"."""
    if isinstance(value, dict):
        return [f"{key}={item}" for key, item in value.items()]
    if multiple:
        return [str(item) for item in (value if isinstance(value, list) else [value])]
    return value if isinstance(value, bool) else str(value)


SETTINGS_OPTION = Annotated[
    Path | None,
    typer.Option("--settings", help="A TOML file of settings.", callback=_load_settings_file, is_eager=True),
]


def load_section(context: typer.Context, name: str, section_type: type[Section]) -> Section:
    """Build the dataclass `section_type` from the file's `[name]` table and `UNBUNCH_NAME__FIELD` variables."""
    prefix = f"{ENV_PREFIX}{name.upper()}__"
    values = context.meta.get("settings", {}).get(name, {}) | {
        key.removeprefix(prefix).lower(): value for key, value in os.environ.items() if key.startswith(prefix)
    }
    if not values:
        return section_type()
    import pydantic

    names = [field.name for field in fields(section_type)]  # pyright: ignore[reportArgumentType]
    if unknown_names := values.keys() - names:
        raise ConfigError(f"unknown setting {name}.{min(unknown_names)}; expected one of {', '.join(names)}")
    for field, value in values.items():
        if isinstance(getattr(section_type, field, None), tuple):
            values[field] = _format_as_argument(value.split(",") if isinstance(value, str) else value, multiple=True)
    try:
        settings = pydantic.TypeAdapter(section_type).validate_python(values)
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        raise ConfigError(f"setting {'.'.join(map(str, (name, *first_error['loc'])))}: {first_error['msg']}") from None
    for field, value in vars(settings).items():
        # Zero would disable a timer or cause a division by zero, so it is allowed only where it is the default.
        if type(value) in (int, float) and not 0 < value < inf and value != getattr(section_type, field, None):
            raise ConfigError(f"setting {name}.{field} must be a positive number, not {value}")
    return settings
