"""The latest state of every bus: its position, gaps, advice and ETAs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from ...transit.control.controller import DEFAULT_SPACING
from ...transit.control.records import Advice, Situation, Spacing
from ...transit.jit import compile_kernel
from ...transit.records import Rows
from ...transit.schema import dump_rows
from ...transit.state import State, copy_rows, create_default_row
from ...transit.tracking.records import RUNNING, STARTING, Fix
from ..engine import BatchResult
from .early_visits import EarlyVisitLog
from .eta_store import EtaStore

MAX_PENDING_RESULTS = 8

ArrayT = TypeVar("ArrayT", bound=np.ndarray)

# The arrays that checkpoints store. The next ping of each bus restores the others.
_STORED_DEFAULTS = {
    "fixes": create_default_row(Fix.dtype, route=-1),
    "situations": create_default_row(Situation.dtype),
    "advice": create_default_row(Advice.dtype, journey=-1),
    "last_bus_at": np.full(1, -np.inf),
}


class BusTable(NamedTuple):
    """Read-only arrays, indexed by vehicle slot. The defaults are empty."""

    fixes: Rows[Fix] = Fix.create_rows(0)
    situations: Rows[Situation] = Situation.create_rows(0)
    advice: Rows[Advice] = Advice.create_rows(0)
    last_bus_at: np.ndarray = np.zeros(0)  # by route: the time of its latest fix in service
    spacings: Rows[Spacing] = Spacing.create_rows(0)
    modes: np.ndarray = np.zeros(0, np.int8)
    trip_ids: np.ndarray = np.zeros(0, object)  # as the feed reports them
    vehicle_ids: pa.Array = pa.array([], pa.string())
    etas: EtaStore = EtaStore()
    early_visits: EarlyVisitLog = EarlyVisitLog()

    def get_reporting_slots(self, now: float) -> np.ndarray:
        """Return the slots of buses that are on a known route and not silent at `now`."""
        return np.flatnonzero((self.fixes["route"] >= 0) & (self.situations["silent_at"] >= now))

    def get_running_slots(self, now: float) -> np.ndarray:
        """Return the reporting slots that count toward headways."""
        slots = self.get_reporting_slots(now)
        return slots[self.fixes["phase"][slots] == RUNNING]


def compute_gap_ratios(gaps_s: np.ndarray, nominal_s: np.ndarray) -> np.ndarray:
    """Return each gap to the bus ahead as a ratio of the nominal headway, or NaN if that is unknown."""
    return gaps_s / np.where(nominal_s > 0, nominal_s, np.nan)


class _LatestRows(NamedTuple):
    """The fields of a BusTable that compiled code updates."""

    fixes: Rows[Fix]
    situations: Rows[Situation]
    advice: Rows[Advice]
    last_bus_at: np.ndarray


@compile_kernel
def _store_latest_rows(
    latest: _LatestRows,
    fixes: Rows[Fix],
    situations: Rows[Situation],
    advice: Rows[Advice],
    last_indexes: np.ndarray,
) -> None:
    """Store each vehicle's latest rows in `latest`, and the index of its latest fix in `last_indexes`."""
    for index in range(len(advice)):
        latest.advice[advice[index].vehicle] = advice[index]
    for index in range(len(fixes) - 1, -1, -1):
        fix = fixes[index]
        if fix.phase >= STARTING:
            latest.last_bus_at[fix.route] = max(latest.last_bus_at[fix.route], fix.time)
        if last_indexes[fix.vehicle] < 0:
            latest.fixes[fix.vehicle], latest.situations[fix.vehicle] = fix, situations[index]
            last_indexes[fix.vehicle] = index


def _copy_and_pad(rows: ArrayT, row_count: int, default_row: np.ndarray) -> ArrayT:
    """Return a copy of `rows`, padded with `default_row` to at least `row_count` rows."""
    padded = np.empty_like(rows, shape=(max(row_count, len(rows)), *rows.shape[1:]))
    copy_rows(default_row.repeat(len(padded) - len(rows), axis=0), padded[len(rows) :])
    return copy_rows(rows, padded)


def _apply_results(table: BusTable, results: Sequence[BatchResult]) -> BusTable:
    """Return a copy of `table` with `results` applied in order."""
    modes, route_count = results[-1].control.modes, len(results[-1].tracking.network_index.routes)
    slot_count, etas, early_visits = len(modes), table.etas, table.early_visits
    latest = _LatestRows(
        _copy_and_pad(table.fixes, slot_count, _STORED_DEFAULTS["fixes"]),
        _copy_and_pad(table.situations, slot_count, _STORED_DEFAULTS["situations"]),
        _copy_and_pad(table.advice, slot_count, _STORED_DEFAULTS["advice"]),
        _copy_and_pad(table.last_bus_at, route_count, _STORED_DEFAULTS["last_bus_at"]),
    )
    trip_ids = _copy_and_pad(table.trip_ids, slot_count, np.full(1, None))
    vehicle_ids, spacings = table.vehicle_ids, table.spacings
    for result in results:
        tracking, control, fixes = result.tracking, result.control, result.tracking.fixes
        last_indexes = np.full(len(latest.fixes), -1)
        _store_latest_rows(latest, fixes, control.situations, control.advice, last_indexes)
        slots = np.flatnonzero(last_indexes >= 0)
        etas, early_visits = etas.replace_rows(result.trip_etas, last_indexes), early_visits.append_result(tracking)
        trip_ids[slots] = tracking.trip_ids.take(last_indexes[slots]).to_numpy(zero_copy_only=False)
        # Ids and spacings change only with the fixes, so that they stay consistent when the feed stops.
        if len(fixes) or not len(vehicle_ids):
            vehicle_ids, spacings = tracking.vehicle_ids, control.spacings
    spacings, modes = _copy_and_pad(spacings, slot_count, DEFAULT_SPACING), modes.copy()
    for array in (*latest, spacings, modes, trip_ids):
        array.flags.writeable = False
    return BusTable(*latest, spacings, modes, trip_ids, vehicle_ids, etas, early_visits)


class LazyBusTable:
    """An immutable BusTable, stored as an earlier table and the results that followed it.

    Applying results copies every array, which is too slow to do for each small batch. So the first reader does it, or
    the pipeline once enough results are pending.
    """

    def __init__(self, table: BusTable, results: tuple[BatchResult, ...] = ()) -> None:
        # One attribute, replaced atomically. Threads that race in `get_table` compute equal tables.
        self._contents = table, results

    def get_table(self) -> BusTable:
        table, results = self._contents
        if results:
            table = _apply_results(table, results)
            self._contents = table, ()
        return table

    def append_result(self, result: BatchResult) -> "LazyBusTable":
        """Return a new table that includes `result`."""
        table, results = self._contents
        results = (*results, result)
        fix_count = sum(len(pending.tracking.fixes) for pending in results)
        if len(results) >= MAX_PENDING_RESULTS or fix_count >= len(table.modes):
            return LazyBusTable(_apply_results(table, results))
        return LazyBusTable(table, results)


class LatestBuses:
    """The pipeline's reference to the current table, which it stores in checkpoints."""

    def __init__(self) -> None:
        self.lazy_table = LazyBusTable(BusTable())

    def add_result(self, result: BatchResult) -> None:
        self.lazy_table = self.lazy_table.append_result(result)

    def create_snapshot(self) -> dict[str, np.ndarray]:
        table = self.lazy_table.get_table()
        return {name: dump_rows(getattr(table, name)) for name in _STORED_DEFAULTS}

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        state = State(**_STORED_DEFAULTS)
        state.restore_snapshot(snapshot)
        arrays = {name: state.get_rows(name, 0) for name in _STORED_DEFAULTS}
        self.lazy_table = LazyBusTable(BusTable()._replace(**arrays))
