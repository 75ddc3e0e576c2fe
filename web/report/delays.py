"""The report section on slow links and long dwells."""

import pandas as pd

from .document import ReportSection, ReportTable, format_number, format_percent, format_route_name
from .run import DIRECTION_KEY, RunReader

MAX_TABLE_ROWS = 12
MIN_BUS_COUNT = 10  # a link or stop with fewer is not ranked


def build_delay_section(run: RunReader) -> ReportSection:
    events = run.events
    previous = events.groupby("journey")[["stop_name", "offset_m", "method"]].shift()
    events = events.assign(origin=previous["stop_name"], length_m=events["offset_m"] - previous["offset_m"])
    # Exclude layovers, which fall on a journey's first and last stops and on its first link.
    is_intermediate = previous["method"].notna() & events["journey"].duplicated(keep="last")
    links = events[is_intermediate.groupby(events["journey"]).shift(fill_value=False) & (events["length_m"] > 0)]
    tables = _build_slow_link_table(links), _build_long_dwell_table(events[is_intermediate])
    text = (
        "A link runs from the arrival at one stop to the arrival at the next. A dwell is the time within 25 m"
        " of a stop; it is observed if there were pings just before and after, and is otherwise interpolated."
        f" Terminals are left out, as is anything with fewer than {MIN_BUS_COUNT} buses."
    )
    return ReportSection("Slow links and long dwells", text, [table for table in tables if table.rows])


def _build_slow_link_table(events: pd.DataFrame) -> ReportTable:
    links = _summarise_durations(events, events["link_s"], ["origin", "stop_name"], "length_m")
    links["lost_h"] = links["buses"] * (links["mean_s"] - links["p10_s"]) / 3600
    rows = [
        (
            format_route_name(link["operator"], link["route"]),
            link["origin"],
            link["stop_name"],
            format_number(link["buses"]),
            *(format_number(link[name], unit=" s") for name in ("p10_s", "mean_s", "p90_s")),
            format_number(3.6 * link["length_m"] / max(link["mean_s"], 1), unit=" km/h"),
            format_number(link["lost_h"], ".1f", " h"),
        )
        for link in links.nlargest(MAX_TABLE_ROWS, "lost_h").to_dict("records")
    ]
    headings = ("Route", "From", "To", "Buses", "Quickest tenth", "Mean", "Slowest tenth", "Speed", "Lost in all")
    return ReportTable("Links where buses lose the most time, against the quickest tenth", headings, rows, 3)


def _build_long_dwell_table(events: pd.DataFrame) -> ReportTable:
    events = events[events["method"].isin(["observed", "interpolated"])]
    dwell_s = (events["departure"] - events["arrival"]).dt.total_seconds()
    stops = _summarise_durations(events.assign(observed=events["dwell_s"].notna()), dwell_s, ["stop_name"], "observed")
    rows = [
        (
            format_route_name(stop["operator"], stop["route"]),
            stop["direction"],
            stop["stop_name"],
            format_number(stop["buses"]),
            *(format_number(stop[name], unit=" s") for name in ("mean_s", "p90_s")),
            format_percent(stop["observed"]),
        )
        for stop in stops.nlargest(MAX_TABLE_ROWS, "mean_s").to_dict("records")
    ]
    headings = ("Route", "Direction", "Stop", "Buses", "Mean", "Longest tenth", "Observed")
    return ReportTable("Stops with the longest dwell", headings, rows, 3)


def _summarise_durations(
    events: pd.DataFrame, durations_s: pd.Series, key_columns: list[str], mean_column: str
) -> pd.DataFrame:
    """Aggregate `durations_s` by stop and `key_columns`, with the mean of `mean_column`."""
    timed_events = events.assign(time_s=durations_s)[durations_s.notna()]
    groups = timed_events.groupby([*DIRECTION_KEY, "stop_id", *key_columns], observed=True)
    durations = groups["time_s"]
    statistics = {
        "buses": durations.size(),
        "mean_s": durations.mean(),
        "p10_s": durations.quantile(0.1),
        "p90_s": durations.quantile(0.9),
        mean_column: groups[mean_column].mean(),
    }
    table = pd.DataFrame(statistics).reset_index()
    return table[table["buses"] >= MIN_BUS_COUNT].copy()
