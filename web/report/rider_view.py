"""The sections of a backtest's report that take the rider's view."""

from typing import Any

from ...models.evaluation.rider_scores import STOP_GROUPS, TRIP_GROUPS
from .document import ReportSection, ReportTable, format_number, format_percent
from .plot import draw_horizon_chart

ScoreJson = dict[str, Any]


def build_rider_headlines(view: ScoreJson) -> dict[str, str]:
    """Return the headline figures of the default predictor."""
    default = view["predictors"][0]
    return {
        "Riders' queries with an ETA": format_percent(default["all_stops"]["availability"], 1),
        "Predictions that never happened": format_percent(default["all_trips"]["never_happened"], 1),
    }


def build_rider_sections(view: ScoreJson) -> list[ReportSection]:
    entries = view["predictors"]
    published = [entry for entry in entries if entry["kind"] == "published"]
    leads = [f"{lead['minutes']} min" for lead in entries[0]["all_stops"]["by_lead_time"]]
    mae_key = "common_mae_s" if len(published) < len(entries) else "mae_s"
    charts = [
        draw_horizon_chart(
            f"{title}: mean absolute error, in seconds",
            {entry["name"]: [lead[mae_key] for lead in entry[group]["by_lead_time"]] for entry in entries},
            leads,
        )
        for group, title in STOP_GROUPS.items()
        if entries[0][group][mae_key] is not None
    ]
    rows = [
        (
            title,
            entry["name"],
            *(format_percent(row["availability"], 1) for row in (*entry[group]["by_lead_time"], entry[group])),
            format_number(entry[group][mae_key], ".1f", " s"),
            format_percent(entry[group]["inside"]),
        )
        for group, title in STOP_GROUPS.items()
        for entry in entries
    ]
    headings = ("Stops", "Predictor", *(f"ETA {lead} before" for lead in leads), "With an ETA", "MAE", "In band")
    query_text = (
        f"Each real arrival is queried 5, 10, 15 and 20 minutes before it happened: {view['queries']:,} queries. The"
        f" bus was reporting at {format_percent(view['reporting'], 1)} of them, and only those count."
    )
    if len(published) < len(entries):
        query_text += (
            " The MAE is on the queries that all of these answered. Timetable + delay carries the bus's latest delay"
            " forward, less the scheduled layover."
        )
    outcome_rows = [
        (
            entry["name"],
            title,
            format_number(entry[group]["predictions"]),
            *(format_percent(entry[group][name], 1) for name in ("never_happened", "unrecorded")),
        )
        for entry in published
        for group, title in TRIP_GROUPS.items()
    ]
    outcome_headings = ("Predictor", "Trips", "Predictions", "Never happened", "Unrecorded")
    outcome_text = (
        "A prediction never happened if that bus did not reach the stop within 30 minutes of the predicted time."
        " Unrecorded means that it ran the trip and passed the stop, but no arrival was recorded. Predictions that a"
        " feed outage or the end of the data cuts off are left out."
    )
    return [
        ReportSection("The rider's view", query_text, [ReportTable("Queries", headings, rows, 2), *charts]),
        ReportSection(
            "Predictions that never happened",
            outcome_text,
            [ReportTable("Up to 60 minutes ahead", outcome_headings, outcome_rows, 2, is_wide=True)],
        ),
    ]
