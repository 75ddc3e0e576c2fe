"""Terminal output of the `inspect` command."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.table import Table

from ..replay.tables.headers import format_names
from .terminal import format_percent, sanitize_text, stdout_console

# Not problems: the user requested the first, and every fleet has buses between duties.
EXPECTED_REJECTIONS = {"filtered": "outside --route, --from or --to", "unassigned": "on no route"}


def print_inspection(inspection: Mapping[str, Any]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for describe in (_describe_formats, _describe_contents, _describe_problems):
        for heading, text in describe(inspection):
            table.add_row(heading, sanitize_text(text))
    stdout_console.print(table)


def _describe_formats(inspection: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for file_format in inspection["formats"]:
        file_count, example, encoding = file_format["files"], file_format["example"], file_format["encoding"]
        files = f"{file_count:,} files, such as {example}" if file_count > 1 else example
        yield "Format", file_format["format"] + (f", in {encoding}" if encoding else "") + f" ({files})"
        columns = file_format["columns"].items()
        yield "Columns", ", ".join(field if header == field else f"{field}={header}" for field, header in columns)
        if file_format["unused"]:
            yield "Not used", format_names(file_format["unused"])
    encodings = sorted({file_format["encoding"] for file_format in inspection["formats"]} - {None})
    if encodings and (names := inspection["non_ascii_names"]):
        examples = "; ".join(f"{column} {', '.join(values)}" for column, values in names.items())
        yield "Text", f"read as {', '.join(encodings)}: {examples}. If these look wrong, pass --encoding."
    yield "Time zone", inspection["timezone"]


def _describe_contents(inspection: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    subtotals = [f"{inspection[key]:,} {key.replace('_', ' ')}" for key in ("duplicate", "off_duty") if inspection[key]]
    suffix = f" ({', '.join(subtotals)})" if subtotals else ""
    yield "Rows", f"{inspection['read']:,}, with {inspection['pings']:,} pings{suffix}"
    for reason, description in EXPECTED_REJECTIONS.items():
        if reason in inspection["rejected"]:
            yield "", f"{inspection['rejected'][reason]:,} {description}"
    if not inspection["pings"]:
        return
    yield "Span", f"{inspection['start']} to {inspection['end']}"
    routes = inspection["routes"]
    has_many_operators = len({route["operator"] for route in routes}) > 1
    names = [
        f"{route['operator']} {route['route']}".strip() if has_many_operators else route["route"] for route in routes
    ]
    yield "Routes", f"{len(routes):,}: {format_names(names)}"
    yield "Vehicles", f"{inspection['vehicles']:,}"
    if inspection["poll_interval_s"] is not None:
        yield "Polled", f"every {inspection['poll_interval_s']} s"
    if (interval_s := inspection["fix_interval_s"]) is not None:
        yield "Real fixes", f"every {interval_s} s; {inspection['repeated_share']:.0%} of pings repeat the last"
    if silences := inspection["silences"]:
        max_silence = max(silences, key=lambda silence: silence["seconds"])
        hours, minutes = divmod(round(max_silence["seconds"] / 60), 60)
        yield "Silences", f"{len(silences):,}; the longest is {hours} h {minutes:02} min, from {max_silence['start']}"
    yield "Filled", ", ".join(f"{name} {format_percent(ratio)}" for name, ratio in inspection["filled"].items())


def _describe_problems(inspection: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    problems = [
        f"{inspection['rejected'][reason]:,} rejected as {reason}, such as {example['source']},"
        f" row {example['row']}: {(example['record'] or '')[:120]}"
        for reason, example in inspection["examples"].items()
        if reason not in EXPECTED_REJECTIONS
    ]
    for index, problem in enumerate([*inspection["problems"], *problems] or ["none"]):
        yield "" if index else "Problems", problem
