from typing import Annotated

import numpy as np

from unbunch.transit.records import Bool, Float64, Int32, Record


class Position(Record):
    is_valid: Bool
    time: Float64


class Trail(Position):
    count: Int32
    points: Annotated[np.ndarray, "f4", (2, 3)]


def test_dtype_has_inherited_then_declared_fields_at_aligned_offsets():
    offsets = {name: Trail.dtype.fields[name][1] for name in Trail.dtype.names}
    assert offsets == {"is_valid": 0, "time": 8, "count": 16, "points": 20}
    assert Position.dtype.names == ("is_valid", "time")


def test_create_rows_returns_zeros_with_array_fields():
    points = Trail.create_rows(4)["points"]
    assert (points.shape, points.dtype, points.any()) == ((4, 2, 3), np.float32, False)
