"""The timings and condition reports that the features of a future tick can depend on."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ...transit.arrow import serialize_table
from ...transit.conditions import CONDITION_SCHEMA, drop_expired_reports
from ...transit.records import Rows
from ...transit.schema import dump_rows, load_rows
from .continuous_features import LOOKBACK_BUSES, MAX_AGE_S
from .series import WINDOW_TICKS, GraphTask
from .timings import SiteTiming, concatenate_timings

MAX_LOOKBACK_S = (WINDOW_TICKS + 1) * GraphTask.TRAVEL.step_s  # no future window starts further behind the stream time


class RecentObservations:
    def __init__(self) -> None:
        self.timings = SiteTiming.create_rows(0)
        self.conditions = CONDITION_SCHEMA.empty_table()
        self._next_eviction_at = -np.inf

    def add_observations(self, timings: Rows[SiteTiming], conditions: pa.Table) -> None:
        self.timings = concatenate_timings([self.timings, timings])
        if len(conditions):
            self.conditions = pa.concat_tables([self.conditions, conditions]).sort_by("time")

    def evict_expired(self, stream_time: float) -> None:
        """Drop only rows that no feature can depend on, so that results do not depend on when this is called."""
        if stream_time < self._next_eviction_at:
            return
        self._next_eviction_at, earliest = stream_time + GraphTask.TRAVEL.step_s, stream_time - MAX_LOOKBACK_S
        self.conditions = drop_expired_reports(self.conditions, earliest)
        timings = self.timings[self.timings["known_at"] >= earliest - MAX_AGE_S]
        timings = timings[np.lexsort([timings[name] for name in ("seconds", "start", "known_at", "site", "kind")])]
        later, rows = timings[LOOKBACK_BUSES:], timings[:-LOOKBACK_BUSES]
        is_same_site = (later["kind"] == rows["kind"]) & (later["site"] == rows["site"])
        superseded = np.flatnonzero(is_same_site & (later["known_at"] <= earliest))
        self.timings = SiteTiming.cast_rows(np.delete(timings, superseded))

    def create_snapshot(self) -> dict[str, np.ndarray]:
        return {"timings": dump_rows(self.timings.copy()), "conditions": serialize_table(self.conditions)}

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self.timings = SiteTiming.cast_rows(load_rows(snapshot["timings"], SiteTiming.dtype))
        self.conditions = pa.ipc.open_stream(snapshot["conditions"].tobytes()).read_all()
        self._next_eviction_at = -np.inf
