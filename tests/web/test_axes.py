import numpy as np
import pytest

from tests.support.synthetic import build_pattern
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.network.model import Network
from unbunch.web.axes import DirectionAxes


def project_positions(patterns, index, *positions):
    return DirectionAxes(NetworkIndex(Network(patterns))).project_positions(
        np.full(len(positions), index), np.array(positions, float)
    )


def test_short_turn_and_branch_project_onto_full_pattern():
    short = build_pattern([(500, 0), (1500, 0)], [("B", 0), ("C", 500), ("D", 1000)], id="short")
    full = build_pattern([(0, 0), (1500, 0)], [("A", 0), ("B", 500), ("C", 1000), ("D", 1500)], id="full")
    branch = build_pattern([(0, 0), (500, 0), (500, 900)], [("A", 0), ("B", 500), ("X", 1400)], id="branch")
    assert project_positions((short, full, branch), 0, 0, 250).tolist() == [500, 750]
    assert project_positions((short, full, branch), 2, 250, 1000) == pytest.approx([250, np.nan], nan_ok=True)


def test_ring_positions_wrap_each_lap():
    ring = build_pattern([(0, 0), (500, 0), (500, 500), (0, 500), (0, 0)], [("A", 0), ("B", 1000)], ring=True)
    assert project_positions((ring,), 0, 1900, 2100).tolist() == [1900, 100]
