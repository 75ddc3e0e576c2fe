"""Stored names and types of record fields and dataclass fields, and migration from older ones.

A field is stored under its identifier, unless `declare_changes` gives it a `stored_as` name. Loading raises
StateMismatchError for any difference that is not declared, so nothing is silently reset.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import numpy as np

from .errors import StorageError

Converter = Callable[[Any], Any]
Dataclass = TypeVar("Dataclass")


class StateMismatchError(StorageError):
    """The stored item at the dotted `path` differs from what the code declares."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return (
            f"the stored state does not match this version of unbunch: {self.path!r} {self.problem}; "
            "resume with the version that wrote it, or start a new run"
        )

    def add_prefix(self, prefix: str) -> "StateMismatchError":
        return StateMismatchError(f"{prefix}.{self.path}" if self.path else prefix, self.problem)


@dataclass
class SchemaChanges:
    """How `names`, the identifiers of fields, arrays or parts, differ from what older versions stored."""

    names: tuple[str, ...]
    item_type: str
    added: dict[str, Any] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    stored_as: dict[str, str] = field(default_factory=dict)
    converted: dict[str, Converter] = field(default_factory=dict)

    def add_changes(
        self,
        added: Mapping[str, Any] | None,
        removed: Sequence[str],
        stored_as: Mapping[str, str] | None,
        converted: Mapping[str, Converter] | None = None,
    ) -> None:
        self.added.update(added or {})
        self.removed.update(removed)
        self.stored_as.update(stored_as or {})
        self.converted.update(converted or {})
        if undefined := {*self.added, *self.stored_as, *self.converted}.difference(self.names):
            raise ValueError(f"changes are declared for undefined {self.item_type}s {sorted(undefined)}")
        stored_names = [*map(self.get_stored_name, self.names), *self.removed]
        if repeated := {name for name in stored_names if stored_names.count(name) > 1}:
            raise ValueError(f"stored names {sorted(repeated)} are used twice, or both used and removed")

    def get_stored_name(self, name: str) -> str:
        return self.stored_as.get(name, name)

    def match_names(self, stored_names: Collection[str]) -> dict[str, str]:
        """Map each identifier to its stored name, leaving out the added ones that `stored_names` lacks."""
        expected = {name: self.get_stored_name(name) for name in self.names}
        if unknown := set(stored_names).difference(expected.values(), self.removed):
            raise StateMismatchError(min(unknown), f"is an unknown {self.item_type}")
        for name, stored_name in expected.items():
            if stored_name not in stored_names and name not in self.added:
                raise StateMismatchError(stored_name, f"is a missing {self.item_type}")
        return {name: stored_name for name, stored_name in expected.items() if stored_name in stored_names}

    def compute_added_value(self, name: str, stored: Any) -> Any:
        value = self.added[name]
        return value(stored) if callable(value) else value


_CHANGES: dict[np.dtype | type, SchemaChanges] = {}


def declare_changes(
    record_type: np.dtype | type,
    *,
    added: Mapping[str, Any] | None = None,
    removed: Sequence[str] = (),
    stored_as: Mapping[str, str] | None = None,
    converted: Mapping[str, Converter] | None = None,
) -> None:
    """Declare how a structured dtype or a dataclass differs from what older versions stored.

    added: each new field's value in older data, or a function that computes it from the stored rows.
    removed: the stored names of fields to discard.
    stored_as: each renamed field's stored name, which never changes.
    converted: for a field whose dtype or shape changed, a function from its stored values to the new ones.
    """
    _get_changes(record_type).add_changes(added, removed, stored_as, converted)


def _get_changes(record_type: Any) -> SchemaChanges:
    if record_type not in _CHANGES:
        is_dtype = isinstance(record_type, np.dtype)
        names = record_type.names if is_dtype else [item.name for item in fields(record_type)]
        _CHANGES[record_type] = SchemaChanges(tuple(names or ()), "field")
    return _CHANGES[record_type]


def get_stored_dtype(dtype: np.dtype) -> np.dtype:
    """Return `dtype` with its fields under their stored names."""
    changes = _get_changes(dtype)
    if not changes.stored_as:
        return dtype
    stored_fields = [(changes.get_stored_name(name), dtype[name]) for name in changes.names]
    return np.dtype(stored_fields, align=dtype.isalignedstruct)


def dump_rows(rows: np.ndarray) -> np.ndarray:
    """Return `rows` with its fields under their stored names, without copying."""
    stored_dtype = get_stored_dtype(rows.dtype)
    return rows if stored_dtype == rows.dtype else rows.view(stored_dtype)


def load_rows(stored: np.ndarray, dtype: np.dtype, row_shape: tuple[int, ...] = ()) -> np.ndarray:
    """Return a copy of `stored` as rows of `dtype` and `row_shape`, with the declared changes applied."""
    if not stored.ndim or stored.shape[1:] != row_shape:
        raise StateMismatchError("", f"has shape {stored.shape}, expected rows of shape {row_shape}")
    if stored.dtype == get_stored_dtype(dtype):
        return stored.copy().view(dtype)
    if stored.dtype.names is None or dtype.names is None:
        raise StateMismatchError("", f"has dtype {stored.dtype}, expected {dtype}")
    changes, rows = _get_changes(dtype), np.zeros(stored.shape, dtype)
    stored_names = changes.match_names(stored.dtype.names)
    for name in changes.names:
        if (stored_name := stored_names.get(name)) is None:
            rows[name] = changes.compute_added_value(name, stored)
        elif (stored_dtype := stored.dtype[stored_name]) == dtype[name]:
            rows[name] = stored[stored_name]
        elif name in changes.converted:
            rows[name] = changes.converted[name](stored[stored_name])
        else:
            raise StateMismatchError(stored_name, f"has dtype {stored_dtype}, expected {dtype[name]}")
    return rows


def dump_fields(instance: Any) -> dict[str, Any]:
    """Return the fields of a dataclass `instance` under their stored names, for JSON."""
    changes = _get_changes(type(instance))
    return {changes.get_stored_name(name): getattr(instance, name) for name in changes.names}


def load_fields(record_type: type[Dataclass], stored: Mapping[str, Any]) -> Dataclass:
    """Build a dataclass from the result of `dump_fields`. Field defaults are never used for missing data."""
    changes = _get_changes(record_type)
    stored_names = changes.match_names(stored)
    values = {name: stored[stored_name] for name, stored_name in stored_names.items()}
    for name in changes.names:
        if name not in values:
            values[name] = changes.compute_added_value(name, stored)
        elif name in changes.converted:  # JSON has no declared type, so the converter sees every value
            values[name] = changes.converted[name](values[name])
    return record_type(**values)
