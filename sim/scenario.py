"""The scenario file: the routes, riders, traffic and feed of a simulated city, in TOML."""

import datetime
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

import numpy as np
import tomli_w
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from ..transit.errors import ConfigError

BUILT_IN_DIRECTORY = Path(__file__).parent / "scenarios"
MAX_FILE_BYTES = 10_000_000
MAX_RIDERS_PER_HOUR = 100_000


def _normalize_time_of_day(value: object) -> str:
    """Return a string or a TOML time as HH:MM. Hours past 24 belong to the same service day."""
    match = re.fullmatch(r"([0-2]?\d:[0-5]\d)(:00)?", str(value).strip())
    if not match:
        raise ValueError(f"write a time of day as 07:30, not {value}")
    return match[1].zfill(5)


TimeOfDay = Annotated[str, BeforeValidator(_normalize_time_of_day)]
Ratio = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, le=10_000)]
Headway = Annotated[float, Field(ge=0.5, le=240)]
Factor = Annotated[float, Field(gt=0, le=10)]


def parse_time_of_day(time: str) -> float:
    """Convert HH:MM to seconds after midnight."""
    hours, minutes = time.split(":")
    return 3600.0 * int(hours) + 60.0 * int(minutes)


def interpolate_profile(profile: float | dict[str, float], seconds: float | np.ndarray) -> np.ndarray:
    """Evaluate `profile` at `seconds` after midnight. It is a constant, or piecewise linear by time of day."""
    if not isinstance(profile, dict):
        return np.full(np.shape(seconds), profile)
    times, values = zip(*sorted((parse_time_of_day(time), value) for time, value in profile.items()), strict=True)
    return np.asarray(np.interp(seconds, times, values))


class ScenarioSection(BaseModel):
    """An immutable, validated table of a scenario file."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    def replace_fields(self, **changes: object) -> Self:
        """Return a validated copy with `changes` applied. A dict changes fields of a nested section."""
        values = dict(self)
        for name, change in changes.items():
            if isinstance(values.get(name), ScenarioSection) and isinstance(change, dict):
                change = values[name].replace_fields(**change)
            values[name] = change
        return type(self)(**values)


class FeedConfig(ScenarioSection):
    format: Literal["siri", "hohhot"] = "siri"
    interval_s: float = Field(default=30, ge=1, le=900)
    noise_m: Amount = 6
    delay_s: float = Field(default=5, ge=0, le=600)  # mean time from a fix to its receipt
    dropout: Ratio = 0.02
    loads: bool = True


class BusConfig(ScenarioSection):
    capacity: int = Field(default=80, ge=1)
    door_s: float = Field(default=5, ge=0, le=120)  # lost at any stop where the doors open
    boarding_s: float = Field(default=3, ge=0, le=30)
    alighting_s: float = Field(default=1.5, ge=0, le=30)
    compliance: Ratio = 1  # the ratio of advice that drivers follow


class TrafficConfig(ScenarioSection):
    slowness: Factor | Annotated[dict[TimeOfDay, Factor], Field(min_length=1)] = 1.0
    shared: Ratio = 0.5  # the ratio of a link's variance that is common to buses close in time
    persistence_min: float = Field(default=20, gt=0)
    reach_links: float = Field(default=3, gt=0)
    driver_cv: Ratio = 0.03
    incidents_per_hour: float = Field(default=0.1, ge=0, le=20)


class DirectionConfig(ScenarioSection):
    """One direction. Each list has a value per link; an omitted list is drawn from the route's totals."""

    name: str
    stops: int = Field(ge=3, le=300)
    link_m: list[Annotated[float, Field(ge=60, le=50_000)]] | None = None
    travel_s: list[Annotated[float, Field(ge=1, le=3600)]] | None = None  # mean, from departure to arrival
    travel_cv: list[Annotated[float, Field(ge=0, le=3)]] | None = None
    shared: list[Ratio] | None = None  # overrides the route's `traffic.shared`
    # The relative increase in travel time, without advice, directly behind another bus. It falls linearly to an equal
    # decrease at two headways behind.
    gap_keeping: list[Annotated[float, Field(ge=0, le=0.5)]] | None = None
    boardings_per_hour: list[Amount] | None = None  # at the stop that starts the link
    alighting_share: list[Ratio] | None = None  # of those on board, at the stop that ends it
    dispatch_sd_s: float = Field(default=30, ge=0, le=1800)  # standard deviation around the timetable

    @model_validator(mode="after")
    def validate_list_lengths(self) -> Self:
        for name, values in self:
            if isinstance(values, list) and len(values) != self.stops - 1:
                raise ValueError(f"{name} has {len(values)} values, but there are {self.stops - 1} links")
        return self


class RouteConfig(ScenarioSection):
    id: str = Field(min_length=1)
    directions: list[DirectionConfig] = Field(min_length=1, max_length=2)  # a single direction is a loop
    headway_min: Headway | Annotated[dict[TimeOfDay, Headway], Field(min_length=1)]
    fleet: int | None = Field(default=None, ge=2, le=500)  # by default, enough for the timetable plus 10%
    layover_min: float = Field(default=4, ge=0, le=240)
    length_km: float = Field(default=10, gt=0, le=200)
    speed_kmh: float = Field(default=20, ge=3, le=120)  # between stops
    travel_cv: float = Field(default=0.3, ge=0, le=3)
    riders_per_hour: Amount = 600  # in each direction
    ride_stops: float = Field(default=7, ge=1)
    demand: Amount | Annotated[dict[TimeOfDay, Amount], Field(min_length=1)] = 1.0
    buses: BusConfig = BusConfig()
    traffic: TrafficConfig = TrafficConfig()
    feed: FeedConfig = FeedConfig()

    @model_validator(mode="after")
    def validate_route(self) -> Self:
        peak_demand = max(self.demand.values()) if isinstance(self.demand, dict) else self.demand
        base_rate = max(sum(direction.boardings_per_hour or [self.riders_per_hour]) for direction in self.directions)
        if (rate := peak_demand * base_rate) > MAX_RIDERS_PER_HOUR:
            raise ValueError(f"peak demand is {rate:,.0f} riders per hour; expected at most {MAX_RIDERS_PER_HOUR:,}")
        if len({direction.name for direction in self.directions}) < len(self.directions):
            raise ValueError("the two directions have the same name")
        return self


class Scenario(ScenarioSection):
    name: str
    description: str = ""
    routes: list[RouteConfig] = Field(min_length=1, max_length=200)
    date: datetime.date = datetime.date(2024, 3, 4)
    timezone: str = "UTC"
    centre: tuple[Annotated[float, Field(ge=-80, le=80)], Annotated[float, Field(ge=-179, le=179)]] = (45, 7)
    first_departure: TimeOfDay = "06:00"
    last_departure: TimeOfDay = "22:00"
    warm_up_min: Amount = 30  # riders of the first trips are left out of the scores
    rain: Ratio = 0.25  # the ratio of hours with rain

    @model_validator(mode="after")
    def validate_scenario(self) -> Self:
        if parse_time_of_day(self.last_departure) <= parse_time_of_day(self.first_departure):
            raise ValueError("last_departure must follow first_departure; write 01:00 at night as 25:00")
        if len({route.id for route in self.routes}) < len(self.routes):
            raise ValueError("two routes have the same id")
        try:
            ZoneInfo(self.timezone)
        except (KeyError, OSError, ValueError):
            raise ValueError(f"{self.timezone!r} is not a time zone") from None
        return self

    def replace_route_fields(self, **changes: object) -> Self:
        """Return a copy with `changes` applied to every route."""
        return self.replace_fields(routes=[route.replace_fields(**changes) for route in self.routes])

    def scale_demand(self, factor: float) -> Self:
        """Return a copy with every route's demand multiplied by `factor`."""

        def scale_profile(demand: float | dict[str, float]) -> float | dict[str, float]:
            if isinstance(demand, dict):
                return {time: factor * value for time, value in demand.items()}
            return factor * demand

        routes = [route.replace_fields(demand=scale_profile(route.demand)) for route in self.routes]
        return self.replace_fields(routes=routes)


def list_built_in_scenarios() -> list[str]:
    return sorted(path.stem for path in BUILT_IN_DIRECTORY.glob("*.toml"))


@contextmanager
def translate_validation_error(source: object) -> Iterator[None]:
    """Convert a pydantic `ValidationError` to a one-line `ConfigError` that names `source` and the field."""
    try:
        yield
    except ValidationError as error:
        # A field that accepts a number or a table fails as both types. The type mismatch is the less specific failure.
        details = [item for item in error.errors() if item["type"] not in ("float_type", "dict_type")]
        detail = (details or error.errors())[0]
        keys = [key for key in map(str, detail["loc"]) if not re.match(r"constrained-|dict\[|\[key", key)]
        field_path, message = ".".join(keys) or "scenario", detail["msg"].removeprefix("Value error, ")
        raise ConfigError(f"{source}: {field_path}: {message}") from None


def load_scenario(source: str | Path) -> Scenario:
    """Load a built-in scenario by name, or a TOML file by path."""
    path = BUILT_IN_DIRECTORY / f"{source}.toml" if source in list_built_in_scenarios() else Path(source)
    if not path.is_file():
        raise ConfigError(f"no scenario {source}: give a TOML file or one of {', '.join(list_built_in_scenarios())}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is too large to be a scenario, which has at most {MAX_FILE_BYTES:,} bytes")
    try:
        fields = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"{path} is not TOML in UTF-8: {error}") from None
    with translate_validation_error(path):
        return Scenario(**{"name": path.stem, **fields})


def save_scenario(scenario: Scenario, path: Path) -> None:
    path.write_text(tomli_w.dumps(scenario.model_dump(exclude_none=True)), "utf-8")
