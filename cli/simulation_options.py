"""Options of `simulate` that override values of a scenario."""

import re
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ..transit.errors import ConfigError
from ..transit.settings import EngineSettings
from .groups import OptionGroup

if TYPE_CHECKING:
    from ..sim.scenario import Scenario


@dataclass(frozen=True)
class ScenarioOverrides:
    hours: Annotated[str | None, Option(metavar="07:00-10:00", help="First and last departure.")] = None
    compliance: Annotated[float | None, Option(min=0, max=1, help="Share of advice that is followed.")] = None
    ping_interval: Annotated[float | None, Option(min=1, max=900, help="Seconds between pings.")] = None
    no_loads: Annotated[bool, Option("--no-loads", help="The feed has no passenger counts.")] = False
    demand: Annotated[float | None, Option(min=0.01, max=10, help="Multiply the riders by this.")] = None
    riders_per_hour: Annotated[
        float | None, Option(min=1, max=10_000, help="A twin's boardings in each direction, if known.")
    ] = None

    @property
    def values_by_flag(self) -> dict[str, Any]:
        """The value of each option that was set, by its flag."""
        return {
            f"--{name.replace('_', '-')}": value
            for name, value in asdict(self).items()
            if value is not None and value is not False
        }

    def parse_hours(self) -> tuple[str, str] | None:
        """Return the first and last departure in `--hours` as HH:MM strings, or None if it is unset."""
        if self.hours is None:
            return None
        match = re.fullmatch(r"\s*([0-2]?\d:[0-5]\d)\s*[-–]\s*([0-2]?\d:[0-5]\d)\s*", self.hours)
        if not match or match[1].zfill(5) >= match[2].zfill(5):
            raise ConfigError(f"--hours takes two times in order, such as 07:00-10:00, not {self.hours!r}")
        return match[1], match[2]

    def apply_to_scenario(self, scenario: "Scenario", is_calibrated: bool) -> "Scenario":
        """Return `scenario` with these overrides applied."""
        from ..sim.scenario import translate_validation_error

        if self.riders_per_hour and not is_calibrated:
            raise ConfigError("--riders-per-hour is for --calibrate: scale a scenario's riders with --demand")
        with translate_validation_error("the options"):
            if time_range := self.parse_hours():
                scenario = scenario.replace_fields(first_departure=time_range[0], last_departure=time_range[1])
            if self.compliance is not None:
                scenario = scenario.replace_route_fields(buses={"compliance": self.compliance})
            if self.ping_interval is not None:
                scenario = scenario.replace_route_fields(feed={"interval_s": self.ping_interval})
            if self.no_loads:
                scenario = scenario.replace_route_fields(feed={"loads": False})
            return scenario if self.demand is None else scenario.scale_demand(self.demand)


def get_changed_settings(settings: EngineSettings) -> dict[str, Any]:
    """Return the values in the sections of `settings` that differ from the defaults, by dotted name."""
    defaults = asdict(EngineSettings())
    return {
        f"{section}.{name}": value
        for section, values in asdict(settings).items()
        if isinstance(values, dict)
        for name, value in values.items()
        if value != defaults[section][name]
    }


OverrideGroup = Annotated[ScenarioOverrides, OptionGroup(ScenarioOverrides)]
