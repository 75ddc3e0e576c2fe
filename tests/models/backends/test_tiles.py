import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from unbunch.models.backends.intrinsics import HAS_AVX2, TILE_COLUMNS, TILE_ROWS
from unbunch.models.backends.tiles import MAX_OPERAND, multiply_matrix, pack_matrix


@numba.njit
def compute_product(inputs, matrix, sums):
    multiply_matrix(inputs, 16, matrix, np.zeros(len(inputs), np.int32), sums)
    return sums


@pytest.mark.parametrize("width", [16, 144])
def test_the_product_is_exact_up_to_the_largest_values(width):
    generator = np.random.default_rng(0)
    inputs, weights = (
        generator.integers(-MAX_OPERAND, MAX_OPERAND + 1, shape, np.int16)
        for shape in ((2 * TILE_ROWS, 16 + width), (2 * TILE_COLUMNS, width))
    )
    inputs[0], weights[0], inputs[1], weights[1] = MAX_OPERAND, MAX_OPERAND, -MAX_OPERAND, -MAX_OPERAND
    expected = (inputs[:, 16:].astype(np.int64) @ weights.T).astype(np.int32)
    assert (compute_product(inputs, pack_matrix(weights), np.zeros_like(expected)) == expected).all()


@pytest.mark.skipif(not HAS_AVX2, reason="needs AVX2")
def test_product_is_exact_with_only_avx2():
    avx2_environment = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "largest"]
    assert subprocess.run(command, env=os.environ | avx2_environment).returncode == 0
