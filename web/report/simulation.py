"""The report of a simulation that compares control policies."""

from collections.abc import Mapping
from typing import Any

from .document import HtmlReport, ReportFigure, ReportSection, ReportTable, format_interval, format_number
from .plot import compute_ticks, draw_line_chart

SIMULATION_WARNING = "Everything here is simulated. Gains on a real street will differ."
# Each metric's heading, format specification and unit.
METRICS = {
    "rider_cost_s": ("Rider cost", ".0f", " s"),
    "wait_s": ("Wait", ".0f", " s"),
    "excess_wait_s": ("Excess wait", "z.0f", " s"),
    "ride_s": ("Ride", ".0f", " s"),
    "worst_served_s": ("Worst served", ".0f", " s"),
    "headway_cv": ("Variation", ".2f", ""),
    "bunched_share": ("Bunched", ".1%", ""),
    "passed_up_share": ("Passed up", ".1%", ""),
    "held_s_per_trip": ("Held per trip", ".0f", " s"),
}
COMPARED_METRICS = ("rider_cost_s", "wait_s", "ride_s", "worst_served_s")
CHANGE_FORMAT = "+.1f"  # keeps the sign of a bound that rounds to zero


def build_simulation_report(result: dict[str, Any]) -> HtmlReport:
    """Build the report from the content of `simulation.json`."""
    policies = result["policies"]
    rows = [(name, *(format_number(policies[name][key], *METRICS[key][1:]) for key in METRICS)) for name in policies]
    means = ReportTable("Means over the days", ("Policy", *(heading for heading, _, _ in METRICS.values())), rows)
    changes = ReportTable(
        "Change against no control on the same days, with its 95% interval",
        ("Policy", *(METRICS[key][0] for key in COMPARED_METRICS)),
        [
            (name, *(_format_change(entry["against_none"][key]) for key in COMPARED_METRICS))
            for name, entry in policies.items()
            if name != "none"
        ],
        is_wide=True,
    )
    definitions = (
        "Rider cost is twice the wait, plus the ride. Worst served is that cost, less the usual ride,"
        " for the twentieth of riders who fare worst. Variation is the mean over stops of the charts below."
        " Lower is better throughout. A change is significant if its interval excludes zero."
    )
    variation_charts = [
        _draw_variation_chart(
            f"Route {direction['route']}, direction {direction['direction']}",
            {name: entry["along_route"][index]["headway_cv"] for name, entry in policies.items()},
        )
        for index, direction in enumerate(policies["none"]["along_route"])
    ]
    variation_text = "Zero is clockwork; above 0.74, most buses are bunched."
    sections = [
        ReportSection("Policies side by side", definitions, [means, changes]),
        ReportSection("Headway variation along the route", variation_text, variation_charts),
    ]
    if calibration := result.get("calibration"):
        fit_charts = [
            _draw_variation_chart(f"Direction {entry['direction']}", {"archive": entry["real"], "twin": entry["twin"]})
            for entry in calibration["directions"]
        ]
        text = f"Headway variation, with no control in the twin. Demand was {calibration['demand']}."
        sections.append(ReportSection("How like the archive the twin is", text, fit_charts))
    best_policy = _find_best_policy(policies)
    headlines = {"Largest significant saving in rider cost": best_policy or "No policy"}
    if best_policy:
        ratio = policies[best_policy]["against_none"]["rider_cost_s"]["change"] / policies["none"]["rider_cost_s"]
        headlines["Its rider cost, against no control"] = format_number(ratio, "+.1%")
    headlines["Days under each policy"] = format_number(result["seeds"])
    subtitle = f"{result['description']} {describe_inputs(result)}"
    return HtmlReport(f"Simulation: {result['scenario']}", subtitle, headlines, sections, [SIMULATION_WARNING])


def describe_inputs(result: Mapping[str, Any]) -> str:
    """Describe the options and settings that differ from their defaults. Older results record neither."""
    options = " ".join(
        name if value is True else f"{name} {_format_value(value)}" for name, value in result.get("options", {}).items()
    )
    settings = ", ".join(f"{name} = {_format_value(value)}" for name, value in result.get("settings", {}).items())
    return " ".join(f"{label}: {text}." for label, text in (("Options", options), ("Settings", settings)) if text)


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(value)
    return f"{value:g}" if isinstance(value, float) else str(value)


def _find_best_policy(policies: dict[str, Any]) -> str | None:
    """Return the policy with the lowest rider cost, of those whose 95% interval is entirely below zero."""
    intervals = {name: entry["against_none"]["rider_cost_s"]["interval"] for name, entry in policies.items()}
    significant = [name for name, interval in intervals.items() if interval and interval[1] < 0]
    return min(significant, key=lambda name: policies[name]["rider_cost_s"], default=None)


def _format_change(paired_change: dict[str, Any]) -> str:
    mean = format_number(paired_change["change"], CHANGE_FORMAT, " s")
    return f"{mean} ({format_interval(paired_change['interval'], CHANGE_FORMAT)})"


def _draw_variation_chart(title: str, series: dict[str, list[float | None]]) -> ReportFigure:
    ticks = compute_ticks(0, max(map(len, series.values())), min_step=1)
    return draw_line_chart(title, series, ticks, "stop", first_x=1)
