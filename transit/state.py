"""The state that a stage keeps between batches: named arrays that grow with the fleet and the network.

Restoring is strict: a difference from the stored names or types raises StateMismatchError, unless it is declared.
Declare arrays and parts with their `declare_changes` method, and record fields in `schema`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np

from .records import Rows
from .schema import Converter, SchemaChanges, StateMismatchError, dump_rows, load_rows

ArrayT = TypeVar("ArrayT", bound=np.ndarray)


class Stateful(Protocol):
    """An object whose state can be saved as named arrays, and restored from them."""

    def create_snapshot(self) -> dict[str, np.ndarray]: ...
    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None: ...


def create_default_row(dtype: np.dtype, **values: Any) -> Rows[Any]:
    """Return the initial row of a new vehicle, link or stop: a length-one array of zeros, except for `values`."""
    row = np.zeros(1, dtype)
    for name, value in values.items():
        row[name] = value
    return cast("Rows[Any]", row)


def copy_rows(rows: np.ndarray, destination: ArrayT) -> ArrayT:
    """Copy `rows` to the start of `destination`, and return `destination`.

    Records are copied as bytes, because copying field by field is ten times slower.
    """
    view_dtype = np.uint8 if rows.dtype.names else rows.dtype
    destination[: len(rows)].view(view_dtype)[:] = rows.view(view_dtype)
    return destination


class State:
    """Named arrays, each declared by its default row (an array of length one)."""

    def __init__(self, **default_rows: np.ndarray) -> None:
        self._default_rows = default_rows
        self._arrays = {name: row[:0].copy() for name, row in default_rows.items()}
        self._changes = SchemaChanges(tuple(default_rows), "array")

    def declare_changes(
        self,
        *,
        added: Sequence[str] = (),
        removed: Sequence[str] = (),
        stored_as: Mapping[str, str] | None = None,
        converted: Mapping[str, Converter] | None = None,
    ) -> Self:
        """Declare how the arrays differ from older snapshots. An `added` array starts empty."""
        self._changes.add_changes(dict.fromkeys(added), removed, stored_as, converted)
        return self

    def get_rows(self, name: str, row_count: int) -> Rows[Any]:
        """Return the array `name`, first grown with default rows to at least `row_count` rows."""
        array = self._arrays[name]
        if len(array) < row_count:
            self._arrays[name] = array = copy_rows(array, np.repeat(self._default_rows[name], row_count, axis=0))
        return cast("Rows[Any]", array)

    def create_snapshot(self) -> dict[str, np.ndarray]:
        return {
            self._changes.get_stored_name(name): dump_rows(copy_rows(array, np.empty_like(array)))
            for name, array in self._arrays.items()
        }

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        stored_arrays = dict(snapshot)
        stored_names = self._changes.match_names(stored_arrays)
        arrays = {name: row[:0].copy() for name, row in self._default_rows.items()}
        for name, stored_name in stored_names.items():
            row, stored = self._default_rows[name], stored_arrays[stored_name]
            if name in self._changes.converted and not _has_row_type(stored, row):
                stored = self._changes.converted[name](stored)
            try:
                arrays[name] = load_rows(stored, row.dtype, row.shape[1:])
            except StateMismatchError as error:
                raise error.add_prefix(stored_name) from None
        self._arrays = arrays


def _has_row_type(stored: np.ndarray, row: np.ndarray) -> bool:
    return stored.dtype == dump_rows(row).dtype and stored.shape[1:] == row.shape[1:]


class CompositeState:
    """Several stateful parts. A part's arrays are stored as `part.array`."""

    def __init__(self, **parts: Stateful) -> None:
        self._parts = parts
        self._changes = SchemaChanges(tuple(parts), "part")

    def declare_changes(
        self, *, added: Sequence[str] = (), removed: Sequence[str] = (), stored_as: Mapping[str, str] | None = None
    ) -> Self:
        """Declare how the parts differ from older snapshots. A missing `added` part is left as it is."""
        self._changes.add_changes(dict.fromkeys(added), removed, stored_as)
        return self

    def create_snapshot(self) -> dict[str, np.ndarray]:
        return {
            f"{self._changes.get_stored_name(part_name)}.{name}": array
            for part_name, part in self._parts.items()
            for name, array in part.create_snapshot().items()
        }

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        for stored_name in self._changes.removed:
            select_arrays(snapshot, f"{stored_name}.")
        for name, part in self._parts.items():
            stored_name = self._changes.get_stored_name(name)
            arrays = select_arrays(snapshot, f"{stored_name}.")
            if arrays or name not in self._changes.added:
                try:
                    restore_state(part, arrays)
                except StateMismatchError as error:
                    raise error.add_prefix(stored_name) from None


def select_arrays(snapshot: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Return the arrays whose names start with `prefix`, with `prefix` removed from the names."""
    return {name.removeprefix(prefix): snapshot[name] for name in snapshot if name.startswith(prefix)}


def restore_state(state: Stateful, snapshot: Mapping[str, np.ndarray]) -> None:
    """Restore `state`, which must find every array that it reads and read every array in `snapshot`."""
    reader = _SnapshotReader(snapshot)
    state.restore_snapshot(reader)
    if reader.unread_names:
        raise StateMismatchError(min(reader.unread_names), "is an unknown array")


class _SnapshotReader(Mapping[str, np.ndarray]):
    """Records which arrays were read, so that custom `restore_snapshot` methods are checked too."""

    def __init__(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._snapshot, self.unread_names = snapshot, set(snapshot)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._snapshot:
            raise _MissingArrayError(name, "is a missing array")
        self.unread_names.discard(name)
        return self._snapshot[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._snapshot)

    def __len__(self) -> int:
        return len(self._snapshot)


class _MissingArrayError(StateMismatchError, KeyError):
    """Also a KeyError, so that `in` and `get` work on the reader."""
