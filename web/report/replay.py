"""The report of a replay or a live run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import orjson
import pandas as pd

from ...streams.sinks.run_directory import SUMMARY_FILE
from ...streams.sinks.summary import compute_headway_figures, rank_routes
from ...transit.simulated import SIMULATED_NOTICE, get_simulated_routes
from . import bunching
from .delays import build_delay_section
from .document import (
    HtmlReport,
    ReportSection,
    ReportTable,
    format_minutes,
    format_number,
    format_percent,
    format_route_name,
)
from .eta_error import build_eta_error_section
from .run import DIRECTION_KEY, ROUTE_KEY, RunReader, select_direction
from .time_distance import draw_time_distance_chart

MAX_CHARTED_ROUTES = 10


def build_replay_report(directory: Path, manifest: dict[str, Any]) -> HtmlReport:
    run = RunReader(directory, manifest)
    summary = orjson.loads((directory / SUMMARY_FILE).read_bytes()) if (directory / SUMMARY_FILE).exists() else None
    headways = bunching.label_headways(run)
    counts = bunching.aggregate_by_stop_and_hour(headways)
    sums = run.route_term_sums
    routes = rank_routes(
        {"operator": operator, "route": route, **compute_headway_figures(route_sums)}
        for (operator, route), route_sums in zip(sums.index, sums.to_numpy(), strict=True)
    )
    overall, arrivals = compute_headway_figures(sums.to_numpy().sum(axis=0)), run.events["arrival"]
    route_keys = list(run.events[ROUTE_KEY].drop_duplicates().itertuples(index=False, name=None))
    is_simulated = not get_simulated_routes(run.network_index).isdisjoint(route_keys)
    warnings = {
        SIMULATED_NOTICE: is_simulated or (summary or {}).get("simulated"),
        "The run has not finished. This covers what it has written so far.": summary is None,
        "No bus followed another for long enough to judge a headway.": headways.empty,
    }
    return HtmlReport(
        title=f"Route {format_route_name(*route_keys[0])}" if len(route_keys) == 1 else f"{len(route_keys):,} routes",
        subtitle=_format_period(arrivals) if len(arrivals) else "No bus reached a stop.",
        warnings=[text for text, is_applicable in warnings.items() if is_applicable],
        headlines={
            "Arrivals": format_number(len(arrivals)),
            "Headways bunched": format_percent(overall["bunched_share"]),
            "Headways gapped": format_percent(overall["gapped_share"]),
            "Excess wait per rider": format_minutes(overall["excess_wait_s"]),
        },
        sections=[
            *(_build_bunching_sections(run, headways, counts, routes) if len(headways) else ()),
            build_delay_section(run),
            build_eta_error_section(run),
            _build_quality_section(run, summary or {}),
        ],
        files={"bunching.csv": bunching.encode_csv(run, counts)},
    )


def _format_period(times: pd.Series) -> str:
    return " to ".join(f"{time:%a %d %b %Y, %H:%M}" for time in (times.min(), times.max())) + f" ({times.dt.tz})"


def _build_bunching_sections(
    run: RunReader, headways: pd.DataFrame, counts: pd.DataFrame, routes: list[dict[str, Any]]
) -> list[ReportSection]:
    table = ReportTable(
        "Routes, by their number of bunched headways",
        ("Route", "Headways", "Mean headway", "Variation", "Bunched", "Gapped", "Excess wait"),
        [
            (
                format_route_name(route["operator"], route["route"]),
                format_number(route["headways"]),
                format_minutes(route["mean_headway_s"]),
                format_number(route["variation"], ".2f"),
                format_percent(route["bunched_share"]),
                format_percent(route["gapped_share"]),
                format_minutes(route["excess_wait_s"]),
            )
            for route in routes
        ],
    )
    definitions = (
        f"A headway is bunched under {run.settings.bunched_share:.0%} of the nominal one, and gapped over"
        f" {run.settings.gapped_share:.0%}. Excess wait is what uneven headways add to a rider's wait."
    )
    rated_routes = [route for route in routes if route["bunched_share"] is not None]
    route_sections = [
        ReportSection(
            f"Route {format_route_name(*route_key)}: {format_percent(route['bunched_share'])} bunched",
            parts=_build_direction_sections(run, route_key, headways, counts),
            is_collapsed=index > 0,
        )
        for index, route in enumerate(rated_routes[:MAX_CHARTED_ROUTES])
        for route_key in [(route["operator"], route["route"])]
    ]
    is_truncated = len(routes) > MAX_CHARTED_ROUTES
    limit_text = f"These are the {MAX_CHARTED_ROUTES} routes with the most bunching; " if is_truncated else ""
    start_text = (
        "A bunch starts at the stop where a bus first comes that close to the one ahead."
        f" {limit_text}bunching.csv has every stop and hour of every route."
    )
    overview = [bunching.draw_hourly_chart(counts), _build_bunch_start_table(run, counts), table]
    return [
        ReportSection("When buses bunch, and on which routes", definitions, overview),
        ReportSection("Where bunching starts", start_text, route_sections),
    ]


def _build_bunch_start_table(run: RunReader, counts: pd.DataFrame) -> ReportTable:
    patterns = run.network_index.network.patterns
    stop_names = {(pattern.route, stop.id): stop.name for pattern in patterns for stop in pattern.stops}
    stops = counts.groupby([*DIRECTION_KEY, "stop_id"], observed=True)[bunching.COUNT_COLUMNS].sum()
    start_counts = stops.loc[stops["bunches_started"] > 0, "bunches_started"].nlargest(8)
    rows = [
        (format_route_name(operator, route), direction, stop_names.get((route, stop)) or stop, format_number(count))
        for (operator, route, direction, stop), count in zip(start_counts.index, start_counts, strict=True)
    ]
    return ReportTable("Stops where the most bunches start", ("Route", "Direction", "Stop", "Starts"), rows, 3)


def _build_direction_sections(
    run: RunReader, route_key: tuple[str, str], headways: pd.DataFrame, counts: pd.DataFrame
) -> list[ReportSection]:
    sections = []
    for direction, direction_key in enumerate(run.direction_keys):
        if direction_key[:2] != route_key or (direction_headways := select_direction(headways, direction_key)).empty:
            continue
        pattern, direction_counts = run.axes.get_pattern(direction), select_direction(counts, direction_key)
        heat_maps = [
            bunching.draw_heat_map(day_counts, pattern, str(day_type))
            for day_type, day_counts in direction_counts.groupby("days", observed=True)
        ]
        last_stop = pattern.stops[-1]
        destination = "a ring" if pattern.lap_m else f"to {last_stop.name or last_stop.id}"
        charts = [*heat_maps, draw_time_distance_chart(run, direction, direction_headways)]
        sections.append(ReportSection(f"Direction {pattern.direction}, {destination}", parts=charts))
    return sections


def _build_quality_section(run: RunReader, summary: Mapping[str, Any]) -> ReportSection:
    rejected = {f"rejected: {reason}": count for reason, count in summary.get("rejected", {}).items()}
    counts_by_title = {
        "What became of the pings": {key: summary.get(key, 0) for key in ("accepted", "duplicate")} | rejected,
        "What the buses were doing": summary.get("phases", {}),
        "How arrivals were timed": run.events["method"].value_counts().to_dict(),
        "Where next-stop ETAs came from": summary.get("eta_sources", {}),
    }
    tables = [
        ReportTable(
            title,
            ("Kind", "Count", "Share"),
            [
                (str(category).replace("_", " "), format_number(count), format_percent(count / total, 1))
                for category, count in counts.items()
                if count
            ],
        )
        for title, counts in counts_by_title.items()
        if (total := sum(counts.values()))
    ]
    return ReportSection("Data quality", "rejected.parquet holds each rejected row, with its reason.", tables)
