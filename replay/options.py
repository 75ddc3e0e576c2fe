"""User options that control how input files are parsed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..transit.errors import ConfigError

CHOICES = {"date_order": ("dmy", "mdy"), "decimal_mark": (".", ","), "speed_unit": ("m/s", "km/h", "mph", "knots")}


@dataclass(frozen=True)
class ReadOptions:
    timezone: str | None = None  # of times without a UTC offset
    default_timezone: str | None = None  # the timetable's or the model's, used when `timezone` is None
    crs: str | None = None  # gcj-02, bd-09 or an EPSG code; None is WGS-84
    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # field -> header, or column number from 1
    routes: tuple[str, ...] = ()
    start: str | None = None  # local time
    end: str | None = None  # local time; a bare date includes that day
    # These three are needed only for an ambiguous file, and the error message then asks for them.
    date_order: str | None = None  # dmy or mdy
    decimal_mark: str | None = None  # . or ,
    speed_unit: str | None = None  # m/s, km/h, mph or knots
    trip_routes: Mapping[str, str] = field(default_factory=dict)  # for feeds that name the trip but no route
    verbatim_ids: frozenset[str] = frozenset()  # GTFS ids, such as 7.0, that tables must not rewrite

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if value := getattr(self, name):
                if value.lower() not in choices:
                    raise ConfigError(f"--{name.replace('_', '-')} takes {' or '.join(choices)}, not {value!r}")
                object.__setattr__(self, name, value.lower())
