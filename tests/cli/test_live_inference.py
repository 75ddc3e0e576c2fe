import pytest

from tests.support.assertions import read_sorted_table
from tests.support.feeds import build_fleet_response, serve_responses
from unbunch.streams.runners.live import LiveRun

POLL_COUNT = 42


def run_live(unbunch, output_directory, poll_counts):
    with serve_responses([build_fleet_response(poll) for poll in range(POLL_COUNT)]) as (url, _):
        for poll_count in poll_counts:
            result = unbunch("live", url, "--out", output_directory, "--interval", 0.001, "--polls", poll_count)
            assert result.code == 0, result.err


@pytest.mark.parametrize("has_final_checkpoint", [True, False], ids=["stopped", "killed"])
def test_five_restarts_while_routes_are_learned_change_no_output(unbunch, tmp_path, monkeypatch, has_final_checkpoint):
    run_live(unbunch, tmp_path / "expected", [POLL_COUNT])
    with monkeypatch.context() as patch:
        if not has_final_checkpoint:
            checkpoint, finish = LiveRun._write_checkpoint, LiveRun.finish_run

            def finish_without_checkpoint(run):
                patch.setattr(LiveRun, "_write_checkpoint", lambda run: None)
                report = finish(run)
                patch.setattr(LiveRun, "_write_checkpoint", checkpoint)
                return report

            patch.setattr(LiveRun, "finish_run", finish_without_checkpoint)
        run_live(unbunch, tmp_path / "actual", [7] * 6)
    assert len(read_sorted_table(tmp_path / "expected", "stop_events")) > 10
    for name in ("stop_events", "headways"):
        assert read_sorted_table(tmp_path / "actual", name).equals(read_sorted_table(tmp_path / "expected", name))
    assert (tmp_path / "actual/network.bin").read_bytes() == (tmp_path / "expected/network.bin").read_bytes()
