"""Part of step 4 with positions: fits a polyline to journeys, by refining a typical one toward their median.

Input: the `JourneyFixes` of one label. Output: each polyline, with the journeys that follow it.
"""

from collections.abc import Iterator

import numpy as np

from ..network.alignment import align_points
from ..network.geometry import (
    compute_dot,
    compute_grid_cells,
    compute_group_medians,
    extend_line,
    measure_length,
    simplify_line,
    slice_line,
)
from ..settings import TrackingSettings
from .insertion import insert_fixes
from .segmentation import TERMINAL_RADIUS_M, JourneyFixes

ON_PATH_M = 60.0
MIN_ON_PATH_RATIO = 0.85  # of a journey's moving fixes, for the journey to follow a path
MIN_USAGE_RATIO = 0.2  # of the journeys on a path's busiest part; ends with fewer are pull-outs and pull-ins
VERTEX_STEP_M = 20.0
MAX_DENSE_STEP_M = 350.0
SEED_COUNT = 4
FITTING_FIX_COUNT = 2500
INSERTION_FIX_COUNT = 600
INSERTION_TOLERANCE_M = 15.0
MIN_FOLLOWER_RATIO = 0.9  # of the maximum follower count, for a smoother candidate line to be selected


def get_path_tolerance_m(settings: TrackingSettings) -> float:
    """Return the maximum distance of a fix from its path: `ON_PATH_M`, scaled up with `corridor_m`."""
    return ON_PATH_M * max(settings.corridor_m / TrackingSettings.corridor_m, 1)


def fit_paths(
    journeys: JourneyFixes, min_count: int, min_variant_count: int, ring_origin: complex | None, tolerance_m: float
) -> Iterator[tuple[np.ndarray, JourneyFixes]]:
    """Yield each line that enough `journeys` follow, with those journeys.

    The first line needs `min_count` journeys, and later ones also `min_variant_count`. With a `ring_origin`, lines are
    rings through it.
    """
    for _ in range(6):
        if journeys.journey_count < min_count:
            return
        is_moving = (journeys.heading != 0) | (np.roll(journeys.heading, 1) != 0)
        moving = journeys[is_moving].sample_journeys(FITTING_FIX_COUNT, min_journey_count=12)
        line = _fit_line(_select_seed(journeys, moving), moving, ring_origin, tolerance_m)
        is_follower = find_followers(line, journeys, tolerance_m)
        if is_follower.sum() >= min_count and measure_length(line) > 5 * ON_PATH_M:
            yield line, journeys.select_journeys(is_follower)
            min_count = max(min_count, min_variant_count)
        journeys = journeys.select_journeys(~is_follower)
        if not is_follower.any():
            return


def _fit_line(seed: np.ndarray, journeys: JourneyFixes, ring_origin: complex | None, tolerance_m: float) -> np.ndarray:
    """Return the line of the `journeys` that take the same road as `seed`."""

    def refine_line(line: np.ndarray) -> np.ndarray:
        # A journey's fixes cut corners, so other journeys may initially be far from its line.
        followers = journeys.select_journeys(find_followers(line, journeys, 3 * tolerance_m))
        return _fit_principal_curve(line, followers, ring_origin, tolerance_m)

    if np.median(journeys.compute_steps_m()) <= MAX_DENSE_STEP_M:
        return refine_line(seed)
    # From the smoothest to the most detailed. Medians of too few fixes cut corners, and lose followers.
    completed = _complete_seed(seed, journeys, ring_origin)
    lines = [refine_line(seed), refine_line(completed), completed]
    follower_counts = np.array([find_followers(line, journeys, tolerance_m).sum() for line in lines])
    return lines[np.argmax(follower_counts >= MIN_FOLLOWER_RATIO * follower_counts.max())]


def _complete_seed(seed: np.ndarray, journeys: JourneyFixes, ring_origin: complex | None) -> np.ndarray:
    """Return `seed` with the corners and ends that the fixes of the other `journeys` show."""
    journeys = journeys.sample_journeys(INSERTION_FIX_COUNT, min_journey_count=12)
    guide = seed if ring_origin is not None else extend_line(seed, TERMINAL_RADIUS_M)
    line = insert_fixes(guide, journeys)
    if len(line) < 4:
        return seed
    return simplify_line(_remove_reversals(line if ring_origin is not None else line[1:-1]), INSERTION_TOLERANCE_M)


def find_followers(line: np.ndarray, journeys: JourneyFixes, max_distance_m: float) -> np.ndarray:
    """Return a mask of the `journeys` that stay within `max_distance_m` of `line`, along all or part of it."""
    is_moving = journeys.heading != 0
    indexes, journey_count = journeys.compute_journey_indexes()[is_moving], journeys.journey_count
    alignment = align_points(line, journeys.point[is_moving], journeys.heading[is_moving], indexes, 2 * max_distance_m)
    is_on_path = (alignment.distance < max_distance_m) & (alignment.heading_cosine > -0.5)
    moving_counts = np.bincount(indexes, minlength=journey_count)
    return np.bincount(indexes, is_on_path, journey_count) >= MIN_ON_PATH_RATIO * moving_counts


def _fit_principal_curve(
    line: np.ndarray, journeys: JourneyFixes, ring_origin: complex | None, tolerance_m: float
) -> np.ndarray:
    """Repeatedly align the fixes to `line`, and redraw it through their medians."""
    if not len(journeys):
        return line
    # The error of a median falls with the square root of the fix count, so noisier fixes need larger groups.
    min_fix_count = round(min(max(journeys.journey_count // 3, 1), 5) * (tolerance_m / ON_PATH_M) ** 2)
    for min_radius_m, simplification_m in ((400, 10), (200, 6), (100, 4), (0, 4)):
        radius_m = max(min_radius_m, tolerance_m)
        guide = line if ring_origin is not None else extend_line(line, radius_m)
        alignment = align_points(guide, journeys.point, journeys.heading, journeys.journey_id, radius_m + tolerance_m)
        is_inlier = (alignment.distance < radius_m) & (alignment.heading_cosine > -0.3)
        # Where many fixes are already on the line, distant ones are on another street and are excluded.
        bins, is_near = (alignment.offset / 100).astype(int), is_inlier & (alignment.distance < tolerance_m)
        is_inlier &= is_near | (np.bincount(bins, is_near) < 0.25 * np.bincount(bins))[bins]
        if is_inlier.sum() < 2:
            break
        ends = np.array([ring_origin])
        if ring_origin is None:
            start, end = _find_used_range(alignment.offset[is_inlier], journeys.journey_id[is_inlier])
            is_inlier &= (alignment.offset >= start) & (alignment.offset <= end)
            ends = slice_line(guide, start, end)
        vertices = _compute_median_vertices(alignment.offset[is_inlier], journeys.point[is_inlier], min_fix_count)
        vertices = np.concatenate([ends[:1], vertices, ends[-1:]])
        line = simplify_line(_remove_reversals(vertices), simplification_m)
    return line


def _select_seed(journeys: JourneyFixes, moving: JourneyFixes) -> np.ndarray:
    """Return the line of a journey of typical length that best covers the others and deviates least from them."""
    sample = moving.sample_journeys(600, min_journey_count=10)
    lengths, slices = journeys.compute_lengths_m(), journeys.list_slices()
    ranked = np.argsort(lengths, kind="stable")
    # Quantiles are weighted by distance, so that many fragments do not outweigh the complete journeys.
    candidates = np.searchsorted(np.cumsum(lengths[ranked]), np.linspace(0.35, 0.9, SEED_COUNT) * lengths.sum())
    lines = []
    for journey in (journeys[slices[index]] for index in np.unique(ranked[candidates])):
        is_vertex = journey.heading != 0
        is_vertex[[0, -1]] = True
        lines.append(simplify_line(_remove_reversals(journey.point[is_vertex]), 20))
    return max(lines, key=lambda line: _score_seed(line, sample))


def _score_seed(line: np.ndarray, sample: JourneyFixes) -> float:
    """Return how close the fixes of `sample` are to `line`, minus a penalty for parts of it that few are near."""
    alignment = align_points(line, sample.point, sample.heading, sample.journey_id, 200)
    is_forward = alignment.heading_cosine > 0
    is_near = (alignment.distance < 100) & is_forward
    support = np.bincount((alignment.offset[is_near] / 400).astype(int), minlength=int(measure_length(line) / 400) + 1)
    unused_ratio = np.mean(support < MIN_USAGE_RATIO * np.median(support[support > 0])) if is_near.any() else 1.0
    return float(np.mean(np.exp(-alignment.distance / 100) * is_forward) - 0.5 * unused_ratio)


def _find_used_range(offsets: np.ndarray, journey_ids: np.ndarray) -> tuple[float, float]:
    """Return the first and last offsets that enough journeys cover."""
    first_rows = np.flatnonzero(np.diff(journey_ids, prepend=-1))
    starts = np.sort(np.minimum.reduceat(offsets, first_rows))
    ends = np.sort(np.maximum.reduceat(offsets, first_rows))
    max_coverage = (np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts)).max()
    trim_count = int(MIN_USAGE_RATIO * max_coverage)
    # At sparse polling, a journey's last fix is several stops before its end.
    steps_m = np.diff(offsets)[np.diff(journey_ids) == 0]
    slack_m = max(2 * MIN_USAGE_RATIO * (float(np.median(np.append(steps_m, 0))) - MAX_DENSE_STEP_M), 0)
    return max(starts[trim_count] - slack_m, starts[0]), min(ends[-1 - trim_count] + slack_m, ends[-1])


def _compute_median_vertices(offsets: np.ndarray, points: np.ndarray, min_fix_count: int) -> np.ndarray:
    """Return the median point of each `VERTEX_STEP_M`, merging steps to reach about `min_fix_count` fixes."""
    order = np.argsort(offsets, kind="stable")
    cells = (offsets[order] / VERTEX_STEP_M).astype(int)
    groups = np.unique(np.searchsorted(cells, cells) // min_fix_count, return_inverse=True)[1]
    vertices = compute_group_medians(groups, points[order], groups[-1] + 1)
    # A few outliers would otherwise create a spur that no vehicle drives.
    fix_cells = np.sort(compute_grid_cells(points, ON_PATH_M))
    corners = vertices + ON_PATH_M / 2 * np.array([[1 + 1j], [1 - 1j], [-1 + 1j], [-1 - 1j]])
    vertex_cells = compute_grid_cells(corners, ON_PATH_M)
    support = (np.searchsorted(fix_cells, vertex_cells, "right") - np.searchsorted(fix_cells, vertex_cells)).sum(axis=0)
    sections = np.arange(len(support)) * (len(support) // 30 + 1) // len(support)
    median_support = compute_group_medians(sections, support, sections[-1] + 1)[sections]
    return vertices[support >= 0.3 * median_support]


def _remove_reversals(line: np.ndarray) -> np.ndarray:
    """Return `line` without the short reversals that noise causes, which would inflate its length."""
    for _ in range(3):
        line = line[np.diff(line, prepend=np.inf) != 0]
        steps = np.diff(line)
        is_spike = compute_dot(steps[1:], steps[:-1]) < -0.2 * np.abs(steps[1:] * steps[:-1])
        is_spike &= np.minimum(np.abs(steps[1:]), np.abs(steps[:-1])) < 1.5 * VERTEX_STEP_M
        if not is_spike.any():
            break
        before, after = (line[np.clip(np.arange(1, len(line) - 1) + shift, 0, len(line) - 1)] for shift in (-4, 4))
        is_spike &= np.abs(after - before) > 0.7 * np.abs(line[1:-1] - before)  # otherwise it is the tip of a real spur
        is_spike[1:] &= ~is_spike[:-1]
        line = line[np.concatenate([[True], ~is_spike, [True]])]
    return line if len(line) > 1 else np.repeat(line, 2)
