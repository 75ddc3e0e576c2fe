"""Rows of a format that has a specification, to which no spreadsheet heuristic applies."""

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ..tables.cells import PLAIN_NUMBER, cast_to_floats, cast_to_strings, mask_values, normalize_characters
from ..tables.rows import FieldRows


class TypedRows(FieldRows):
    """Rows whose ids are opaque text: `NA` is an id, and `12.0` is not `12`. Only an empty value is null."""

    is_typed = True

    def read_text(self, name: str) -> pa.Array:
        return self._parse_text(self.cells[name]) if name in self else pa.nulls(len(self), pa.string())

    def read_identifiers(self, name: str) -> pa.Array:
        return self._parse_identifiers(self.cells[name]) if name in self else self.read_text(name)

    def _parse_text(self, cells: pa.Array) -> pa.Array:
        return self._parse_identifiers(normalize_characters(cast_to_strings(cells)))

    def _parse_identifiers(self, cells: pa.Array) -> pa.Array:
        return trim_identifiers(cells)

    def _parse_numbers(self, name: str, allow_thousands: bool) -> np.ndarray:
        try:
            return cast_to_floats(self.cells[name])
        except pa.ArrowInvalid:
            text = pc.ascii_ltrim(self.read_identifiers(name), "+")
            return cast_to_floats(mask_values(text, pc.match_substring_regex(text, PLAIN_NUMBER)))


def trim_identifiers(cells: pa.Array) -> pa.Array:
    """Return `cells` as text without the whitespace that CSV and XML pad with, and null where empty."""
    text = pc.ascii_trim(cast_to_strings(cells), " \t\r\n\0")
    return mask_values(text, pc.not_equal(text, ""))
