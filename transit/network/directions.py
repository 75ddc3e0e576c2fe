"""Groups a route's polylines into two directions of travel, where no label specifies them."""

import re
from collections.abc import Sequence

import numpy as np

from .geometry import compute_offsets, measure_length, project_onto_segments

COMPASS_DIRECTIONS = ("eastbound", "northbound", "westbound", "southbound")
SAME_STREET_M = 15.0
CORRIDOR_M = 300.0  # the two directions may take parallel one-way streets


def assign_compass_directions(lines: list[np.ndarray], labels: Sequence[str] = ()) -> list[str]:
    """Return a direction name for each of `lines`: the bearing of the first (busiest) line, or its opposite."""
    signs: list[float] = []
    for line in lines:
        overlaps = np.array([measure_overlap(line, other, CORRIDOR_M) for other in lines[: len(signs)]]).reshape(-1, 2)
        vote = (overlaps[:, 0] - overlaps[:, 1]) @ signs + 0.5 * _compare_bearings(line, lines[0])
        signs.append(1.0 if vote >= 0 else -1.0)
    return [_get_bearing_name(lines[0], sign) for sign in _correct_signs(labels, signs)]


def _correct_signs(labels: Sequence[str], signs: list[float]) -> list[float]:
    """Return the direction signs that one token of `labels` encodes, as in 5_0_5A, or `signs` if no token does.

    This corrects a short turn whose geometry is ambiguous.
    """
    weights = 1 / np.arange(1, len(signs) + 1)
    for tokens in zip(*(re.split(r"[\W_]+", label) for label in labels), strict=False):
        token_signs = np.where(np.array(tokens) == tokens[0], 1.0, -1.0)
        if len(set(tokens)) == 2 and np.average(token_signs == signs, weights=weights) > 0.75:
            return token_signs.tolist()
    return signs


def measure_overlap(line: np.ndarray, other: np.ndarray, max_distance_m: float) -> tuple[float, float]:
    """Return the ratios of `line` that run along `other` and against it, within `max_distance_m`."""
    offsets = compute_offsets(line)
    samples = np.interp(np.linspace(0, offsets[-1], 101), offsets, line)
    distances = np.abs(project_onto_segments(other, (samples[1:] + samples[:-1]) / 2)[1])
    cosines = np.cos(np.angle(np.diff(samples))[:, None] - np.angle(np.diff(other)))
    nearest = np.arange(100), (distances - SAME_STREET_M * cosines).argmin(axis=1)
    is_near = distances[nearest] < max_distance_m
    return float(np.mean(is_near & (cosines[nearest] > 0))), float(np.mean(is_near & (cosines[nearest] < 0)))


def _compare_bearings(line: np.ndarray, other: np.ndarray) -> float:
    """Return the cosine between the end-to-end vectors of two lines, attenuated for lines that are nearly closed."""
    product = (line[-1] - line[0]) * np.conjugate(other[-1] - other[0])
    return np.real(product) / max(abs(product), 0.1 * measure_length(line) * measure_length(other), 1)


def _get_bearing_name(line: np.ndarray, sign: float) -> str:
    if abs(line[-1] - line[0]) < 0.1 * measure_length(line):
        area = np.imag(line[:-1].conjugate() * line[1:]).sum() + np.imag(line[-1].conjugate() * line[0])
        return "anticlockwise" if sign * area > 0 else "clockwise"
    return COMPASS_DIRECTIONS[round(np.angle(sign * (line[-1] - line[0])) * 2 / np.pi) % 4]
