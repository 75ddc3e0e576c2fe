"""Options that several commands share."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from ..replay.live.settings import LiveSettings
from ..replay.options import ReadOptions
from ..transit.errors import ConfigError
from ..transit.settings import ControlSettings, EngineSettings, HeadwaySettings, TrackingSettings
from .groups import OptionGroup
from .settings import ENV_PREFIX, load_section

FilesArgument = Annotated[list[Path], Argument(metavar="FILE", help="Files, directories or archives of pings.")]
JsonFlag = Annotated[bool, Option("--json", help="Print the result as JSON.")]
NoEtasFlag = Annotated[bool, Option("--no-etas", help="Do not write the ETAs, by far the largest table.")]
DeviceOption = Annotated[str | None, Option(help="cpu or cuda. By default, cuda when there is a GPU.")]


def _split_gtfs_variable(locations: list[str] | None) -> list[str] | None:
    """Split UNBUNCH_GTFS as a list of paths, unless it has a URL. Typer has already split it at whitespace."""
    text = os.environ.get(f"{ENV_PREFIX}GTFS", "")
    is_path_list = locations and list(locations) == text.split() and "://" not in text
    return text.split(os.pathsep) if is_path_list else locations


GtfsOption = Annotated[
    list[str] | None,
    Option("--gtfs", metavar="ZIP|URL", help="A GTFS feed. Repeatable.", callback=_split_gtfs_variable),
]


def _build_read_options(
    timezone: Annotated[str | None, Option(help="Zone of times that carry none, such as Asia/Shanghai.")] = None,
    crs: Annotated[str | None, Option(help="gcj-02, bd-09 or an EPSG code, if not WGS-84.")] = None,
    encoding: Annotated[str | None, Option(help="The text encoding, if it is misread.")] = None,
    column: Annotated[list[str] | None, Option(metavar="FIELD=HEADER", help="Where a field is. Repeatable.")] = None,
    route: Annotated[list[str] | None, Option(help="Keep only this route. Repeatable.")] = None,
    start: Annotated[str | None, Option("--from", help="First local date or time to keep.")] = None,
    end: Annotated[str | None, Option("--to", help="Last local date or time to keep.")] = None,
    date_order: Annotated[str | None, Option(help="dmy or mdy, where a file leaves it open.")] = None,
    decimal_mark: Annotated[str | None, Option(help=". or , where a file leaves it open.")] = None,
    speed_unit: Annotated[str | None, Option(help="m/s, km/h, mph or knots, where a file leaves it open.")] = None,
) -> ReadOptions:
    for pair in column or ():
        if "=" not in pair:
            raise ConfigError(f"--column takes FIELD=HEADER, such as vehicle=BusNo, not {pair!r}")
    return ReadOptions(
        timezone=timezone,
        crs=crs,
        encoding=encoding,
        columns=dict(pair.split("=", 1) for pair in column or ()),
        routes=tuple(route or ()),
        start=start,
        end=end,
        date_order=date_order,
        decimal_mark=decimal_mark,
        speed_unit=speed_unit,
    )


def _load_thresholds(context: Context) -> EngineSettings:
    return EngineSettings(
        tracking=load_section(context, "tracking", TrackingSettings),
        headways=load_section(context, "headways", HeadwaySettings),
        control=load_section(context, "control", ControlSettings),
    )


def _load_live_settings(context: Context) -> LiveSettings:
    return load_section(context, "live", LiveSettings)


LiveGroup = Annotated[LiveSettings, OptionGroup(_load_live_settings)]
ReadGroup = Annotated[ReadOptions, OptionGroup(_build_read_options)]
ThresholdGroup = Annotated[EngineSettings, OptionGroup(_load_thresholds)]


def _build_engine_settings(
    thresholds: ThresholdGroup, policy: Annotated[str, Option(help="The control policy.")] = EngineSettings.policy
) -> EngineSettings:
    from ..transit.control.controller import Controller

    settings = replace(thresholds, policy=policy)
    Controller(settings)  # rejects an unknown policy now, not after a long read
    return settings


def _validate_speed(speed: float | None) -> float | None:
    if speed is not None and not 0 < speed < inf:
        raise ConfigError(f"--speed must be a positive number, not {speed}")
    return speed


@dataclass(frozen=True)
class NetworkFiles:
    """The files that define the network, and the options with which to read them."""

    read_options: ReadGroup
    gtfs_locations: GtfsOption = None
    stops: Annotated[Path | None, Option(metavar="FILE", help="Stops for a feed of bare GPS.")] = None
    stops_crs: Annotated[str | None, Option(help="The stop list's coordinates, if not as --crs.")] = None
    live_settings: LiveGroup = field(default_factory=LiveSettings)

    @cached_property
    def gtfs(self) -> list[Path]:
        """The paths of the GTFS feeds. Each URL is downloaded at first use, to a temporary file."""
        from ..replay.live.gtfs_source import create_gtfs_source

        sources = (create_gtfs_source(location, self.live_settings) for location in self.gtfs_locations or ())
        return [source.get_local_path() for source in sources]


@dataclass(frozen=True)
class ModelOptions:
    model: Annotated[Path | None, Option(metavar="DIR", help="A directory that `train` wrote.")] = None
    predictor: Annotated[str | None, Option(help="route, lstm or graph. By default, the directory's best.")] = None
    device: DeviceOption = None

    def __post_init__(self) -> None:
        if self.predictor and not self.model:
            raise ConfigError("--predictor needs --model: make one with `unbunch train`")


@dataclass(frozen=True)
class ConditionFiles:
    weather: Annotated[list[Path] | None, Option(metavar="FILE", help="Hourly weather. Repeatable.")] = None
    traffic: Annotated[list[Path] | None, Option(metavar="FILE", help="Traffic reports. Repeatable.")] = None


@dataclass(frozen=True)
class ServerAddress:
    host: Annotated[str, Option(help="The address to serve on.")] = "127.0.0.1"
    port: Annotated[int, Option(min=0, max=65_535, help="The port to serve on; 0 takes any.")] = 9480


EngineGroup = Annotated[EngineSettings, OptionGroup(_build_engine_settings)]
NetworkGroup = Annotated[NetworkFiles, OptionGroup(NetworkFiles)]
ModelGroup = Annotated[ModelOptions, OptionGroup(ModelOptions)]
ConditionGroup = Annotated[ConditionFiles, OptionGroup(ConditionFiles)]
AddressGroup = Annotated[ServerAddress, OptionGroup(ServerAddress)]
ServeFlag = Annotated[bool, Option("--serve", help="Serve the live page, the API and the metrics.")]
SpeedOption = Annotated[
    float | None, Option(help="Times real time. By default, as fast as possible.", callback=_validate_speed)
]
