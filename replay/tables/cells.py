"""Parsing of cells as text, identifiers and numbers, in the formats that spreadsheets and scripts write."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ...transit.errors import DataError

NULL_VALUES = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "Null", "None", "NaN", "nan", "NaT", "<NA>", "\\N"]
CHARACTER_REPLACEMENTS = str.maketrans("\xa0\u202f\u3000\u2018\u2019\u2011\u2013", "   ''--", "\u200b\ufeff")
PLAIN_NUMBER = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
LAST_SEPARATOR = re.compile(r"\s*[-+]?\d[\d., '\xa0\u202f]{0,30}?([.,])\d+\s*")
THOUSANDS_TEMPLATE = r"-?[1-9]\d{0,2}(%s\d{3})+"
GROUPED_NUMBER = re.compile(THOUSANDS_TEMPLATE % "[.,]")


class AmbiguousNumberError(DataError):
    """A number such as 1,234, in a file that does not show its decimal mark. The argument is the cell."""


def parse_text(cells: pa.Array) -> pa.Array:
    """Return `cells` as trimmed text, with null for each of NULL_VALUES."""
    cells = pc.ascii_trim(normalize_characters(cells.cast(pa.string())), " \t\r\n\0")
    return mask_values(cells, pc.invert(pc.is_in(cells, pa.array(NULL_VALUES))))


def normalize_characters(names: pa.Array) -> pa.Array:
    """Return `names` in NFC, with typographic spaces, apostrophes and dashes replaced by ASCII ones."""
    if not pc.string_is_ascii(names).false_count:
        return names
    return pa.array(
        [name and unicodedata.normalize("NFC", name).translate(CHARACTER_REPLACEMENTS) for name in names.to_pylist()],
        pa.string(),
    )


def cast_to_strings(cells: pa.Array) -> pa.Array:
    """Return `cells` as text, in which an integral float has neither a fraction nor an exponent."""
    if not pa.types.is_floating(cells.type):
        return cells.cast(pa.string())
    return pa.array([cell if cell is None else format_number(cell) for cell in cells.to_pylist()], pa.string())


def format_number(number: float) -> str:
    return f"{number:.17g}" if number % 1 == 0 else str(number)


def mask_values(values: pa.Array, valid_mask: pa.Array) -> pa.Array:
    """Return `values` with null where `valid_mask` is false."""
    return values if valid_mask.true_count == len(values) else pc.if_else(valid_mask, values, None)


def convert_mask(mask: pa.Array) -> np.ndarray:
    """Return the boolean `mask` as a NumPy array, with false for null."""
    return (mask.fill_null(False) if mask.null_count else mask).to_numpy(zero_copy_only=False)


def encode_values(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return an integer code for each of `values`, numbered by first occurrence. Null has a code too."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    return pc.dictionary_encode(values, null_encoding="encode").indices.to_numpy()


def map_distinct(cells: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply `convert` to the distinct values of `cells` only: a fleet repeats a few thousand ids millions of times."""
    encoded = cells if pa.types.is_dictionary(cells.type) else pc.dictionary_encode(cells)
    converted = convert(encoded.dictionary)
    if encoded is not cells and converted.equals(encoded.dictionary):
        return cells
    return converted.take(encoded.indices)


def parse_identifiers(cells: pa.Array, decimal_mark: str | None = ".") -> pa.Array:
    """Return `cells` as ids with spreadsheet formatting undone: 7.0 becomes 7 and 1,234 becomes 1234; 007 is kept."""
    text = parse_text(cast_to_strings(cells))
    if not pc.match_substring_regex(text, r"^=|^\d+[., ]\d").true_count:
        return text
    thousands = "[. ]" if decimal_mark == "," else "[, ]"
    is_grouped = pc.match_substring_regex(text, f"^{THOUSANDS_TEMPLATE % thousands}$")
    text = pc.if_else(is_grouped, pc.replace_substring_regex(text, thousands, ""), text)
    return pc.replace_substring_regex(text, r'^(\d+)[.,]0$|^="(.*)"$', r"\1\2")


def list_rewritten_ids(ids: pa.Array) -> list[str]:
    """Return the `ids` that `parse_identifiers` would change."""
    return ids.filter(pc.not_equal(ids, parse_identifiers(ids))).to_pylist()


def map_values(
    cells: pa.Array,
    convert: Callable[[str], object],
    data_type: pa.DataType,
    parse: Callable[[pa.Array], pa.Array] = lambda values: values,
) -> pa.Array:
    """Return `convert` of each cell, calling it once for each distinct value that `parse` gives."""
    return map_distinct(
        cells, lambda values: pa.array([value and convert(value) for value in parse(values).to_pylist()], data_type)
    )


def map_labels(cells: pa.Array, convert: Callable[[str], object], data_type: pa.DataType) -> pa.Array:
    """Return `convert` of each cell, parsed as an identifier, for a column with few distinct labels."""
    return map_values(cells, convert, data_type, parse_identifiers)


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the most frequent decimal mark among the `cells` in which it cannot be a thousands separator."""
    votes = {".": 0, ",": 0}
    for cell, count in Counter(cells).items():
        separator_match = ("." in cell or "," in cell) and LAST_SEPARATOR.fullmatch(cell)
        if separator_match and cell.count(separator_match[1]) == 1 and not GROUPED_NUMBER.fullmatch(cell.strip()):
            votes[separator_match[1]] += count
    return max(votes, key=lambda mark: votes[mark]) if any(votes.values()) else None


def parse_numbers(cells: pa.Array, decimal_mark: str | None = ".", allow_thousands: bool = True) -> np.ndarray:
    """Return `cells` as floats, with NaN where a cell is not a number.

    Pass `allow_thousands=False` for values that are too small for thousands separators, such as coordinates.
    """
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    if not (is_text and allow_thousands and decimal_mark == ","):
        with suppress(pa.ArrowInvalid):
            return cast_to_floats(cells)
    parse = partial(_parse_formatted_numbers, decimal_mark=decimal_mark, allow_thousands=allow_thousands)
    return cast_to_floats(map_distinct(cells, parse))


def cast_to_floats(cells: pa.Array) -> np.ndarray:
    """Return `cells` as floats, with NaN for null and infinite values."""
    values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def _parse_formatted_numbers(cells: pa.Array, decimal_mark: str | None, allow_thousands: bool) -> pa.Array:
    text = cells = parse_text(cells)
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pa.array([cell and unicodedata.normalize("NFKC", cell).replace("−", "-") for cell in text.to_pylist()])
    text = pc.replace_substring_regex(text, r"^\+|[ '’°]", "")
    # Accounting-style negatives, and degrees south or west.
    text = pc.replace_substring_regex(text, r"^\(([\d.,]+)\)$|^([\d.,]+)[-SW]$", r"-\1\2")
    text = pc.replace_substring_regex(text, r"^([\d.,]+)[NE]$", r"\1")
    if allow_thousands:
        thousands = "." if decimal_mark == "," else ","
        decimals = rf"(\{decimal_mark or '.'}\d+)?"
        is_grouped = pc.match_substring_regex(text, f"^{THOUSANDS_TEMPLATE % re.escape(thousands)}{decimals}$")
        if decimal_mark is None:
            is_ambiguous = pc.match_substring_regex(text, r"^-?[1-9]\d{0,2},\d{3}$")
            if is_ambiguous.true_count:
                raise AmbiguousNumberError(cells.filter(is_ambiguous)[0].as_py())
        text = pc.if_else(is_grouped, pc.replace_substring(text, thousands, ""), text)
    text = pc.replace_substring(text, ",", ".")
    return mask_values(text, pc.match_substring_regex(text, PLAIN_NUMBER)).cast(pa.float64())
