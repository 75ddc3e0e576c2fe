"""Times each section of a link from the moves between pings, to detect congestion before a bus completes it."""

import math
from typing import Annotated

import numpy as np

from ...transit.jit import compile_step, to_int64
from ...transit.network.index import NetworkArrays, StopRow, get_visit_stop
from ...transit.prediction.link_times import get_remaining_ratio
from ...transit.records import Float32, Float64, Record, Rows
from ...transit.schema import declare_changes
from ...transit.tracking.records import Fix

SECTION_COUNT = 6  # of equal usual time
SECTION_DECAY_S = 1200.0
REPLACED_RATIO = 0.4  # the fraction of a section's sums that each passing bus discards
PRIOR_WEIGHT = 0.5  # of the expected time, in buses


class LinkSections(Record):
    """Decayed sums of the time spent in each section of a link, and of the passes through it."""

    moved_at: Float64
    spent_s: Annotated[np.ndarray, "f4", SECTION_COUNT]
    passes: Annotated[np.ndarray, "f4", SECTION_COUNT]
    # The link's estimated time is `observed_s + prior_ratio * expected_s`.
    observed_s: Float32
    prior_ratio: Float32


declare_changes(LinkSections.dtype, stored_as={"observed_s": "known_s", "prior_ratio": "unknown"})


@compile_step
def compute_done_ratio(fix: Fix, stop: StopRow) -> float:
    """Return the fraction of the link to `stop` that `fix` has completed."""
    return 1 - min(get_remaining_ratio(fix, stop), 1.0)


@compile_step
def _update_sections(link: LinkSections, start: float, end: float, link_s: float, now: float) -> None:
    """Record a move between the fractions `start` and `end` of `link`, at a pace of `link_s` for the full link."""
    decay = math.exp((link.moved_at - now) / SECTION_DECAY_S)
    link.moved_at, link.observed_s, link.prior_ratio = now, 0, 0
    for section in range(SECTION_COUNT):
        overlap = max(min(end * SECTION_COUNT, section + 1) - max(start * SECTION_COUNT, section), 0.0)
        retention = decay * (1 - REPLACED_RATIO * overlap)
        link.passes[section] = retention * link.passes[section] + overlap
        link.spent_s[section] = retention * link.spent_s[section] + overlap * link_s / SECTION_COUNT
        link.observed_s += link.spent_s[section] / (link.passes[section] + PRIOR_WEIGHT)
        link.prior_ratio += PRIOR_WEIGHT / SECTION_COUNT / (link.passes[section] + PRIOR_WEIGHT)


@compile_step
def observe_move(
    arrays: NetworkArrays, sections: Rows[LinkSections], fix: Fix, start_visit: int, start_ratio: float, start_at: float
) -> None:
    """Distribute the time from `start_at` to `fix` over the sections covered since `start_ratio` of `start_visit`."""
    pattern, link_count = arrays.patterns[fix.pattern], to_int64(fix.visit - start_visit)
    # Whole laps are added, so that counting back across the start of a loop stays non-negative.
    last = fix.stop - pattern.first_stop + link_count * pattern.stop_count
    usual_s = 0.0
    for is_second_pass in (False, True):
        for offset in range(link_count + 1):
            stop = get_visit_stop(arrays, pattern, last - offset)
            # A stationary bus gets a tiny move, so that its time is assigned to a section.
            end = max(compute_done_ratio(fix, stop), 1e-4) if offset == 0 else 1.0
            start = min(start_ratio if offset == link_count else 0.0, end - 1e-4)
            if not is_second_pass:
                usual_s += stop.usual_s * (end - start)
            elif stop.link >= 0 and usual_s > 0:
                link_s = stop.usual_s * (fix.located_at - start_at) / usual_s
                _update_sections(sections[stop.link], start, end, link_s, fix.received)


@compile_step
def estimate_remaining_time(link: LinkSections, done_ratio: float, expected_s: float) -> float:
    """Return the seconds to complete `link` from `done_ratio`. `expected_s` is the prior for the full link."""
    seconds = 0.0
    for section in range(SECTION_COUNT):
        remaining_ratio = min(max(section + 1 - done_ratio * SECTION_COUNT, 0.0), 1.0)
        total_s = link.spent_s[section] + PRIOR_WEIGHT * expected_s / SECTION_COUNT
        seconds += remaining_ratio * total_s / (link.passes[section] + PRIOR_WEIGHT)
    return seconds
