"""Export of a simulated history in the formats of real archives: flattened SIRI, and Hohhot-style CSV files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..storage.directories import OutputSpec
from ..storage.staging import replace_directory
from ..transit.pings import ServiceStatus
from .history import SimulatedHistory

HOHHOT_DIRECTIONS = {"up": "上行", "down": "下行"}
WEATHER_COLUMNS = ["time", "weather", "temperature", "humidity", "wind_speed", "wind_direction", "visibility"]


@dataclass(frozen=True)
class ArchivePaths:
    """The paths of the written files. Those of a format that no route uses are None."""

    siri: Path | None = None
    gps: Path | None = None
    stops: Path | None = None
    weather: Path | None = None
    traffic: Path | None = None


def _is_archive_file(path: Path) -> bool:
    return path.stem.removeprefix("simulated-") in vars(ArchivePaths()) and path.match("simulated-*.csv")


ARCHIVE_OUTPUT = OutputSpec(_is_archive_file)


def replace_archives(history: SimulatedHistory, output_directory: Path) -> list[Path]:
    """Replace an earlier archive of any format with `history`, and return the new paths."""
    with replace_directory(output_directory, ARCHIVE_OUTPUT) as staging:
        archives = write_archives(history, staging)
    return [output_directory / path.name for path in vars(archives).values() if path]


def write_archives(history: SimulatedHistory, output_directory: Path) -> ArchivePaths:
    """Write `history` as CSV files, with each route in the format of its feed."""
    output_directory.mkdir(parents=True, exist_ok=True)
    pings = history.pings.drop_columns(["source", "row"]).to_pandas()
    hohhot_routes = [route.id for route in history.scenario.routes if route.feed.format == "hohhot"]
    is_hohhot = pings["route"].isin(hohhot_routes)
    tables = {}
    if not is_hohhot.all():
        tables["siri"] = build_siri_rows(pings.loc[~is_hohhot], history)
    if hohhot_routes:
        conditions = history.conditions.to_pandas()
        conditions["time"] = format_zoned_times(conditions["time"], history.scenario.timezone)
        is_weather = conditions["weather"].notna()
        tables["gps"] = build_gps_rows(pings.loc[is_hohhot], history.scenario.timezone)
        tables["stops"] = build_stop_rows(history, hohhot_routes)
        tables["weather"] = conditions.loc[is_weather, WEATHER_COLUMNS]
        tables["traffic"] = conditions.loc[~is_weather].drop(columns=WEATHER_COLUMNS[1:])
    paths = {name: output_directory / f"simulated-{name}.csv" for name in tables}
    for name, table in tables.items():
        table.to_csv(paths[name], index=False, encoding="gb18030" if name in ("gps", "stops") else "utf-8")
    return ArchivePaths(**paths)


def format_local_times(times: pd.Series, timezone: str) -> np.ndarray:
    return np.datetime_as_string(times.dt.tz_convert(timezone).dt.tz_localize(None).to_numpy(), "s")


def format_zoned_times(times: pd.Series, timezone: str) -> np.ndarray:
    """Format `times` as ISO 8601 in `timezone`, with the UTC offset."""
    local_times = times.dt.tz_convert(timezone).dt.tz_localize(None)
    offsets_min, offset_indices = np.unique(
        (local_times - times.dt.tz_localize(None)) // pd.Timedelta("1min"), return_inverse=True
    )
    suffixes = [f"{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}" for offset in offsets_min]
    return np.char.add(format_local_times(times, timezone), np.array(suffixes)[offset_indices])


def build_siri_rows(pings: pd.DataFrame, history: SimulatedHistory) -> pd.DataFrame:
    patterns, timezone = history.network.patterns, history.scenario.timezone
    stops = pd.DataFrame(
        [
            (stop.id, offset, pattern.id, pattern.stops[0].id, pattern.stops[-1].id, pattern.stops[-1].name)
            for pattern in patterns
            for stop, offset in zip(pattern.stops, pattern.offsets.round(1), strict=True)
        ],
        columns=["stop", "offset", "pattern", "origin", "destination", "destination_name"],
    )
    next_stops = stops.set_index("stop").loc[pings["next_stop"]].set_index(pings.index)
    is_on_layover = pings["status"] == ServiceStatus.LAYOVER
    return pd.DataFrame(
        {
            "Timestamp": format_zoned_times(pings["received"], timezone),
            "Bearing": (90 - pings["heading"]) % 360,  # MTA counts anticlockwise from east
            "CallDistanceAlongRoute": next_stops["offset"],
            "DatedVehicleJourneyRef": pings["trip"],
            "DestinationName": next_stops["destination_name"],
            "DestinationRef": next_stops["destination"],
            "DirectionRef": pings["direction"],
            "DistanceFromCall": pings["distance_to_stop"],
            "EstimatedPassengerCount": pings["load"].astype("Int64"),
            "JourneyPatternRef": next_stops["pattern"],
            "Latitude": pings["lat"],
            "LineRef": pings["route"],
            "Longitude": pings["lon"],
            "OriginRef": next_stops["origin"],
            "ProgressRate": np.where(is_on_layover, "noProgress", "normalProgress"),
            "ProgressStatus": np.where(is_on_layover, "layover", ""),
            "PublishedLineName": pings["route"],
            "RecordedAtTime": format_zoned_times(pings["time"], timezone),
            "StopPointName": pings["next_stop_name"],
            "StopPointRef": pings["next_stop"],
            "VehicleRef": pings["vehicle"],
            "VehicleDistanceAlongRoute": (next_stops["offset"] - pings["distance_to_stop"]).round(1),
        }
    )


def build_gps_rows(pings: pd.DataFrame, timezone: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "车辆编号": pings["vehicle"],
            "线路编号": pings["route"],
            "经度": pings["lon"],
            "纬度": pings["lat"],
            "定位时间": np.char.replace(format_local_times(pings["time"], timezone), "T", " "),
            "上下行": pings["direction"].replace(HOHHOT_DIRECTIONS),
            "下一站编号": pings["next_stop"],
            "下一站名称": pings["next_stop_name"],
            "速度": (pings["speed"] * 3.6).round(1),
            "方向角": pings["heading"],
        }
    )


def build_stop_rows(history: SimulatedHistory, routes: list[str]) -> pd.DataFrame:
    """Return the stops of `routes`, and the junctions between them at which the path turns."""
    rows = []
    for pattern in history.network.patterns:
        if pattern.route in routes and (path := pattern.path):
            points = [
                (offset, stop.id, stop.name, "站点", stop.lon, stop.lat)
                for offset, stop in zip(pattern.offsets, pattern.stops, strict=True)
            ]
            vertices = list(zip(path.offsets, path.lon, path.lat, strict=True))[1:-1]
            points += [(offset, "", "", "路口", lon, lat) for offset, lon, lat in vertices]
            direction = HOHHOT_DIRECTIONS.get(pattern.direction, pattern.direction)
            rows += [
                (pattern.route, direction, sequence, *point[1:]) for sequence, point in enumerate(sorted(points), 1)
            ]
    columns = ["线路编号", "上下行", "序号", "站点编号", "站点名称", "类型", "经度", "纬度"]
    return pd.DataFrame(rows, columns=columns).round(6)
