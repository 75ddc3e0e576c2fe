"""GeoJSON export of a network: a LineString for each pattern, and a Point for each stop."""

from math import isfinite
from typing import Any

import numpy as np

from .model import Network, Pattern

VERSION_KEY, FORMAT_VERSION = "unbunch_network", 1

Feature = dict[str, Any]


def is_network_geojson(head: bytes) -> bool:
    """Return whether a file that starts with `head` is an earlier export, which may be overwritten."""
    return head.startswith(f'{{"type":"FeatureCollection","{VERSION_KEY}":'.encode())


def build_network_geojson(network: Network) -> Feature:
    """Return a FeatureCollection. Without coordinates, geometries are null, as RFC 7946 allows."""
    patterns = [pattern for pattern in network.patterns if not pattern.is_retired]
    stops: dict[tuple[str, ...], Feature] = {}
    for pattern in patterns:
        for stop in pattern.stops:
            point = [round(stop.lon, 6), round(stop.lat, 6)] if isfinite(stop.lat + stop.lon) else None
            properties = {"kind": "stop", **_get_route_properties(pattern), "stop_id": stop.id, "name": stop.name}
            key = (*pattern.route_key, pattern.direction, stop.id)
            stops.setdefault(key, _build_feature("Point", point, properties))
    features = [*map(_build_pattern_feature, patterns), *stops.values()]
    return {"type": "FeatureCollection", VERSION_KEY: FORMAT_VERSION, "features": features}


def _build_pattern_feature(pattern: Pattern) -> Feature:
    path = pattern.path
    properties = {
        "kind": "pattern",
        **_get_route_properties(pattern),
        "pattern": pattern.id,
        "ring": pattern.lap_m > 0,
        "length_m": round(float(pattern.lap_m or pattern.offsets[-1])),
        "stops": [stop.id for stop in pattern.stops],
        "offsets_m": pattern.offsets.round(1).tolist(),
    }
    line = np.stack([path.lon, path.lat], axis=1).round(6).tolist() if path and len(path.lat) > 1 else None
    return _build_feature("LineString", line, properties)


def _get_route_properties(pattern: Pattern) -> dict[str, str]:
    return {"operator": pattern.operator, "route": pattern.route, "direction": pattern.direction}


def _build_feature(geometry_type: str, coordinates: list | None, properties: dict[str, Any]) -> Feature:
    geometry = coordinates and {"type": geometry_type, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}
