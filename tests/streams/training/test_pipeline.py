"""Resource bounds of training, on a long archive and on a busy machine."""

import os
import subprocess
import sys

import numpy as np
import pytest

from unbunch.streams.training.pipeline import WEEK_S, choose_validation_end


@pytest.mark.parametrize(("pings_per_minute", "weeks"), [(5000, 1), (100, 1), (60, 2), (10, np.inf)])
def test_validation_spans_full_weeks_until_a_million_pings(pings_per_minute, weeks):
    minutes = np.arange(0, 20 * WEEK_S, 60.0)
    end = choose_validation_end(minutes, np.full(len(minutes), pings_per_minute), 16 * WEEK_S)
    assert end == (16 + weeks) * WEEK_S


@pytest.mark.skipif(sys.platform != "linux", reason="reads the settings of GNU OpenMP")
def test_openmp_threads_do_not_spin():
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    script = "from unbunch.cli.process import configure_openmp; configure_openmp(); import torch"
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=environment | {"OMP_DISPLAY_ENV": "VERBOSE"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "GOMP_SPINCOUNT = '0'" in result.stderr
