import os
import signal
import time
from threading import Event

import pytest

from unbunch.cli.process import handle_stop_signals


@pytest.mark.parametrize(
    ("command", "expected"),
    [*((name, "PASSIVE") for name in ("train", "backtest", "demo", "simulate")), ("replay", None)],
)
def test_only_training_commands_set_openmp_wait_policy(unbunch, monkeypatch, command, expected):
    monkeypatch.setenv("OMP_WAIT_POLICY", "")  # so that the original value is restored afterwards
    monkeypatch.delenv("OMP_WAIT_POLICY")
    assert unbunch(command, "--help").code == 0
    assert os.getenv("OMP_WAIT_POLICY") == expected


def test_first_signal_sets_stop_event_and_second_raises():
    stop_event, previous_handler = Event(), signal.getsignal(signal.SIGTERM)
    with handle_stop_signals(stop_event):
        signal.raise_signal(signal.SIGTERM)
        assert stop_event.wait(10)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == previous_handler


def test_shutdown_timeout_raises_keyboard_interrupt():
    stop_event = Event()
    with pytest.raises(KeyboardInterrupt), handle_stop_signals(stop_event, timeout_s=0.05):
        signal.raise_signal(signal.SIGTERM)
        time.sleep(5)
    assert stop_event.is_set()
