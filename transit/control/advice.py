"""Converts a policy's decisions to advice. Each bus keeps its mode until it is changed, renewed or withdrawn.

A hold is issued once for a stop and lasts until it ends. A guarded EXPRESS covers a few specific stops, none of which
the previous bus skipped, and is separated from the bus's other advice by `rest_s`.
"""

import numpy as np

from ..jit import compile_kernel, compile_step, to_int64
from ..network.index import NetworkArrays, get_visit_stop, has_visit
from ..records import Float64, Int8, Int32, Int64, Record, Rows
from ..schema import declare_changes
from ..settings import ControlSettings
from ..tracking.records import RUNNING, Fix
from .guards import Decisions
from .records import (
    ADVISED,
    EXPRESS,
    FINISHED,
    FROZEN,
    HOLD,
    NORMAL,
    OUT_OF_SERVICE,
    RELEASED,
    RENEWED,
    SILENT,
    STARTED,
    Advice,
    Situation,
)


class AdviceState(Record):
    """The advice that is currently active for one vehicle."""

    journey: Int64
    time: Float64  # of the latest fix
    timeout_at: Float64
    expires_at: Float64
    hold_ends_at: Float64
    express_ended_at: Float64
    visit: Int32  # as of the latest fix
    advised_visit: Int32  # the visit at which the bus holds, or resumes boarding
    direction: Int32
    mode: Int8


declare_changes(
    AdviceState.dtype,
    stored_as={
        "timeout_at": "silent_at",
        "expires_at": "expires",
        "hold_ends_at": "held_until",
        "express_ended_at": "express_until",
    },
)


@compile_step
def _set_mode(row: Advice, current: AdviceState, slot: int, mode: int, cause: int, now: float) -> None:
    """Set the mode of `current`, and describe the change in the advice `row`."""
    if current.mode == EXPRESS:
        current.express_ended_at = now
    current.mode = mode
    row.time, row.journey, row.vehicle, row.direction = now, current.journey, slot, current.direction
    row.mode, row.cause, row.expires = mode, cause, np.nan if mode == NORMAL else current.expires_at


@compile_step
def _copy_evidence(row: Advice, situation: Situation) -> None:
    """Copy to the advice `row` the gaps and loads of `situation` that explain it."""
    row.nominal_s, row.gap_ahead_s = situation.nominal_s, situation.gap_ahead_s
    row.gap_behind_s, row.follower_load = situation.closest_behind_s, situation.follower_load
    row.load, row.load_estimated = situation.load, situation.load_estimated
    row.follower_load_estimated = situation.follower_load_estimated
    if row.mode == HOLD:
        row.stop, row.gap_ahead_s = situation.hold_stop, situation.leader_s
        row.gap_behind_s = situation.followers_s[0]


@compile_step
def _expire_advice(row: Advice, current: AdviceState, slot: int, now: float) -> int:
    """End advice that expired before `now`, as of its deadline. Return the number of rows written, 0 or 1."""
    deadline = min(current.timeout_at, current.expires_at)
    if current.mode == NORMAL or deadline >= now:
        return 0
    _set_mode(row, current, slot, NORMAL, SILENT if deadline == current.timeout_at else FINISHED, deadline)
    return 1


@compile_step
def _mark_stops_served(arrays: NetworkArrays, skipped_until: np.ndarray, current: AdviceState, fix: Fix) -> None:
    """Allow the stops that the bus has just served to be skipped again, if their last EXPRESS had expired."""
    pattern = arrays.patterns[fix.pattern]
    stop_index = fix.stop - pattern.first_stop + (pattern.stop_count if pattern.lap_m else 0)
    for stops_behind in range(1, min(fix.visit - current.visit, stop_index) + 1):
        node = get_visit_stop(arrays, pattern, stop_index - stops_behind).node
        if skipped_until[node] < current.time:
            skipped_until[node] = 0


@compile_step
def _try_start_express(
    arrays: NetworkArrays,
    skipped_until: np.ndarray,
    current: AdviceState,
    fix: Fix,
    row: Advice,
    expires_at: float,
    settings: ControlSettings,
) -> bool:
    """Reserve the next `express_stops` stops for skipping until `expires_at`, and return whether all were available."""
    pattern, stop_count = arrays.patterns[fix.pattern], int(settings.express_stops)
    stop_index = fix.stop - pattern.first_stop
    if fix.received < current.hold_ends_at + settings.rest_s or not has_visit(pattern, stop_index + stop_count):
        return False
    for stops_ahead in range(stop_count):
        if skipped_until[get_visit_stop(arrays, pattern, stop_index + stops_ahead).node]:
            return False
    for stops_ahead in range(stop_count):
        skipped_until[get_visit_stop(arrays, pattern, stop_index + stops_ahead).node] = expires_at
    row.stop = pattern.first_stop + (stop_index + stop_count) % pattern.stop_count
    current.advised_visit = fix.visit + stop_count
    return True


@compile_step
def _try_start_hold(current: AdviceState, fix: Fix, situation: Situation, row: Advice, hold_s: float) -> bool:
    """Start a hold of `hold_s`, and return whether it was allowed.

    A `fix` from before the end of the previous hold starts none, because it does not yet show that hold's effect.
    """
    if situation.hold_visit <= current.advised_visit or fix.time < current.hold_ends_at:
        return False
    row.hold_s, current.advised_visit = hold_s, situation.hold_visit
    current.hold_ends_at = np.rint(situation.ready_at + hold_s)
    return True


@compile_step
def _find_end_cause(
    current: AdviceState, fix: Fix, end_express: bool, is_guarded: bool, settings: ControlSettings
) -> int:
    """Return the cause for which `fix` ends the bus's current advice, or -1."""
    if current.mode == NORMAL:
        return -1
    if fix.phase != RUNNING or fix.journey != current.journey:
        return OUT_OF_SERVICE
    if fix.still_s >= settings.frozen_s:
        return FROZEN
    if current.mode == HOLD:
        return FINISHED if fix.visit - fix.at_stop > current.advised_visit else -1
    if is_guarded and fix.visit > current.advised_visit:
        return FINISHED
    return RELEASED if end_express else -1


@compile_kernel
def update_advice(
    arrays: NetworkArrays,
    advice_states: Rows[AdviceState],
    skipped_until: np.ndarray,
    fixes: Rows[Fix],
    situations: Rows[Situation],
    decisions: Decisions,
    advice: Rows[Advice],
    stream_time: float,
    is_guarded: bool,
    settings: ControlSettings,
) -> int:
    """Write a row of `advice` for each change of mode, and return the row count."""
    count = 0
    for index in range(len(fixes)):
        fix, situation = fixes[index], situations[index]
        slot, current, now = to_int64(fix.vehicle), advice_states[fix.vehicle], fix.received
        count += _expire_advice(advice[count], current, slot, now)
        cause = _find_end_cause(current, fix, decisions.end_express[index], is_guarded, settings)
        if cause >= 0:
            _set_mode(advice[count], current, slot, NORMAL, cause, now)
            _copy_evidence(advice[count], situation)
            count += 1
        if fix.phase != RUNNING:
            continue
        is_new_journey = fix.journey != current.journey
        if is_new_journey:
            current.journey, current.advised_visit, current.visit = fix.journey, -1, fix.visit
            current.hold_ends_at = current.express_ended_at = 0.0
        _mark_stops_served(arrays, skipped_until, current, fix)
        current.time, current.visit, current.timeout_at = fix.time, fix.visit, situation.silent_at
        current.direction = arrays.patterns[fix.pattern].direction

        row, expires_at = advice[count], max(now + settings.advice_s, current.timeout_at)
        is_available = current.mode == NORMAL and cause < 0 and fix.still_s < settings.frozen_s
        start_express, hold_s = decisions.start_express[index], decisions.hold_s[index]
        mode, cause = NORMAL, ADVISED
        if not is_guarded and current.mode == EXPRESS and current.expires_at < current.timeout_at:
            mode, cause = EXPRESS, RENEWED
        elif not is_guarded and is_available and start_express:
            mode = EXPRESS
        elif is_available and now >= current.express_ended_at + settings.rest_s:
            if start_express and _try_start_express(arrays, skipped_until, current, fix, row, expires_at, settings):
                mode = EXPRESS
            elif hold_s and _try_start_hold(current, fix, situation, row, hold_s):
                mode, expires_at = HOLD, current.hold_ends_at
        if mode != NORMAL or is_new_journey:
            current.expires_at = expires_at
            _set_mode(row, current, slot, mode, cause if mode != NORMAL else STARTED, now)
            _copy_evidence(row, situation)
            count += 1
    for slot in range(len(advice_states)):
        count += _expire_advice(advice[count], advice_states[slot], slot, stream_time)
    return count
