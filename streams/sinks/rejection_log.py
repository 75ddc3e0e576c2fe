"""A sink that logs the start and the end of a mass rejection of pings."""

from collections import Counter
from collections.abc import Callable

from ...transit.rejection_rate import USABLE, RejectionWindow, evaluate_ping_counts
from ..engine import BatchResult, Sink

REPEAT_INTERVAL_S = 3600.0


class RejectionLog(Sink):
    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify, self._window = notify, RejectionWindow()
        self._logged_reason: str | None = None
        self._logged_at = 0.0

    def write_result(self, result: BatchResult) -> None:
        self._window.add_result(result.tracking)
        self.log_ping_counts(self._window.get_ping_counts(), result.tracking.stream_time)

    def log_ping_counts(self, ping_counts: Counter[str], stream_time: float) -> None:
        """Evaluate recent `ping_counts`, keyed by USABLE or by rejection reason, and log any change."""
        if rejection := evaluate_ping_counts(ping_counts):
            if rejection.reason != self._logged_reason or abs(stream_time - self._logged_at) >= REPEAT_INTERVAL_S:
                self._notify(f"Most pings are being rejected: {rejection.format_message()}.")
                self._logged_reason, self._logged_at = rejection.reason, stream_time
        elif self._logged_reason and ping_counts[USABLE]:
            self._notify("Pings are being accepted again.")
            self._logged_reason = None
