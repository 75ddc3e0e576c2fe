"""Row validation: the reasons for which a row is rejected instead of becoming a ping."""

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ...transit.pings import REJECTED_SCHEMA, build_table
from ..tables.annotation_rows import find_annotation_rows
from ..tables.cells import convert_mask, map_distinct
from ..tables.rows import FieldRows
from .window import parse_time_window

MIN_PLAUSIBLE_TIME, MAX_PLAUSIBLE_TIME = 946_771_200.0, 3_786_912_000.0  # 2000-01-02 and 2090-01-01


def compute_rejection_masks(
    rows: FieldRows, identifiers: dict[str, pa.Array], time: np.ndarray, lat: np.ndarray, is_bad_position: np.ndarray
) -> dict[str, np.ndarray]:
    """Return a row mask for each rejection reason. A row that matches several is rejected for the first."""
    options = rows.context.options
    start, end = parse_time_window(options.start, options.end, rows.context.timezone or "UTC", options.date_order)
    is_filtered = (time < start) | (time >= end)
    if options.routes:
        selected_routes = pa.array([route.strip().lower() for route in options.routes])
        route_matches = [
            map_distinct(names, lambda distinct: pc.is_in(pc.utf8_lower(distinct), selected_routes)).fill_null(False)
            for names in (identifiers["route"], rows.read_identifiers("route_id"))
        ]
        is_filtered |= ~convert_mask(pc.or_(*route_matches))
    is_garbled = np.zeros(len(rows), bool)
    for names in identifiers.values():
        # U+FFFD marks undecodable bytes. The search of the raw buffer is a fast pre-check.
        if (content := names.buffers()[2]) and b"\xef\xbf\xbd" in content.to_pybytes():
            is_garbled |= convert_mask(pc.match_substring(names, "\ufffd"))
    lacks_stop = convert_mask(identifiers["next_stop"].is_null()) if "next_stop" in identifiers else True
    lacks_vehicle, lacks_position = convert_mask(identifiers["vehicle"].is_null()), np.isnan(lat) & lacks_stop
    lacks_time = np.isnan(time)
    return {
        "filtered": is_filtered,
        "units_or_totals": find_annotation_rows(rows, lacks_time & (lacks_vehicle | lacks_position | is_bad_position)),
        "no_vehicle": lacks_vehicle,
        "unassigned": convert_mask(identifiers["route"].is_null()),
        "bad_time": lacks_time,
        "implausible_time": ~is_plausible_time(time),
        "bad_encoding": is_garbled,
        "bad_position": is_bad_position,
        "no_position": lacks_position,
    }


def collect_rejected_rows(rows: FieldRows, rejection_masks: dict[str, np.ndarray], indexes: np.ndarray) -> pa.Table:
    """Return a REJECTED_SCHEMA table of the rows at `indexes`, and of the malformed lines."""
    source, parts = rows.context.source_name, [REJECTED_SCHEMA.empty_table()]
    for reason, mask in rejection_masks.items():
        if len(matches := indexes[mask[indexes]]):
            # Filtered rows are not copied: they remain in the input, and may be nearly all of it.
            records = pa.nulls(len(matches)) if reason == "filtered" else rows.format_records(matches)
            parts.append(build_rejected_table(source, rows.row_numbers[matches], reason, records))
            indexes = indexes[~mask[indexes]]
    if rows.malformed_lines:
        lines = pa.array(list(rows.malformed_lines.values()), pa.string())
        parts.append(build_rejected_table(source, np.array(list(rows.malformed_lines)), "malformed", lines))
    return pa.concat_tables(parts)


def build_rejected_table(source: str, row_numbers: np.ndarray, reason: str, records: pa.Array) -> pa.Table:
    constant_columns = {"source": pa.repeat(source, len(row_numbers)), "reason": pa.repeat(reason, len(row_numbers))}
    return build_table(REJECTED_SCHEMA, {"row": row_numbers, "record": records, **constant_columns})


def is_plausible_time(seconds: np.ndarray) -> np.ndarray:
    return (seconds >= MIN_PLAUSIBLE_TIME) & (seconds < MAX_PLAUSIBLE_TIME)
