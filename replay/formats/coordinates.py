"""Conversion between WGS-84 and other datums and projections."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ...transit.errors import ConfigError

if TYPE_CHECKING:
    from pyproj import Transformer

Coordinates = tuple[np.ndarray, np.ndarray]  # latitude, longitude

KRASOVSKY_RADIUS_M = 6_378_245.0
KRASOVSKY_ECCENTRICITY_SQUARED = 0.006693421622965943


@np.errstate(all="ignore")
def convert_to_wgs84(lat: np.ndarray, lon: np.ndarray, crs: str | None) -> Coordinates:
    """Convert from `crs` to WGS-84 degrees. In a projected system, `lat` is the northing and `lon` the easting."""
    crs = crs or "wgs84"
    match crs.lower().replace("-", "").replace("_", "").replace(" ", ""):
        case "wgs84" | "epsg:4326" | "4326":
            return lat, lon
        case "microdegrees":
            return lat / 1e6, lon / 1e6
        case "gcj02":
            return _convert_from_gcj02(lat, lon)
        case "bd09" | "bd09ll":
            return _convert_from_gcj02(*_convert_bd09_to_gcj02(lat, lon))
        case _:
            lon, lat = _create_transformer(crs).transform(lon, lat)
            return lat, lon


def is_valid_position(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    return (np.abs(lat) <= 90) & (np.abs(lon) <= 180)


def convert_to_gcj02(lat: np.ndarray, lon: np.ndarray) -> Coordinates:
    """Convert WGS-84 to GCJ-02, the offset of a few hundred metres that maps of mainland China must apply."""
    x, y = lon - 105, lat - 35

    def sum_harmonics(angle: np.ndarray, *terms: tuple[float, float]) -> np.ndarray | float:
        return sum(amplitude * np.sin(np.pi * angle * frequency) for amplitude, frequency in terms) * 2 / 3

    shared_term = sum_harmonics(x, (20, 6), (20, 2))
    north = -100 + 2 * x + 3 * y + 0.2 * y * y + 0.1 * x * y + 0.2 * np.sqrt(abs(x)) + shared_term
    north += sum_harmonics(y, (20, 1), (40, 1 / 3), (160, 1 / 12), (320, 1 / 30))
    east = 300 + x + 2 * y + 0.1 * x * x + 0.1 * x * y + 0.1 * np.sqrt(abs(x)) + shared_term
    east += sum_harmonics(x, (20, 1), (40, 1 / 3), (150, 1 / 12), (300, 1 / 30))
    flattening = 1 - KRASOVSKY_ECCENTRICITY_SQUARED * np.sin(np.radians(lat)) ** 2
    meridian_radius = KRASOVSKY_RADIUS_M * (1 - KRASOVSKY_ECCENTRICITY_SQUARED) / flattening**1.5
    parallel_radius = KRASOVSKY_RADIUS_M / np.sqrt(flattening) * np.cos(np.radians(lat))
    is_in_china = (lon > 72.004) & (lon < 137.8347) & (lat > 0.8293) & (lat < 55.8271)
    lat_offset, lon_offset = np.degrees(north / meridian_radius), np.degrees(east / parallel_radius)
    return lat + is_in_china * lat_offset, lon + is_in_china * lon_offset


def _convert_from_gcj02(lat: np.ndarray, lon: np.ndarray) -> Coordinates:
    # The offset has no closed-form inverse, but varies so slowly that two iterations converge to centimetres.
    wgs_lat, wgs_lon = lat, lon
    for _ in range(2):
        shifted_lat, shifted_lon = convert_to_gcj02(wgs_lat, wgs_lon)
        wgs_lat, wgs_lon = wgs_lat - (shifted_lat - lat), wgs_lon - (shifted_lon - lon)
    return wgs_lat, wgs_lon


def _convert_bd09_to_gcj02(lat: np.ndarray, lon: np.ndarray) -> Coordinates:
    x, y, frequency = lon - 0.0065, lat - 0.006, np.pi * 3000 / 180
    radius = np.hypot(x, y) - 2e-5 * np.sin(y * frequency)
    angle = np.arctan2(y, x) - 3e-6 * np.cos(x * frequency)
    return radius * np.sin(angle), radius * np.cos(angle)


@cache
def _create_transformer(crs: str) -> "Transformer":
    import pyproj  # slow to import
    from pyproj.exceptions import ProjError

    try:
        return pyproj.Transformer.from_crs(crs.strip(), "EPSG:4326", always_xy=True)
    except ProjError:
        raise ConfigError(
            f"unknown --crs or --stops-crs {crs!r}: expected gcj-02, bd-09 or a code such as EPSG:27700"
        ) from None
