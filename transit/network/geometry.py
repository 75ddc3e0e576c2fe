"""Points and polylines on a local planar projection in metres, which is accurate enough across a city."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from .model import METRES_PER_DEGREE, Pattern, PatternPath, Stop

LINE_TOLERANCE_M = 4.0


@dataclass(frozen=True)
class Plane:
    """A projection centred on (`lat`, `lon`).

    Points are complex numbers, east + north × i, so `abs` is a distance and division is a rotation.
    """

    lat: float
    lon: float

    @classmethod
    def from_coordinates(cls, lat: np.ndarray, lon: np.ndarray) -> "Plane":
        """Return a plane centred on the coordinate pair with the median latitude."""
        finite_rows = np.flatnonzero(np.isfinite(lat + lon))
        if not len(finite_rows):
            return cls(0.0, 0.0)
        median_row = finite_rows[np.argpartition(lat[finite_rows], len(finite_rows) // 2)[len(finite_rows) // 2]]
        return cls(float(lat[median_row]), float(lon[median_row]))

    def project_coordinates(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        east = (lon - self.lon + 180) % 360 - 180
        return (east * np.cos(np.radians(self.lat)) + 1j * (lat - self.lat)) * METRES_PER_DEGREE

    def project_stops(self, stops: Sequence[Stop]) -> np.ndarray:
        return self.project_coordinates(*np.array([(stop.lat, stop.lon) for stop in stops]).reshape(-1, 2).T)

    def to_degrees(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        east = np.real(points) / METRES_PER_DEGREE / np.cos(np.radians(self.lat))
        return self.lat + np.imag(points) / METRES_PER_DEGREE, (self.lon + east + 180) % 360 - 180

    def build_path(self, line: np.ndarray, offsets: np.ndarray | None = None) -> PatternPath:
        """Return the path of `line`, without the vertices at which `offsets` (default: its own) does not increase."""
        offsets = compute_offsets(line) if offsets is None else offsets
        is_advancing = np.diff(offsets, prepend=-np.inf) > 0
        return PatternPath(*self.to_degrees(line[is_advancing]), offsets[is_advancing])


def has_shape(pattern: Pattern) -> bool:
    """Return whether the path of `pattern` follows the road, as opposed to being absent or joining only its stops."""
    if pattern.path is None:
        return False
    stop_offsets = np.unique([*pattern.offsets, pattern.lap_m])
    return len(stop_offsets) != len(pattern.path.offsets) or not np.allclose(
        stop_offsets, pattern.path.offsets, atol=0.01
    )


def compute_offsets(line: np.ndarray) -> np.ndarray:
    """Return the metres along `line` at each vertex."""
    return np.concatenate([[0.0], np.cumsum(np.abs(np.diff(line)))])


def measure_length(line: np.ndarray) -> float:
    return compute_offsets(line)[-1]


def measure_distances(line: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the metres from each of `points` to the nearest segment of `line`."""
    return np.abs(project_onto_segments(line, points)[1]).min(axis=1)


def compute_dot(first: np.ndarray | complex, second: np.ndarray | complex) -> np.ndarray:
    return np.real(np.multiply(first, np.conjugate(second)))


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.abs(vectors), 1e-9)


def compute_median_point(points: np.ndarray) -> complex:
    """Return the coordinate-wise median of `points`, which is robust to outliers."""
    return complex(np.median(np.real(points)), np.median(np.imag(points)))


def compute_group_medians(groups: np.ndarray, values: np.ndarray, group_count: int) -> np.ndarray:
    """Return the median of `values` (real or complex) for each of `group_count` groups; NaN for an empty group."""
    if np.iscomplexobj(values):
        return compute_group_medians(groups, np.real(values), group_count) + 1j * compute_group_medians(
            groups, np.imag(values), group_count
        )
    is_finite = np.isfinite(values)
    groups, values = groups[is_finite], values[is_finite]
    counts = np.bincount(groups, minlength=group_count)
    starts = np.cumsum(counts) - counts
    # A single-key sort is many times faster than a sort by group and value.
    group_stride = 2.0 ** np.ceil(np.log2(2 * np.abs(values).max(initial=1) + 1))
    ordered = np.append(
        np.sort(groups * group_stride + values) - np.repeat(np.arange(group_count) * group_stride, counts), np.nan
    )
    return np.where(counts > 0, (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2, np.nan)


def compute_grid_cells(points: np.ndarray, size_m: float) -> np.ndarray:
    """Return an integer key for the grid cell, `size_m` wide, that contains each point."""
    rounded = np.round(points / size_m)
    return np.real(rounded).astype(np.int64) * (1 << 24) + np.imag(rounded).astype(np.int64)


def find_corner_indexes(line: np.ndarray, tolerance_m: float) -> np.ndarray:
    """Return the indexes of the vertices that Douglas-Peucker simplification to `tolerance_m` retains."""
    indexed_line = shapely.linestrings(np.real(line), np.imag(line), np.arange(len(line)))
    vertices = shapely.get_coordinates(
        shapely.simplify(indexed_line, tolerance_m, preserve_topology=False), include_z=True
    )
    return np.union1d(vertices[:, 2].astype(int), [0, len(line) - 1])


def simplify_line(line: np.ndarray, tolerance_m: float = LINE_TOLERANCE_M) -> np.ndarray:
    return line[find_corner_indexes(line, tolerance_m)]


def extend_line(line: np.ndarray, length_m: float) -> np.ndarray:
    """Return `line` extrapolated by `length_m` at both ends."""
    offsets = compute_offsets(line)
    inner = np.interp([min(50.0, offsets[-1]), max(offsets[-1] - 50.0, 0.0)], offsets, line)
    ends = line[[0, -1]] + normalize_vectors(line[[0, -1]] - inner) * length_m
    return np.concatenate([ends[:1], line, ends[1:]])


def slice_line(line: np.ndarray, start: float, end: float) -> np.ndarray:
    """Return the part of `line` from offset `start` to offset `end`, in metres."""
    offsets = compute_offsets(line)
    return np.interp([start, *offsets[(offsets > start + 0.01) & (offsets < end - 0.01)], end], offsets, line)


def project_onto_segments(line: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two [point, segment] arrays: the offset of the nearest position, and the residual from it to the point.

    The residual is rotated so that its real part is along the segment and its imaginary part is to the left.
    """
    vectors = np.diff(line)
    local = (points[:, None] - line[:-1]) * np.where(vectors == 0, 1, normalize_vectors(vectors)).conjugate()
    along_m = np.clip(np.real(local), 0, np.abs(vectors))
    return compute_offsets(line)[:-1] + along_m, local - along_m
