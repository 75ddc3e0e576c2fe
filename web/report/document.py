"""The components of a report, and its number formats. All text is escaped when rendered."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

WEB_DIRECTORY = Path(__file__).parents[1]
STYLESHEETS = ("page/theme.css", "report/templates/report.css")


@dataclass(frozen=True)
class ReportFigure:
    title: str
    svg: Markup
    legend: Sequence[tuple[Markup, str]] = ()  # (swatch, label)


@dataclass(frozen=True)
class ReportTable:
    title: str
    headings: Sequence[str]
    rows: Iterable[Sequence[object]]
    text_column_count: int = 1  # the remaining columns are numeric
    is_wide: bool = False  # use the full width, as every table with over five columns does


@dataclass(frozen=True)
class ReportSection:
    """A titled group of parts, side by side if they fit. It is collapsible unless `is_collapsed` is None."""

    title: str
    text: str = ""
    parts: Sequence["ReportFigure | ReportTable | ReportSection"] = ()
    is_collapsed: bool | None = None


@dataclass(frozen=True)
class HtmlReport:
    title: str
    subtitle: str
    headlines: dict[str, str]
    sections: Sequence[ReportSection]
    warnings: Sequence[str] = ()
    files: dict[str, bytes] = field(default_factory=dict)  # companion files, by name

    def render_html(self) -> str:
        environment = Environment(
            loader=FileSystemLoader(WEB_DIRECTORY / "report" / "templates"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        style = Markup("".join((WEB_DIRECTORY / name).read_text("utf-8") for name in STYLESHEETS))
        return environment.get_template("report.html").render(report=self, style=style)


def format_number(value: float | None, format_spec: str = ",.0f", unit: str = "") -> str:
    """Format `value` with a typographic minus sign, or return a dash if it is None or not finite."""
    return "–" if value is None or not isfinite(value) else f"{value:{format_spec}}{unit}".replace("-", "−")


def format_minutes(seconds: float | None) -> str:
    return format_number(seconds and seconds / 60, "z.1f", " min")


def format_percent(ratio: float | None, digits: int = 0) -> str:
    return format_number(ratio, f".{digits}%")


def format_interval(interval: Sequence[float] | None, format_spec: str) -> str:
    return " to ".join(format_number(bound, format_spec) for bound in interval) if interval else "–"


def format_route_name(operator: str, route: str) -> str:
    return f"{route} ({operator})" if operator else route
