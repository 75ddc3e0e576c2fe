"""Typed declarations of NumPy structured dtypes, so that the type checker verifies field names in compiled code."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Self, TypeVar, cast, get_args, overload

import numpy as np

Float64 = Annotated[float, "f8"]
Float32 = Annotated[float, "f4"]
Int64 = Annotated[int, "i8"]
Int32 = Annotated[int, "i4"]
Int16 = Annotated[int, "i2"]
Int8 = Annotated[int, "i1"]
Bool = Annotated[bool, "?"]


class Record:
    """One row of a structured array. A subclass's annotations define its `dtype`, after any inherited fields.

    Declare an array field as `Annotated[np.ndarray, "f4", shape]`. Subclasses are never instantiated: at run time a
    row is an `np.void`, whose fields compiled code reads as attributes and Python reads by subscript.
    """

    dtype: ClassVar[np.dtype] = np.dtype([])

    def __init_subclass__(cls) -> None:
        inherited_fields = [(name, cls.dtype[name]) for name in cls.dtype.names or ()]
        fields = [(name, *get_args(annotation)[1:]) for name, annotation in cls.__annotations__.items()]
        cls.dtype = np.dtype(inherited_fields + fields, align=True)

    @classmethod
    def create_rows(cls, shape: int | tuple[int, ...]) -> "Rows[Self]":
        """Return zeroed rows of this record."""
        return cls.cast_rows(np.zeros(shape, cls.dtype))

    @classmethod
    def cast_rows(cls, array: np.ndarray) -> "Rows[Self]":
        """Return `array` itself, typed as rows of this record. Its dtype is not checked."""
        return cast("Rows[Self]", array)

    if TYPE_CHECKING:

        def __getitem__(self, field: str) -> Any: ...
        def __setitem__(self, field: str, value: Any) -> None: ...


RowT = TypeVar("RowT")

if TYPE_CHECKING:

    class Rows(np.ndarray, Generic[RowT]):
        """A structured array of a Record class. An array with one array of records per row is `Rows[Rows[...]]`."""

        @overload
        def __getitem__(self, key: int | np.integer | tuple[int, int]) -> RowT: ...
        @overload
        def __getitem__(self, key: str) -> np.ndarray: ...
        @overload
        def __getitem__(self, key: slice | np.ndarray | list[Any]) -> "Rows[RowT]": ...
        @overload
        def __getitem__(self, key: Any) -> Any: ...
        def __getitem__(self, key: Any) -> Any: ...  # pyright: ignore[reportIncompatibleMethodOverride]
        def __iter__(self) -> Iterator[RowT]: ...  # pyright: ignore[reportIncompatibleMethodOverride]

else:
    Rows = np.ndarray
