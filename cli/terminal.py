"""Terminal output: progress, notices, tables and the run summary.

Results go to stdout, everything else to stderr.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import orjson
from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Table

# Names from a feed are text, never markup.
stdout_console = Console(markup=False, highlight=False, emoji=False)
stderr_console = Console(markup=False, highlight=False, emoji=False, stderr=True)

MAX_SUMMARY_ROUTES = 15
# Key in a route's summary: (heading, format). Durations are printed in minutes.
SUMMARY_COLUMNS = {
    "runs": ("Runs", ","),
    "arrivals": ("Arrivals", ","),
    "mean_headway_s": ("Headway\n(min)", "z.1f"),
    "variation": ("CV", ".2f"),
    "bunched_share": ("Bunched", ".0%"),
    "gapped_share": ("Gapped", ".0%"),
    "excess_wait_s": ("Excess\nwait\n(min)", "z.1f"),
    "express": ("Express", ","),
    "holds": ("Holds", ","),
}


def print_notice(text: str) -> None:
    stderr_console.print(text, soft_wrap=True)


def print_line(text: str) -> None:
    stdout_console.print(text, soft_wrap=True)


def print_json(result: object) -> None:
    print(orjson.dumps(result, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY).decode())


def _create_progress_bar(*columns: ProgressColumn) -> Progress:
    return Progress(*columns, console=stderr_console, transient=True, disable=not stderr_console.is_terminal)


@contextmanager
def show_progress(stage_name: str) -> Iterator[Callable[[int, float], None]]:
    """Show a progress bar, and yield a callback that takes the ping count and the completed ratio."""
    columns = TextColumn(stage_name), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[pings]:,} pings")
    with _create_progress_bar(*columns, TimeRemainingColumn()) as bar:
        task = bar.add_task(stage_name, total=1.0, pings=0)
        yield lambda ping_count, ratio: bar.update(task, completed=ratio, pings=ping_count)


@contextmanager
def show_stage_progress() -> Iterator[Callable[[str, float], None]]:
    """Yield a callback that takes a stage name and its completed ratio.

    Each stage gets a progress bar, or one line if stderr is not a terminal.
    """
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with _create_progress_bar(*columns) as bar:
        task = bar.add_task("", total=1.0)

        def update_progress(stage_name: str, ratio: float) -> None:
            if stage_name != bar.tasks[0].description:
                bar.reset(task, description=stage_name)
                if not stderr_console.is_terminal:
                    print_notice(f"{stage_name}…")
            bar.update(task, completed=ratio)

        yield update_progress


def sanitize_text(text: str) -> str:
    """Return `text` with unprintable characters replaced, so that a feed cannot send terminal escape codes."""
    return "".join(character if character.isprintable() else "�" for character in text)


def format_cell(value: float | list[float] | None, format_spec: str = ".1f") -> str:
    """Format a number, a `[low, high]` interval or None for a table."""
    if isinstance(value, list):
        return " to ".join(format_cell(bound, format_spec) for bound in value)
    return "–" if value is None else format(value, format_spec)


def format_percent(ratio: float) -> str:
    return "<1%" if 0 < ratio < 0.005 else f"{ratio:.0%}"


def _format_distribution(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {format_percent(count / sum(counts.values()))}" for name, count in counts.items())


def _create_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = _create_table()
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(sanitize_text, row))
    print_line(title)
    stdout_console.print(table)
    stdout_console.print()


def _build_route_table(routes: Sequence[Mapping[str, Any]]) -> Table:
    has_many_operators = len({route["operator"] for route in routes}) > 1
    table = _create_table()
    table.add_column("Route", overflow="fold", min_width=5)
    for heading, _ in SUMMARY_COLUMNS.values():
        table.add_column(heading, justify="right", no_wrap=True)
    for route in routes[:MAX_SUMMARY_ROUTES]:
        name = f"{route['operator']} {route['route']}" if has_many_operators else route["route"]
        minutes = {key: route[key] / 60 for key in ("mean_headway_s", "excess_wait_s") if route[key] is not None}
        cells = (format_cell(minutes.get(key, route[key]), spec) for key, (_, spec) in SUMMARY_COLUMNS.items())
        table.add_row(sanitize_text(name), *cells)
    return table


def print_summary(summary: Mapping[str, Any]) -> None:
    """Print a table of the routes in `summary`, in its order, and the counts of pings and trips by outcome."""
    from ..transit.simulated import SIMULATED_NOTICE  # imports Numba

    if summary["simulated"]:
        stdout_console.print(SIMULATED_NOTICE)
    routes = summary["routes"]
    lines = [f"… and {len(routes) - MAX_SUMMARY_ROUTES} more routes"] if len(routes) > MAX_SUMMARY_ROUTES else []
    if len(routes) > 1:
        stdout_console.print("Routes, by their number of bunched headways")
    if routes:
        stdout_console.print(_build_route_table(routes))
        lines.append("")
    rejected = summary["rejected"]
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in rejected.items())
    lines.append(
        f"{summary['read']:,} pings in {summary['seconds']:.1f} s: {summary['accepted']:,} accepted, "
        f"{summary['duplicate']:,} duplicate, {sum(rejected.values()):,} rejected" + (reasons and f" ({reasons})")
    )
    if trip_counts := [f"{count:,} {status}" for status, count in summary["trips"].items() if count]:
        explanation = " (their route had no pings)" if summary["trips"]["unknown"] else ""
        lines.append(f"Trips: {', '.join(trip_counts)}{explanation}")
    if summary["phases"]:
        lines.append(f"Buses were: {_format_distribution(summary['phases']).replace('_', ' ')}")
    if summary["eta_sources"]:
        lines.append(f"Next-stop ETAs came from: {_format_distribution(summary['eta_sources'])}")
    print_line("\n".join(lines))
