"""Part of step 5: finds the labels by which the feed refers to a pattern.

Input: the pings of one pattern. Output: its direction labels and pattern labels.
"""

import numpy as np

from .traces import Traces


def is_pattern_label(label: str, route: str) -> bool:
    """Return whether `label`, from the direction column, identifies a pattern, as 5_0_5A does on route 5."""
    return route in label and len(label) > len(route) + 2


def collect_labels(traces: Traces, rows: np.ndarray) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the direction labels and the pattern labels of the pings in `rows`."""
    directions = traces.list_labels("direction", rows)
    patterns = tuple(label for label in directions if is_pattern_label(label, traces.route))
    directions = tuple(label for label in directions if label not in patterns)
    return directions, traces.list_labels("pattern", rows) + patterns
