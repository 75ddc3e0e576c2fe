"""All process-wide state: garbage collection, GIL switching, signal handlers, logging and OpenMP variables.

Only entry points and commands call these functions. Library code never changes such state.
"""

import atexit
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SHUTDOWN_TIMEOUT_S = 30  # with the broker down, a Kafka service's final checkpoint would block forever
SILENCED_LOGGERS = ("kafka", "aiokafka", "faust", "mode", "asyncio")


def configure_process() -> None:
    """Tune memory management, and make SIGTERM raise KeyboardInterrupt as Ctrl-C does."""
    # Imports and fetches allocate many objects and few cycles, so collections would dominate a short run.
    gc.set_threshold(200_000)
    atexit.register(_skip_final_gc)
    # Freeing a block this large raises glibc's mmap threshold, so a batch's memory is reused without page faults.
    bytes(30 * 2**20)
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _skip_final_gc() -> None:
    # PyTorch's extensions would report every uncollected object as leaked.
    if "torch" not in sys.modules:
        gc.freeze()


def configure_openmp() -> None:
    """Make PyTorch's idle threads sleep. Call before importing PyTorch, which reads the variable once.

    By default they spin, and on a busy machine starve the thread that they wait for.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def configure_training_process() -> None:
    """Limit the demo's training process to half of the cores, and leave Ctrl-C to its parent, which terminates it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["OMP_NUM_THREADS"] = str(max((os.cpu_count() or 2) // 2, 1))


def configure_gil_switching() -> None:
    """Keep HTTP server threads from delaying the engine.

    NumPy releases the GIL about 200 times per batch. By default, a busy server thread would hold it for 5 ms each time.
    """
    sys.setswitchinterval(0.0001)


def configure_service_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("unbunch").setLevel(logging.INFO)
    # These log every retry while a broker is down. Permanent failures surface as exceptions.
    for library in SILENCED_LOGGERS:
        logging.getLogger(library).setLevel(logging.CRITICAL)
    threading.excepthook = _report_thread_error


def _report_thread_error(error: threading.ExceptHookArgs) -> None:
    from asyncio import CancelledError  # a slow import, which --help does not need

    # With no broker, closing aiokafka's consumer lets a CancelledError escape on Faust's consumer thread.
    if error.exc_type is not CancelledError:
        threading.__excepthook__(error)


@contextmanager
def handle_stop_signals(stop_event: threading.Event, timeout_s: float | None = None) -> Iterator[None]:
    """Set `stop_event` at the first SIGINT or SIGTERM, so that work can end between batches.

    KeyboardInterrupt is raised at a second signal, or if the context is still open `timeout_s` after the first.
    """
    exit_event = threading.Event()

    def request_stop() -> None:
        stop_event.set()
        if not exit_event.wait(timeout_s):
            os.kill(os.getpid(), signal.SIGINT)

    def handle_signal(*_: object) -> None:
        if stop_event.is_set():
            raise KeyboardInterrupt
        # Setting an event takes a lock that the interrupted thread may hold.
        threading.Thread(target=request_stop, daemon=True).start()

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in STOP_SIGNALS if is_main_thread}
    try:
        yield
    finally:
        exit_event.set()
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
