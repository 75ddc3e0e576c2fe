"""Matching of column headers to fields, ignoring case, spacing and units."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

HeaderAliases = Mapping[str, Sequence[str]]  # field -> its usual headers, in order of preference


@lru_cache(4096)
def normalize_header(header: str) -> str:
    """Return `header` in lower case without units or punctuation: `Speed (km/h)` becomes `speed`."""
    text = unicodedata.normalize("NFKC", header).casefold()
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", text)


def match_headers(headers: Sequence[str], fields: HeaderAliases, overrides: Mapping[str, str]) -> dict[str, int]:
    """Return the column index of each field that has one. `overrides` take precedence. A column serves one field."""
    column_indexes = {
        field: index for field, header in overrides.items() if (index := _find_column(headers, header)) is not None
    }
    index_by_name: dict[str, int] = {}
    index_by_suffix: dict[str, int] = {}
    for index, header in enumerate(headers):
        index_by_name.setdefault(normalize_header(header), index)
        # Flattened documents have paths as headers, such as MonitoredVehicleJourney.LineRef. Their suffixes match too.
        for separator in re.finditer(r"[./]", header) if "." in header else ():
            index_by_suffix.setdefault(normalize_header(header[separator.end() :]), index)
    for candidates in (index_by_name, index_by_suffix):
        for field, aliases in fields.items():
            if field in column_indexes or field in overrides:
                continue
            for alias in map(normalize_header, (*aliases, field)):
                if alias in candidates and candidates[alias] not in column_indexes.values():
                    column_indexes[field] = candidates[alias]
                    break
    return column_indexes


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    """Return up to `max_count` of `names` as one printable line, for a message."""
    labels = ["".join(filter(str.isprintable, " ".join(name[:200].split())))[:40] for name in names if name]
    return ", ".join(labels[:max_count]) + (f" and {len(labels) - max_count} more" if len(labels) > max_count else "")


def _find_column(headers: Sequence[str], header: str) -> int | None:
    """Return the index of `header`, which is an exact name, a column number from 1, or a name after normalization."""
    if header in headers:
        return headers.index(header)
    if header.isdecimal() and 1 <= int(header) <= len(headers):
        return int(header) - 1
    names = [normalize_header(name) for name in headers]
    return names.index(normalize_header(header)) if normalize_header(header) in names else None
