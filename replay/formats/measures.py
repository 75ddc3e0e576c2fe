"""Reads distances in metres, and loads in passengers."""

import re

import numpy as np
import pyarrow as pa

from ..tables.cells import convert_mask, map_labels
from ..tables.rows import FieldRows
from . import vocabulary

METRES_PER_UNIT = {r"\bkm\b|公里|千米": 1000.0, r"\b(ft|feet)\b": 0.3048, r"\b(mi|miles?)\b": 1609.344}


def read_distances(rows: FieldRows) -> np.ndarray:
    """Return `distance_to_stop` in metres, converted from the unit in its header."""
    header = rows.context.headers.get("distance_to_stop", "").lower().replace("_", " ")
    metres = next((metres for unit, metres in METRES_PER_UNIT.items() if re.search(unit, header)), 1.0)
    return mask_outside_range(rows.read_numbers("distance_to_stop") * metres, -1e6, 1e6)


def read_loads(rows: FieldRows) -> dict[str, np.ndarray | pa.Array]:
    """Return `load`, and `load_estimated` if any load is not a count."""
    if not any(name in rows for name in ("load", "occupancy", "occupancy_percentage")):
        return {}
    load = counts = mask_outside_range(rows.read_numbers("load"), 0, 5000)
    occupancy_ratio = mask_outside_range(rows.read_numbers("occupancy_percentage"), 0, 300) / 100
    load = np.where(np.isnan(load), occupancy_ratio * vocabulary.FULL_LOAD, load)
    if "occupancy" in rows:
        allow_codes = "status" in rows.context.headers.get("occupancy", "status").lower()
        class_loads = vocabulary.parse_occupancy(rows.cells["occupancy"], allow_codes).to_numpy(zero_copy_only=False)
        load = np.where(np.isnan(load), class_loads, load)
    is_estimated = np.isnan(counts)
    if "load_estimated" in rows:
        flags = map_labels(rows.cells["load_estimated"], lambda flag: flag.lower() in ("true", "1"), pa.bool_())
        is_estimated |= convert_mask(flags)
    is_estimated &= ~np.isnan(load)
    if not is_estimated.any():
        return {"load": load}
    return {"load": load, "load_estimated": pa.array(is_estimated, mask=~is_estimated)}


def mask_outside_range(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return `values` with NaN outside [`low`, `high`]: feeds write -1 or 9999 for unknown."""
    return np.where((values >= low) & (values <= high), values, np.nan)
