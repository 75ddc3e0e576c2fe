"""Formats the human-readable reason for each row of advice."""

from inspect import signature
from math import isfinite

from ..records import Rows
from .records import EXPRESS, FINISHED, FROZEN, HOLD, OUT_OF_SERVICE, SILENT, STARTED, Advice

_ESTIMATED_SUFFIX = " (estimated)"
_FIXED_REASONS = {
    STARTED: "in service",
    SILENT: "no recent position",
    FROZEN: "the bus has not moved for a long time",
    OUT_OF_SERVICE: "the run has ended or left the route",
    FINISHED: "the advice has run its course",
}


def format_reasons(advice: Rows[Advice]) -> list[str]:
    """Return the reason for each row of `advice`. Fields are read by column, because access by row is slow."""
    return list(map(_format_reason, *(advice[name].tolist() for name in _REASON_FIELDS)))


def _format_duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.1f} min"


def _format_reason(
    cause: int,
    mode: int,
    gap_ahead_s: float,
    gap_behind_s: float,
    nominal_s: float,
    load: float,
    follower_load: float,
    load_estimated: bool,
    follower_load_estimated: bool,
) -> str:
    if cause in _FIXED_REASONS:
        return _FIXED_REASONS[cause]
    text = "no bus is close behind"
    if isfinite(gap_behind_s):
        text = f"the next bus is {_format_duration(gap_behind_s)} behind"
    if mode == HOLD and isfinite(gap_ahead_s):
        text = f"the bus in front is {_format_duration(gap_ahead_s)} ahead and {text}"
    if isfinite(nominal_s):
        text += f", against a usual {_format_duration(nominal_s)}"
    if mode in (EXPRESS, HOLD):
        if isfinite(load):
            text = f"{load:.0f} riders aboard{_ESTIMATED_SUFFIX * load_estimated}; {text}"
        if isfinite(follower_load):
            text += f"; the next bus carries {follower_load:.0f}{_ESTIMATED_SUFFIX * follower_load_estimated}"
    return text


_REASON_FIELDS = tuple(signature(_format_reason).parameters)  # fields of Advice
