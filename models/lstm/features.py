"""The LSTM's input: distance, speed, hour and weekday at each of a vehicle's last three pings."""

from typing import Annotated

import numpy as np

from ...transit.jit import compile_kernel
from ...transit.prediction.etas import Etas
from ...transit.records import Int32, Int64, Record, Rows
from ...transit.schema import declare_changes
from ...transit.state import State, create_default_row
from ...transit.timestamps import to_local_seconds
from ...transit.tracking.records import Fix
from ...transit.tracking.tracker import TrackingResult
from ..link_statistics import get_weekdays

WINDOW_LENGTH = 3
FEATURE_COUNT, EMBEDDING_WIDTH, HIDDEN_WIDTH = 6, 8, 128
DISTANCE, SPEED, HOUR, WEEKDAY = 0, 1, slice(2, 4), slice(4, 6)
MAX_Z_SCORE = 7.99


class LstmWindow(Record):
    """The features of a vehicle's latest pings on one journey, oldest first."""

    journey: Int64
    ping_count: Int32
    features: Annotated[np.ndarray, "f4", (WINDOW_LENGTH, FEATURE_COUNT)]


declare_changes(LstmWindow.dtype, stored_as={"ping_count": "pings"})


def build_cyclic_encoding(period: int) -> np.ndarray:
    """Return the sine and cosine of `period` equally spaced angles, as [period, 2]."""
    angles = 2 * np.pi * np.arange(period) / period
    return np.column_stack((np.sin(angles), np.cos(angles))).astype(np.float32)


HOUR_ENCODING, WEEKDAY_ENCODING = build_cyclic_encoding(24), build_cyclic_encoding(7)
_WEEK_FEATURES = np.array(
    [(0, 0, *hour, *weekday) for weekday in WEEKDAY_ENCODING for hour in HOUR_ENCODING], np.float32
)


def compute_features(distance: np.ndarray, speed: np.ndarray, local_s: np.ndarray) -> np.ndarray:
    """Return the features [ping, FEATURE_COUNT] of single pings. `local_s` is wall-clock time."""
    features = _WEEK_FEATURES.take(24 * get_weekdays(local_s) + local_s.astype(np.int64) // 3600 % 24, axis=0)
    features[:, DISTANCE], features[:, SPEED] = distance, speed
    return features


def standardise_windows(windows: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Return the clipped z-scores of `windows`. An unknown speed counts as the mean."""
    scaled = ((windows - mean) / deviation).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
    scaled[np.isnan(scaled)] = 0
    return scaled


@compile_kernel
def _advance_windows(
    recent: Rows[LstmWindow],
    fixes: Rows[Fix],
    etas: Etas,
    features: np.ndarray,
    windows: np.ndarray,
    selected: np.ndarray,
) -> int:
    """Write each full window to `windows` and its fix index to `selected`, and return their count."""
    count = 0
    for index in range(len(fixes)):
        fix = fixes[index]
        window = recent[fix.vehicle]
        if window.journey != fix.journey:
            window.journey, window.ping_count = fix.journey, 0
        if fix.stop < 0:
            continue
        window.ping_count = min(window.ping_count + 1, WINDOW_LENGTH)
        for ping in range(WINDOW_LENGTH):
            for feature in range(FEATURE_COUNT):
                value = window.features[ping + 1, feature] if ping < WINDOW_LENGTH - 1 else features[index, feature]
                window.features[ping, feature] = windows[count, ping, feature] = value
        if window.ping_count == WINDOW_LENGTH and etas.offsets[index + 1] > etas.offsets[index]:
            selected[count] = index
            count += 1
    return count


class LstmWindowBuilder:
    """Maintains a sliding window of features for each vehicle."""

    def __init__(self, timezone: str | None) -> None:
        self._timezone = timezone  # None for the zone of the run
        self.state = State(recent=create_default_row(LstmWindow.dtype, journey=-1))

    def build_windows(self, tracking: TrackingResult, etas: Etas) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the fixes that have an ETA and a full window on one journey, and their windows."""
        fixes = tracking.fixes
        local_s = to_local_seconds(fixes["time"], self._timezone or tracking.network_index.network.timezone)
        features = compute_features(fixes["distance"], fixes["speed"], local_s)
        windows = np.empty((len(fixes), WINDOW_LENGTH, FEATURE_COUNT), np.float32)
        recent, selected = self.state.get_rows("recent", len(tracking.vehicle_ids)), np.empty(len(fixes), np.int64)
        count = _advance_windows(recent, fixes, etas, features, windows, selected)
        return selected[:count], windows[:count]
