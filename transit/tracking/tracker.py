"""The tracking stage."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..jit import create_settings_record
from ..network.index import NetworkIndex
from ..pings import REJECTED_SCHEMA, Batch
from ..records import Rows
from ..rejections import format_json_rows
from ..settings import TrackingSettings
from ..state import CompositeState, State, copy_rows, create_default_row
from .encoding import PingEncoder
from .kernel import track_pings
from .records import (
    DUPLICATE,
    OUTCOME_NAMES,
    EncodedPing,
    Fix,
    OutputCounts,
    StopEvent,
    Track,
    TrackerOutput,
    TrackerState,
    VehicleState,
)
from .vehicle_slots import VehicleSlots

_NAN_FIELDS = ("lat", "lon", "previous_lat", "previous_lon", "jump_lat", "jump_lon", "speed", "poll_s", "fix_s")
_TIME_FIELDS = ("last_seen_at", "ping_times", "moved_at", "located_at", "previous_at", "unmatched_at")
_DEFAULT_VEHICLE = create_default_row(
    VehicleState.dtype, **dict.fromkeys(_NAN_FIELDS, np.nan), **dict.fromkeys(_TIME_FIELDS, -np.inf)
)


@dataclass(frozen=True)
class TrackingResult:
    """The tracker's output for one batch. Indexes refer to `network_index`, and `vehicle` fields to `vehicle_ids`."""

    network_index: NetworkIndex
    stream_time: float
    fixes: Rows[Fix]  # in the order of the pings
    arrivals: Rows[StopEvent]  # emitted as soon as the arrival is known
    stop_events: Rows[StopEvent]  # emitted when the visit ends
    vehicle_ids: pa.Array  # the id in each slot; a slot is reused after its vehicle has timed out
    trip_ids: pa.Array  # the feed's trip id for each fix
    duplicate_count: int
    rejected: pa.Table  # by the reader or by the tracker
    conditions: pa.Table
    pings: pa.Table | None = None  # the rows that `Fix.ping` refers to; prediction frames do not carry them


class Tracker:
    """Locates pings on the network's patterns, and derives arrivals and stop events."""

    def __init__(self, settings: TrackingSettings) -> None:
        self._settings = create_settings_record(settings)
        self._vehicle_slots = VehicleSlots()
        self._encoder: PingEncoder | None = None
        self._vehicle_state = State(
            vehicles=_DEFAULT_VEHICLE,
            tracks=create_default_row(Track.dtype, pattern=-1),
            candidates=create_default_row(Track.dtype, pattern=-1),
            visits=create_default_row(StopEvent.dtype, journey=-1),
        ).declare_changes(stored_as={"tracks": "runs"})
        self.state = CompositeState(fleet=self._vehicle_slots, memory=self._vehicle_state)

    def process_batch(self, batch: Batch, network_index: NetworkIndex) -> TrackingResult:
        """Track the pings of `batch` in order, and time out vehicles up to its `stream_time`."""
        if not self._encoder or self._encoder.network_index is not network_index:
            self._encoder = PingEncoder(network_index)
        pings = self._encoder.encode_pings(batch.pings, self._vehicle_slots)
        slot_count = len(self._vehicle_slots)
        state = TrackerState(*(self._vehicle_state.get_rows(name, slot_count) for name in TrackerState._fields))
        output = self._run_kernel(network_index, state, pings, batch.stream_time)
        counts = output.counts[0]
        fixes = output.fixes[: counts["fixes"]]
        vehicle_ids = self._vehicle_slots.vehicle_ids
        self._vehicle_slots.release_slots(np.flatnonzero(state.vehicles["last_seen_at"] == -np.inf))
        return TrackingResult(
            network_index=network_index,
            stream_time=batch.stream_time,
            fixes=fixes,
            arrivals=output.arrivals[: counts["arrivals"]],
            stop_events=output.stop_events[: counts["stop_events"]],
            vehicle_ids=vehicle_ids,
            trip_ids=batch.pings["trip"].take(fixes["ping"]).combine_chunks(),
            duplicate_count=int(np.count_nonzero(pings["outcome"] == DUPLICATE)),
            rejected=_collect_rejected(batch, pings["outcome"]),
            conditions=batch.conditions,
            pings=batch.pings,
        )

    def _run_kernel(
        self, network_index: NetworkIndex, state: TrackerState, pings: Rows[EncodedPing], stream_time: float
    ) -> TrackerOutput:
        """Run `track_pings` to completion, doubling the event arrays whenever they fill."""
        max_step_events = 4 * network_index.max_stop_count + 4  # one ping can finish a journey and start another
        events = [StopEvent.create_rows(len(pings) // 2 + 2 * max_step_events) for _ in range(2)]
        counts, fixes = OutputCounts.create_rows(1), Fix.create_rows(len(pings))
        arrays, default_vehicle, step_index = network_index.arrays, _DEFAULT_VEHICLE[0], 0
        while True:
            output = TrackerOutput(counts, fixes, *events)
            step_index = track_pings(
                arrays, state, output, pings, step_index, stream_time, max_step_events, default_vehicle, self._settings
            )
            if step_index == len(pings) + len(state.vehicles):
                return output
            events = [copy_rows(rows, StopEvent.create_rows(2 * len(rows))) for rows in events]


def _collect_rejected(batch: Batch, outcomes: np.ndarray) -> pa.Table:
    """Return the reader's rejected rows, followed by the pings whose `outcomes` are rejections."""
    rows = np.flatnonzero(outcomes > DUPLICATE)
    if not len(rows):
        return batch.rejected
    pings = batch.pings.take(rows)
    columns = [
        pings["source"].cast(pa.string()),
        pings["row"],
        pa.array(OUTCOME_NAMES).take(outcomes[rows]),
        format_json_rows(pings.drop_columns(["source", "row"])),
    ]
    return pa.concat_tables([batch.rejected, pa.table(columns, schema=REJECTED_SCHEMA)])
