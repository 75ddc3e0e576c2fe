"""A day's hourly weather, and its effect on travel and dwell times."""

import numpy as np
import pyarrow as pa

from ..transit.conditions import CONDITION_SCHEMA
from ..transit.pings import build_table
from ..transit.timestamps import to_timestamps

HOUR_COUNT = 48
WEATHER_TYPES = np.array(["clear", "cloudy", "light rain", "heavy rain"])
TRAVEL_FACTORS = np.array([1.0, 1.0, 1.12, 1.3])
DWELL_FACTORS = np.array([1.0, 1.0, 1.2, 1.45])
HUMIDITY_PERCENT = np.array([40.0, 60.0, 85.0, 95.0])
VISIBILITY_KM = np.array([25.0, 15.0, 6.0, 2.0])
COMPASS_POINTS = np.array(["N", "NE", "E", "SE", "S", "SW", "W", "NW"])
HOURLY_CHANGE_PROBABILITY = 0.4


class DailyWeather:
    """The weather type for each hour after midnight. `rain_ratio` is the expected ratio of hours with rain."""

    def __init__(self, rain_ratio: float, rng: np.random.Generator) -> None:
        interval_types = rng.choice(
            len(WEATHER_TYPES),
            HOUR_COUNT,
            p=[0.6 * (1 - rain_ratio), 0.4 * (1 - rain_ratio), 0.6 * rain_ratio, 0.4 * rain_ratio],
        )
        intervals = (rng.random(HOUR_COUNT) < HOURLY_CHANGE_PROBABILITY).cumsum()
        self.type_indices = interval_types[intervals - intervals[0]]
        self.noise = rng.normal(size=(HOUR_COUNT, 3))

    def get_type_indices(self, seconds: np.ndarray) -> np.ndarray:
        """Return the index into `WEATHER_TYPES` at each of `seconds` after midnight."""
        return self.type_indices[(seconds // 3600).astype(int).clip(0, HOUR_COUNT - 1)]

    def build_reports(self, midnight: float, start_s: float, end_s: float) -> pa.Table:
        """Return hourly weather reports from `start_s` to `end_s` after `midnight`."""
        hours = np.arange(max(int(start_s // 3600), 0), min(int(end_s // 3600) + 1, HOUR_COUNT))
        type_indices, noise = self.type_indices[hours], self.noise[hours]
        return build_table(
            CONDITION_SCHEMA,
            {
                "time": to_timestamps(midnight + 3600.0 * hours),
                "weather": WEATHER_TYPES[type_indices],
                "temperature": (12 - 6 * np.cos((hours - 3) * np.pi / 12) - type_indices + noise[:, 0]).round(1),
                "humidity": np.minimum(HUMIDITY_PERCENT[type_indices] + 3 * noise[:, 1], 100).round(),
                "wind_speed": abs(2 + type_indices + noise[:, 2]).round(1),
                "wind_direction": COMPASS_POINTS[(self.noise[:, 2].cumsum()[hours] // 1).astype(int) % 8],
                "visibility": VISIBILITY_KM[type_indices],
            },
        )
