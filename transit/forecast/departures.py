"""Predicts when a bus will leave a terminal, from the recent departures there.

A bus is *ready* at the later of its scheduled departure and its arrival plus a minimum layover. With no schedule, it
is ready on arrival. Each direction keeps a sample of how long after that its buses really left.
"""

import math
from typing import Annotated

import numpy as np

from ..jit import compile_step
from ..records import Float32, Int32, Record
from ..state import create_default_row

SAMPLE_COUNT = 24
MAX_LAYOVER_S = 2700.0  # a bus that stands for longer has gone out of service
MIN_OVERDUE_WAIT_S = 30.0
OVERDUE_WAIT_RATIO = 0.4  # a bus that is later than every sample is expected to wait this ratio of that again
LEARNING_RATE, MAX_STEP_S = 0.3, 10.0  # of the minimum layover
TIGHT_LAYOVER_S = 120.0  # with less scheduled layover left than this, a driver takes only the minimum


class DelaySample(Record):
    """The latest departure delays in seconds: in a ring buffer, and sorted."""

    recent_s: Annotated[np.ndarray, "f4", SAMPLE_COUNT]
    sorted_s: Annotated[np.ndarray, "f4", SAMPLE_COUNT]
    next_index: Int32
    min_layover_s: Float32  # a running median, for the scheduled sample only


def _create_prior(delays_s: np.ndarray, min_layover_s: float) -> np.ndarray:
    # The stride interleaves the quantiles, so that the prior is replaced evenly.
    recent_s = delays_s[np.arange(SAMPLE_COUNT) * 7 % SAMPLE_COUNT]
    return create_default_row(DelaySample.dtype, recent_s=recent_s, sorted_s=delays_s, min_layover_s=min_layover_s)


_QUANTILES = (np.arange(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT
PRIOR_SCHEDULED_DELAYS = _create_prior(np.interp(_QUANTILES, (0, 0.1, 0.5, 0.9, 1), (-90, -20, 40, 200, 480)), 120)
PRIOR_LAYOVERS = _create_prior(np.interp(_QUANTILES, (0, 0.1, 0.5, 0.9, 1), (20, 90, 420, 1000, 1500)), 0)


@compile_step
def get_min_layover_s(sample: DelaySample, scheduled_layover_s: float) -> float:
    """Return the layover of a late bus. It is no longer than `scheduled_layover_s`, so none where trips run through."""
    return max(scheduled_layover_s, 0.0) if scheduled_layover_s < sample.min_layover_s else float(sample.min_layover_s)


@compile_step
def compute_ready_time(scheduled_at: float, arrived_at: float, min_layover_s: float) -> float:
    """Return when a bus is ready to depart. One of `scheduled_at` and `arrived_at` may be NaN."""
    if math.isnan(arrived_at):
        return scheduled_at
    return arrived_at if math.isnan(scheduled_at) else max(scheduled_at, arrived_at + min_layover_s)


@compile_step
def observe_departure(
    sample: DelaySample, scheduled_at: float, due_at: float, arrived_at: float, departed_at: float
) -> None:
    """Add a departure to `sample`, in place of its oldest. `due_at` is the scheduled arrival, or NaN."""
    min_layover_s = get_min_layover_s(sample, scheduled_at - due_at)
    delay_s = np.float32(departed_at - compute_ready_time(scheduled_at, arrived_at, min_layover_s))
    if not abs(delay_s) < MAX_LAYOVER_S:
        return
    if scheduled_at - arrived_at < TIGHT_LAYOVER_S and min_layover_s == sample.min_layover_s:
        error_s = delay_s - sample.sorted_s[SAMPLE_COUNT // 2]
        step_s = min(max(LEARNING_RATE * error_s, -MAX_STEP_S), MAX_STEP_S)
        sample.min_layover_s = max(sample.min_layover_s + step_s, 0.0)
    index = 0
    while sample.sorted_s[index] != sample.recent_s[sample.next_index]:
        index += 1
    while index > 0 and sample.sorted_s[index - 1] > delay_s:
        sample.sorted_s[index] = sample.sorted_s[index - 1]
        index -= 1
    while index < SAMPLE_COUNT - 1 and sample.sorted_s[index + 1] < delay_s:
        sample.sorted_s[index] = sample.sorted_s[index + 1]
        index += 1
    sample.sorted_s[index] = sample.recent_s[sample.next_index] = delay_s
    sample.next_index = (sample.next_index + 1) % SAMPLE_COUNT


@compile_step
def predict_delay(sample: DelaySample, elapsed_s: float) -> tuple[float, float, float]:
    """Return the 10th, 50th and 90th percentile of the delay of a bus that has been ready for `elapsed_s`.

    `elapsed_s` is negative until the bus is ready. Only the sampled delays that it has not yet exceeded count.
    """
    first = 0
    while first < SAMPLE_COUNT and sample.sorted_s[first] <= elapsed_s:
        first += 1
    count = SAMPLE_COUNT - first
    if count < 3:
        wait_s = max(MIN_OVERDUE_WAIT_S, OVERDUE_WAIT_RATIO * (elapsed_s - sample.sorted_s[SAMPLE_COUNT // 2]))
        return elapsed_s + 0.2 * wait_s, elapsed_s + wait_s, elapsed_s + 3 * wait_s
    return (
        float(sample.sorted_s[first + count // 12]),
        0.5 * (sample.sorted_s[first + (count - 1) // 2] + sample.sorted_s[first + count // 2]),
        float(sample.sorted_s[SAMPLE_COUNT - 1 - count // 12]),
    )
