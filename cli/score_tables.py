"""Terminal output of the `train` and `backtest` commands."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..models.evaluation.rider_scores import STOP_GROUPS, TRIP_GROUPS
from ..models.evaluation.scores import get_warnings
from .terminal import format_cell, print_line, print_table, stdout_console

Scores = Mapping[str, Any]


def _rank_predictors(scores: Scores) -> list[Scores]:
    return sorted(scores["predictors"], key=lambda entry: entry["overall"]["mae_s"])


def _format_cells(row: Scores, formats: Mapping[str, str]) -> list[str]:
    return [format_cell(row[name], format_spec) for name, format_spec in formats.items()]


def _print_warnings(scores: Scores) -> None:
    for warning in get_warnings(scores):
        print_line(f"{warning}\n")


def _print_overall_scores(scores: Scores, start_time: str) -> None:
    _print_warnings(scores)
    counts = scores["coverage"]
    formats = {"mae_s": ".1f", "rmse_s": ".1f", "mape": ".1%", "bias_s": "+.1f", "gain": "+.1%", "inside": ".0%"}
    print_table(
        f"From {start_time[:16].replace('T', ' ')}: {counts['rows']:,} ETAs on {counts['trips']:,} trips,"
        " for stops reached within 30 minutes.\n"
        f"Errors are in seconds, and gains are over {scores['best_baseline']}.",
        ("Predictor", "MAE", "RMSE", "MAPE", "Bias", "Gain", "In 10-90%", "Next stop", "Coverage"),
        (
            (
                entry["name"],
                *_format_cells(entry["overall"], formats),
                format_cell(entry["next_stop"]["mae_s"]),
                format_cell(entry["coverage"], ".0%"),
            )
            for entry in _rank_predictors(scores)
        ),
    )


def print_backtest(scores: Scores) -> None:
    _print_overall_scores(scores, scores["test_from"])
    ranked, counts = _rank_predictors(scores), scores["coverage"]
    bands = [band["horizon"].split()[0] for band in ranked[0]["by_horizon"]]
    print_table(
        "MAE by the minutes that were really left, and the ETA Accuracy Benchmark, plain and shaded early",
        ("Predictor", *bands, "Plain", "Shaded"),
        (
            (
                entry["name"],
                *(format_cell(band["mae_s"]) for band in entry["by_horizon"]),
                *(format_cell(entry[name], ".1%") for name in ("benchmark", "shaded_benchmark")),
            )
            for entry in ranked
        ),
    )
    print_table(
        "Arrivals inside the 10-90% interval, by the same minutes",
        ("Predictor", *bands),
        (
            (entry["name"], *(format_cell(band["inside"], ".1%") for band in entry["by_horizon"]))
            for entry in ranked
            if entry["overall"]["inside"] is not None
        ),
    )
    best_baseline = next(entry for entry in ranked if entry["name"] == scores["best_baseline"])
    print_table(
        f"Against {best_baseline['name']}, with 95% intervals and the Wilcoxon test over whole trips",
        ("Model", "MAE", "Gain", "p", "Better on routes"),
        (_format_comparison(entry, best_baseline) for entry in ranked if entry["kind"] == "model"),
    )
    if best_baseline["with_feed_eta"]["rows"]:
        errors = ", ".join(
            f"{entry['name']} {entry['with_feed_eta']['mae_s']:.1f}"
            for entry in ranked
            if entry["kind"] == "model" or entry["name"] in ("feed", "route mean")
        )
        print_line(f"MAE at the next stop, where the feed gave an ETA: {errors}")
    print_line(
        f"{counts['with_eta'] / counts['pings']:.1%} of {counts['pings']:,} pings were on a journey, and"
        f" {counts['labelled'] / counts['with_eta']:.1%} of those were then seen to reach their next stop."
    )
    if "rider_view" in scores:
        stdout_console.print()
        print_rider_view(scores["rider_view"])


def print_rider_view(view: Scores) -> None:
    entries = view["predictors"]
    published = [entry for entry in entries if entry["kind"] == "published"]
    leads = [f"{lead['minutes']} min" for lead in entries[0]["all_stops"]["by_lead_time"]]
    print_line(
        f"The rider's view: {view['queries']:,} queries, made 5 to 20 minutes before each real arrival."
        f" The bus was reporting at {format_cell(view['reporting'], '.1%')} of them, and only those count.\n"
    )
    tables = [
        ("Queries with an ETA", "availability", ".1%", published),
        ("MAE of those ETAs, in seconds", "mae_s", ".1f", published),
        ("Arrivals inside their 10-90% interval", "inside", ".1%", published),
    ]
    if len(published) < len(entries):
        tables.append(("MAE against the timetable, on the same queries", "common_mae_s", ".1f", entries))
    for title, metric, format_spec, shown_entries in tables:
        print_table(
            title,
            ("Predictor", "Stops", *leads, "All"),
            (
                (
                    entry["name"],
                    group_title,
                    *(format_cell(row[metric], format_spec) for row in (*entry[group]["by_lead_time"], entry[group])),
                )
                for group, group_title in STOP_GROUPS.items()
                for entry in shown_entries
            ),
        )
    formats = {"predictions": ",", "never_happened": ".1%", "unrecorded": ".1%"}
    print_table(
        "Predicted arrivals that never happened, and those where the bus passed with no arrival recorded",
        ("Predictor", "Trips", "Predictions", "Never happened", "Unrecorded"),
        (
            (entry["name"], group_title, *_format_cells(entry[group], formats))
            for entry in published
            for group, group_title in TRIP_GROUPS.items()
        ),
    )


def _format_comparison(model: Scores, baseline: Scores) -> Sequence[str]:
    routes = zip(model["by_route"], baseline["by_route"], strict=True)
    better_count = sum(model_row["mae_s"] < baseline_row["mae_s"] for model_row, baseline_row in routes)
    return (
        model["name"],
        format_cell(model["overall"]["mae_interval_s"]),
        format_cell(model["overall"]["gain_interval"], "+.1%"),
        format_cell(model["overall"]["wilcoxon_p"], ".2g"),
        f"{better_count} of {len(model['by_route'])}",
    )


def print_training(report: Scores) -> None:
    _print_overall_scores(report, report["validation_from"])
    for name in report["too_few_examples"]:
        stdout_console.print(f"The archive is too short to train {name}.")
    default = report["default"] or "link times, which no model beat on these days"
    print_line(f"Wrote {report['folder']}. Its default predictor is {default}.")


def print_paper_scores(scores: Scores) -> None:
    _print_warnings(scores)
    if lstm := scores.get("lstm"):
        formats = {"sequences": ",", "mae_min": ".2f", "rmse_min": ".2f", "route_mean_mae_min": ".2f", "gain": "+.1%"}
        percentiles = ", ".join(f"{rank}% within {error:.2f}" for rank, error in lstm["percentiles_min"].items())
        print_table(
            f"The LSTM, in minutes. {lstm['labelled_share']:.1%} of the pings got a label.\n"
            f"MAE {format_cell(lstm['mae_interval_min'], '.3f')} (95%),"
            f" Wilcoxon p {format_cell(lstm['wilcoxon_p'], '.2g')}.\n"
            f"Errors: {percentiles}.",
            ("Route", "Sequences", "MAE", "RMSE", "Route mean's MAE", "Gain"),
            (
                (row.get("route", "all"), *_format_cells(row, formats))
                for row in (*sorted(lstm["by_route"], key=lambda row: row["mae_min"]), lstm)
            ),
        )
    if graph := scores.get("graph"):
        formats = {"cells": ",", "rmse_s": ".1f", "mae_s": ".1f", "mape": ".1%"}
        print_table(
            "The graph nets, in seconds, on interpolated grids",
            ("Model", "Task", "Cells", "RMSE", "MAE", "MAPE"),
            ((row["model"], row["task"], *_format_cells(row, formats)) for row in graph),
        )
    for paper in ("lstm", "graph"):
        if paper in scores and not scores[paper]:
            stdout_console.print(f"The archive has too little of what the {paper} paper needs.")
