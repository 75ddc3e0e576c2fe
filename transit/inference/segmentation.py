"""Step 3 with positions: splits traces into journeys from terminal to terminal, by label or else by geometry.

Input: one route's `Traces`. Output: `JourneyFixes`, and on a ring the point at which laps start.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..network.geometry import compute_grid_cells, compute_offsets, normalize_vectors
from .traces import UNLABELLED, Traces

MIN_MOVE_M = 40.0  # the heading of a shorter move between fixes may be noise
MIN_JOURNEY_M = 400.0
MIN_RETRACE_M = 1500.0  # a vehicle that retraces its path this far has turned around; less is a spur
TERMINAL_RADIUS_M = 600.0
SAMPLE_STEP_M = 50.0
GRID_CELL_M = 300.0


@dataclass(frozen=True)
class JourneyFixes:
    """The distinct fixes of several journeys as columns, sorted by journey and time."""

    row: np.ndarray  # in the traces
    journey_id: np.ndarray
    time: np.ndarray
    point: np.ndarray
    heading: np.ndarray  # a unit vector, or zero where the vehicle is stationary

    def __len__(self) -> int:
        return len(self.journey_id)

    def __getitem__(self, rows: np.ndarray | slice) -> "JourneyFixes":
        return JourneyFixes(
            self.row[rows], self.journey_id[rows], self.time[rows], self.point[rows], self.heading[rows]
        )

    @property
    def journey_count(self) -> int:
        return int(np.count_nonzero(np.diff(self.journey_id, prepend=-1)))

    def list_slices(self) -> list[slice]:
        """Return the range of fixes of each journey."""
        starts = np.flatnonzero(np.diff(self.journey_id, prepend=-1)).tolist()
        return [slice(*span) for span in zip(starts, [*starts[1:], len(self)], strict=False)]

    def compute_journey_indexes(self) -> np.ndarray:
        """Return each fix's journey, numbered consecutively from zero."""
        return np.cumsum(np.diff(self.journey_id, prepend=-1) != 0) - 1

    def compute_steps_m(self) -> np.ndarray:
        """Return each fix's distance from the previous fix of its journey."""
        return np.abs(np.diff(self.point, prepend=self.point[:1])) * (np.diff(self.journey_id, prepend=-1) == 0)

    def compute_lengths_m(self) -> np.ndarray:
        return np.bincount(self.compute_journey_indexes(), self.compute_steps_m() * (self.heading != 0))

    def select_journeys(self, mask: np.ndarray) -> "JourneyFixes":
        """Return the journeys for which `mask`, with one element per journey, is true."""
        return self[mask[self.compute_journey_indexes()]]

    def sample_journeys(self, fix_count: int, min_journey_count: int) -> "JourneyFixes":
        """Return at least `min_journey_count` evenly spaced journeys, with about `fix_count` fixes in total."""
        count = self.journey_count
        mask = np.zeros(count, bool)
        mask[np.linspace(0, count - 1, max(min_journey_count, count * fix_count // len(self))).astype(int)] = True
        return self.select_journeys(mask)

    def split_journeys(self, indexes: np.ndarray) -> "JourneyFixes":
        """Split at the fixes in `indexes`, each of which ends one journey and starts the next. Drop short journeys."""
        copies = np.ones(len(self), int)
        copies[indexes] = 2
        rows = np.repeat(np.arange(len(self)), copies)
        is_start = (np.diff(rows, prepend=-1) == 0) | (np.diff(self.journey_id[rows], prepend=-1) != 0)
        parts = replace(self[rows], journey_id=np.cumsum(is_start))
        return parts.select_journeys(parts.compute_lengths_m() >= MIN_JOURNEY_M)


def build_journeys(traces: Traces, trace_ids: np.ndarray) -> JourneyFixes:
    """Return one journey per trace, without repeated or unreachable fixes."""
    rows = np.flatnonzero(np.isfinite(traces.point))
    rows = rows[(np.diff(traces.point[rows], prepend=np.inf) != 0) | (np.diff(trace_ids[rows], prepend=-1) != 0)]

    def find_jumps(rows: np.ndarray) -> np.ndarray:
        # If timestamps are poll times, not fix times, a minute's travel can appear to take one interval.
        seconds = np.diff(traces.time[rows]) + min(3 * interval, 60)
        return (np.abs(np.diff(traces.point[rows])) > traces.settings.max_speed_mps * seconds) & (
            np.diff(trace_ids[rows]) == 0
        )

    if len(rows) < 2:
        return JourneyFixes(rows[:0], rows[:0], np.zeros(0), np.zeros(0, complex), np.zeros(0, complex))
    interval = traces.estimate_interval_s()
    is_jump = find_jumps(rows)
    rows = rows[~(np.append(is_jump, False) & np.append(False, is_jump))]
    journey = np.cumsum(np.append(False, find_jumps(rows) | (np.diff(trace_ids[rows]) != 0)))
    point, index = traces.point[rows], np.arange(len(rows))
    span = max(round(12 / interval), 1)
    before = np.maximum(index - span, np.searchsorted(journey, journey))
    after = np.minimum(index + span, np.searchsorted(journey, journey, "right") - 1)
    displacement = point[after] - point[before]
    heading = normalize_vectors(displacement) * (np.abs(displacement) >= MIN_MOVE_M)
    return JourneyFixes(rows, journey, traces.time[rows], point, heading).split_journeys(np.zeros(0, int))


def split_at_terminals(journeys: JourneyFixes, traces: Traces) -> tuple[JourneyFixes, complex | None]:
    """Split `journeys` of one label that span several trips. Also return the origin of the laps of a ring, or None."""
    first_row = journeys.row[0]
    is_unlabelled = max(traces.direction[first_row], traces.pattern[first_row], traces.trip[first_row]) == UNLABELLED
    if is_unlabelled or _has_repeated_laps(journeys):
        layover_s = traces.settings.layover_s
        turns = [span.start + _find_turnarounds(journeys[span], layover_s) for span in journeys.list_slices()]
        halves = journeys.split_journeys(np.concatenate(turns))
        journeys = halves if len(halves) else journeys
    if not _has_repeated_laps(journeys):
        return journeys, None
    ring_origin = _find_ring_origin(journeys)
    lap_starts = [span.start + _find_lap_starts(journeys[span], ring_origin) for span in journeys.list_slices()]
    laps = journeys.split_journeys(np.concatenate(lap_starts))
    ends = np.array([(span.start, span.stop - 1) for span in laps.list_slices()], int).reshape(-1, 2)
    return laps.select_journeys(np.abs(laps.point[ends] - ring_origin).max(axis=1) < TERMINAL_RADIUS_M), ring_origin


def _find_revisits(journeys: JourneyFixes) -> np.ndarray:
    """Return a mask of the fixes whose journey had the same grid cell and heading over `MIN_RETRACE_M` earlier."""
    quadrants = np.round(np.angle(journeys.heading) * 2 / np.pi).astype(int) % 4
    cells = compute_grid_cells(journeys.point, GRID_CELL_M) * 4 + quadrants
    order = np.lexsort((cells, journeys.journey_id))
    is_start = (np.diff(cells[order], prepend=-1) != 0) | (np.diff(journeys.journey_id[order], prepend=-1) != 0)
    travelled_m = np.cumsum(journeys.compute_steps_m())[order]
    is_revisit = np.zeros(len(journeys), bool)
    is_revisit[order] = travelled_m - travelled_m[is_start][np.cumsum(is_start) - 1] > MIN_RETRACE_M
    return is_revisit


def _has_repeated_laps(journeys: JourneyFixes) -> bool:
    moving = journeys[journeys.heading != 0]
    return bool(_find_revisits(moving).mean() > 0.25)


def _compute_stationary_s(journeys: JourneyFixes) -> np.ndarray:
    """Return the seconds for which the vehicle was stationary, at each fix from which it departs."""
    seconds = np.diff(journeys.time, append=journeys.time[-1]) * (np.diff(journeys.journey_id, append=-1) == 0)
    next_step_m = np.roll(journeys.compute_steps_m(), -1)
    departures = np.flatnonzero((next_step_m >= MIN_MOVE_M) | (np.diff(journeys.journey_id, append=-1) != 0))
    idle_s = np.cumsum(np.maximum(seconds - next_step_m / 3, 0))
    stationary_s = np.zeros(len(journeys))
    stationary_s[departures] = np.diff(idle_s[departures], prepend=0)
    return stationary_s


def _find_turnarounds(journey: JourneyFixes, layover_s: float) -> np.ndarray:
    """Return the fixes at which `journey` reverses: at a nearby layover if there is one, else at the extreme point."""
    travelled_m = np.cumsum(journey.compute_steps_m() * (journey.heading != 0))
    extent = abs(complex(np.ptp(np.real(journey.point)), np.ptp(np.imag(journey.point))))
    radii = min(MIN_RETRACE_M, 0.6 * extent) * np.array([[0.5], [0.75], [1.0]])
    sample_offsets = np.arange(radii.max(), travelled_m[-1] - radii.max(), SAMPLE_STEP_M) if extent else np.zeros(0)
    ahead, behind = (np.interp(sample_offsets + shift, travelled_m, journey.point) for shift in (radii, -radii))
    separation = (np.abs(ahead - behind) / radii).mean(axis=0)
    stationary_s, turns = _compute_stationary_s(journey), []
    while len(sample_offsets) and separation.min() < 0.4:
        turn_m = sample_offsets[separation.argmin()]
        separation[np.abs(sample_offsets - turn_m) < radii.max()] = np.inf
        nearby_s = stationary_s * (np.abs(travelled_m - turn_m) < TERMINAL_RADIUS_M)
        turns.append(nearby_s.argmax() if nearby_s.max() >= layover_s else np.abs(travelled_m - turn_m).argmin())
    return np.array(turns, int)


def _find_ring_origin(journeys: JourneyFixes) -> complex:
    """Return the point of a ring at which vehicles are stationary for the most time."""
    fine_cells = np.unique(compute_grid_cells(journeys.point, 100), return_inverse=True)[1]
    cells = compute_grid_cells(journeys.point, GRID_CELL_M)
    is_on_ring = np.isin(cells, cells[_find_revisits(journeys) & (journeys.heading != 0)])
    weight = (np.minimum(_compute_stationary_s(journeys), 600) + 1) * is_on_ring
    is_origin = fine_cells == np.bincount(fine_cells, weight).argmax()
    return complex(np.average(journeys.point[is_origin], weights=weight[is_origin] + 1e-9))


def _find_lap_starts(journey: JourneyFixes, ring_origin: complex) -> np.ndarray:
    """Return the fix that is nearest to each pass of `ring_origin` by `journey`."""
    travelled_m = compute_offsets(journey.point)
    sample_offsets = np.arange(0, travelled_m[-1], SAMPLE_STEP_M)
    distances = np.abs(np.interp(sample_offsets, travelled_m, journey.point) - ring_origin)
    laps = []
    while len(sample_offsets) and distances.min() < 150:
        lap_offset = sample_offsets[distances.argmin()]
        distances[np.abs(sample_offsets - lap_offset) < MIN_RETRACE_M] = np.inf
        laps.append(np.abs(travelled_m - lap_offset).argmin())
    return np.array(laps, int)
