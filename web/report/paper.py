"""The report of the paper's experiment on a ring: its table, and its three figures."""

from typing import Any

import pandas as pd

from .document import HtmlReport, ReportFigure, ReportSection, ReportTable, format_number, format_percent
from .plot import SvgPlot, compute_ticks, draw_line_chart, render_element, render_line_swatch, render_swatch
from .simulation import SIMULATION_WARNING, describe_inputs

POLICY_TITLES = {"consensus": "With the consensus rule", "none": "With no control"}
RING_LENGTH = 200
CLOSE_GAP, SAFE_GAP = 15, 30  # the paper's values, for results that do not record them


def build_paper_report(result: dict[str, Any], buses: pd.DataFrame) -> HtmlReport:
    """Build the report from the content of `simulation.json` and `buses.parquet`."""
    example = result["shown"]
    close_gap, safe_gap = result.get("close_gap", CLOSE_GAP), result.get("safe_gap", SAFE_GAP)
    buses = buses[buses["seed"] == example["seed"]]
    runs = {title: buses[buses["policy"] == policy] for policy, title in POLICY_TITLES.items()}
    ticks = compute_ticks(0, buses["step"].max(), min_step=1)
    outcomes = ReportTable(
        f"Means over {result['seeds']} seeds",
        ("Policy", "Route", "Least gap", "Collapses", "Steps in EXPRESS", "Stops skipped", "Gap recovered"),
        [
            (
                entry["policy"],
                entry["route"],
                *(format_number(entry[name], ".1f") for name in ("min_gap", "collapses")),
                format_percent(entry["express_share"]),
                format_number(entry["skips"], ".1f"),
                format_percent(entry["recovery_share"]),
            )
            for entry in result["outcomes"]
        ],
        text_column_count=2,
    )

    def draw_step_chart(
        title: str, run: pd.DataFrame, column: str, aggregation: str, thresholds: tuple[float, ...] = ()
    ) -> ReportFigure:
        series = {str(route): rows.groupby("step")[column].agg(aggregation) for route, rows in run.groupby("route")}
        return draw_line_chart(title, series, ticks, "step", ".0f", first_x=1, thresholds=thresholds)

    gap_charts = [draw_step_chart(title, run, "gap", "min", (close_gap, safe_gap)) for title, run in runs.items()]
    controlled_run = runs[POLICY_TITLES["consensus"]].sort_values("step")
    controlled_run = controlled_run.assign(skipped=controlled_run.groupby(["route", "bus"])["skips"].cumsum())
    action_charts = [
        draw_step_chart("Buses in EXPRESS", controlled_run, "express", "sum"),
        draw_step_chart("Stops skipped so far", controlled_run, "skipped", "sum"),
    ]
    is_example_step = (buses["route"] == example["route"]) & (buses["step"] == example["step"])
    snapshots = [_draw_positions(name, run[is_example_step[run.index]], result["stops"]) for name, run in runs.items()]
    parameters = [(name.replace("_", " "), value) for name, value in result["parameters"].items()]
    seed_text = f"Seed {example['seed']}."
    gap_text = f"{seed_text} EXPRESS starts at {close_gap:g} and ends above {safe_gap:g}."
    snapshot_title = f"Route {example['route']} at step {example['step']}"
    sections = [
        ReportSection("Outcomes", parts=[outcomes]),
        ReportSection("The least gap between buses", gap_text, gap_charts),
        ReportSection("What the rule did", seed_text, action_charts),
        ReportSection(snapshot_title, f"{seed_text} Each bus shows its load.", snapshots),
        ReportSection("Parameters", parts=[ReportTable("", ("Name", "Value"), parameters)]),
    ]
    subtitle = f"The consensus rule, beside no control. {describe_inputs(result)}"
    return HtmlReport("Simulation: the paper's ring", subtitle, {}, sections, [SIMULATION_WARNING])


def _draw_positions(title: str, buses: pd.DataFrame, stops: list[float]) -> ReportFigure:
    plot = SvgPlot((0, RING_LENGTH), (len(buses), 0), height=30 * len(buses) + 44, left=60)
    plot.draw_x_axis(
        [(stop, "" if stop % 40 else f"{stop:g}") for stop in stops], "position on the ring", "reference-line"
    )
    plot.draw_y_axis([(row + 0.5, f"{name}") for row, name in enumerate(buses["bus"])])
    for row, bus in enumerate(buses.to_dict("records")):
        x, y = plot.scale_x(bus["position"]), plot.scale_y(row + 0.5)
        css_class = "vehicle skipping" if bus["skips"] else "vehicle"
        plot.add_element("rect", css_class, x=x - 11, y=y - 11, width=22, height=22, rx=0 if bus["express"] else 11)
        plot.add_element("text", "anchor-middle", f"{bus['load']:.0f}", x=x, y=y + 4)
    markers = (("vehicle", 5, "NORMAL"), ("vehicle", 0, "EXPRESS"), ("vehicle skipping", 0, "skipping a stop"))
    legend = [
        (render_swatch(render_element("rect", css_class, x=1, y=1, width=10, height=10, rx=rx)), text)
        for css_class, rx, text in markers
    ]
    return plot.build_figure(title, [*legend, (render_line_swatch("reference-line"), "a stop")])
