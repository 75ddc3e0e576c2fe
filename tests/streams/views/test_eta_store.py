import numpy as np

from unbunch.streams.views.eta_store import CAPACITY_RATIO, EtaStore
from unbunch.transit.forecast.records import TripEtas


def test_every_version_keeps_its_rows_and_the_buffer_stays_bounded():
    random, store, expected, versions = np.random.default_rng(0), EtaStore(), [[]] * 6, []
    for step in range(200):
        slots, counts = random.choice(6, 2, replace=False), random.integers(0, 5, 3)
        etas = TripEtas.create_empty(3, counts.sum())
        etas.offsets[1:], etas.stop[:] = counts.cumsum(), step * 100 + np.arange(counts.sum())
        fix_indexes = np.full(6, -1)
        fix_indexes[slots] = 2, 0
        store, expected = store.replace_rows(etas, fix_indexes), list(expected)
        expected[slots[1]], _, expected[slots[0]] = (rows.tolist() for rows in np.split(etas.stop, etas.offsets[1:3]))
        versions.append((store, expected))
    for store, expected in versions:
        assert [store.get_rows(np.array([slot]))["stop"].tolist() for slot in range(6)] == expected
        assert len(store.buffer) <= CAPACITY_RATIO * 6 * 4
