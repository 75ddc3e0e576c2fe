"""The report of a backtest."""

from typing import Any

from ...models.evaluation.scores import get_warnings
from .document import (
    HtmlReport,
    ReportSection,
    ReportTable,
    format_interval,
    format_number,
    format_percent,
    format_route_name,
)
from .plot import SERIES_STYLE_COUNT, draw_horizon_chart
from .rider_view import build_rider_headlines, build_rider_sections

MAE_TITLE = "Mean absolute error, in seconds"

ScoreJson = dict[str, Any]


def build_backtest_report(scores: ScoreJson) -> HtmlReport:
    """Build the report from the content of `backtest.json`."""
    if scores["protocol"] == "paper":
        return _build_paper_protocol_report(scores)
    ranked = sorted(scores["predictors"], key=lambda entry: entry["overall"]["mae_s"])
    models, counts = [entry for entry in ranked if entry["kind"] == "model"], scores["coverage"]
    baseline = next(entry for entry in ranked if entry["name"] == scores["best_baseline"])
    rows = [_format_predictor_row(entry) for entry in ranked]
    overall = ReportTable(
        "Every stop of the current trip, to 30 minutes", list(rows[0]), [list(row.values()) for row in rows], 2
    )
    definitions = (
        "All are scored on the same rows. MAE is the mean absolute error, and gain is against the best"
        " baseline. In band is the share of arrivals between the 10th and 90th percentiles. Benchmark is the"
        " ETA Accuracy Benchmark, unshaded. Coverage is the share of rows that it answered itself."
    )
    test_from = scores["test_from"][:16].replace("T", " ")
    # The models, then the best baselines, up to the number of distinct line styles.
    charted = sorted(ranked, key=lambda entry: entry["kind"] != "model")[:SERIES_STYLE_COUNT]
    rider_view = scores.get("rider_view")  # absent from older backtests
    return HtmlReport(
        title="Backtest",
        subtitle=f"Trained before {test_from} ({scores['timezone']}), and tested from then on.",
        headlines={
            **{f"Best model: {entry['name']}": _format_predictor_row(entry)["MAE"] for entry in models[:1]},
            f"Best baseline: {baseline['name']}": _format_predictor_row(baseline)["MAE"],
            "Trips tested": format_number(counts["trips"]),
            "Pings on a journey": format_percent(counts["with_eta"] / counts["pings"], 1),
            **(build_rider_headlines(rider_view) if rider_view else {}),
        },
        sections=[
            *(build_rider_sections(rider_view) if rider_view else []),
            ReportSection("Predictors side by side", definitions, [overall]),
            _build_horizon_section(charted),
            _build_route_section(charted),
        ],
        warnings=get_warnings(scores),
    )


def _format_predictor_row(entry: ScoreJson) -> dict[str, str]:
    """Return a predictor's cells in the overall table, by heading."""
    return {
        "Predictor": entry["name"],
        "Kind": entry["kind"],
        "MAE": format_number(entry["overall"]["mae_s"], ".1f", " s"),
        "95% interval": format_interval(entry["overall"].get("mae_interval_s"), ".1f"),
        "RMSE": format_number(entry["overall"]["rmse_s"], ".1f", " s"),
        "Bias": format_number(entry["overall"]["bias_s"], "+.1f", " s"),
        "Next stop": format_number(entry["next_stop"]["mae_s"], ".1f", " s"),
        "Gain": format_number(entry["overall"].get("gain"), "+.1%"),
        "In band": format_percent(entry["overall"]["inside"]),
        "Benchmark": format_percent(entry["benchmark"], 1),
        "Coverage": format_percent(entry["coverage"]),
    }


def _build_horizon_section(entries: list[ScoreJson]) -> ReportSection:
    bands = [band["horizon"] for band in entries[0]["by_horizon"]]
    errors = {entry["name"]: [band["mae_s"] for band in entry["by_horizon"]] for entry in entries}
    biases = {entry["name"]: [band["bias_s"] for band in entry["by_horizon"]] for entry in entries}
    rows = [(name, *(format_number(mae_s, ".1f") for mae_s in values)) for name, values in errors.items()]
    parts = [
        draw_horizon_chart(MAE_TITLE, errors, bands),
        draw_horizon_chart("Bias: actual less predicted, in seconds", biases, bands),
        ReportTable(MAE_TITLE, ("Predictor", *bands), rows),
    ]
    return ReportSection("Error by horizon", parts=parts)


def _build_route_section(entries: list[ScoreJson]) -> ReportSection:
    route_scores = zip(*(entry["by_route"] for entry in entries), strict=True)  # [route][predictor]
    rows = [
        (
            format_route_name(scores[0]["operator"], scores[0]["route"]),
            format_number(scores[0]["rows"]),
            *(format_number(score["mae_s"], ".1f") for score in scores),
        )
        for scores in sorted(route_scores, key=lambda scores: -scores[0]["rows"])
    ]
    headings = ("Route", "ETAs", *(entry["name"] for entry in entries))
    return ReportSection("Error by route", parts=[ReportTable(MAE_TITLE, headings, rows)])


def _build_paper_protocol_report(scores: ScoreJson) -> HtmlReport:
    sections = []
    if lstm := scores.get("lstm"):
        rows = [
            (
                row["route"],
                format_number(row["sequences"]),
                *(format_number(row[name], ".2f", " min") for name in ("mae_min", "rmse_min", "route_mean_mae_min")),
                format_number(row["gain"], "+.1%"),
            )
            for row in ({**lstm, "route": "All"}, *lstm["by_route"])
        ]
        table = ReportTable("Error by route", ("Route", "Sequences", "MAE", "RMSE", "Route mean's MAE", "Gain"), rows)
        text = f"The 95% interval of its MAE is {format_interval(lstm['mae_interval_min'], '.2f')} minutes."
        sections.append(ReportSection("The LSTM", text, [table]))
    if graph := scores.get("graph"):
        rows = [
            (
                row["task"],
                row["model"],
                format_number(row["cells"]),
                *(format_number(row[name], ".1f", " s") for name in ("rmse_s", "mae_s")),
                format_percent(row["mape"], 1),
            )
            for row in graph
        ]
        headings = ("Task", "Model", "Cells", "RMSE", "MAE", "MAPE")
        sections.append(ReportSection("The graph nets", parts=[ReportTable("Error by task", headings, rows, 2)]))
    return HtmlReport("Backtest", "By the papers' protocols, as published.", {}, sections, get_warnings(scores))
