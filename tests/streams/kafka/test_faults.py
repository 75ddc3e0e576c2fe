"""The short version of `python -m tests.faults`."""

import pytest

from tests.faults import FAULTS, FaultHarness
from tests.support import fault_injection
from tests.support.interlining import write_interlined_feed


@pytest.fixture(scope="module")
def harness(broker, city, tmp_path_factory):
    client = {"session_s": 2, "checkpoint_s": 0.5, "folder_checkpoint_s": 2}
    directory = tmp_path_factory.mktemp("faults")
    gtfs = write_interlined_feed(city.history, directory / "feed")
    return FaultHarness(broker, directory, [city.archive], city.model, 2, client, gtfs)


def test_outputs_are_unchanged_by_every_fault_type(harness):
    harness.run_with_faults(FAULTS, seed=1, duration_s=45, pause_s=1.5)
    assert harness.statistics.faults.keys() == FAULTS.keys()


def test_harness_detects_broken_checkpoints(harness):
    with pytest.raises(AssertionError, match=r"stop_events (has|differ)"):
        harness.run_with_faults(
            ["kill_worker"] * 3, 2, 12, 1.5, patches=[fault_injection.omit_vehicles_from_checkpoints]
        )
