"""Charts as inline SVG."""

import re
from collections.abc import Mapping, Sequence
from math import ceil, floor, log10

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from ...transit.network.model import Stop
from .document import ReportFigure

PLOT_WIDTH = 420
SERIES_STYLE_COUNT = 6
MAX_LABEL_LENGTH = 21
INTERSECTION_PATTERN = re.compile(r"(.+?) ?((?:[&@/+]|(?<= )(?:at|and) ).+)", re.IGNORECASE)

Ticks = Sequence[tuple[float, str]]
SeriesByName = Mapping[str, Sequence[float | None] | ArrayLike]


def render_element(tag: str, css_class: str, text: str = "", **attributes: object) -> Markup:
    """Render an SVG element, escaping `text` and `attributes`."""
    values = (f"{value:.1f}" if isinstance(value, float) else value for value in attributes.values())
    pairs = Markup().join(Markup(' {}="{}"').format(*pair) for pair in zip(attributes, values, strict=True))
    return Markup('<{0} class="{1}"{2}>{3}</{0}>').format(tag, css_class, pairs, text)


def render_swatch(shape: Markup, width: int = 12) -> Markup:
    """Wrap `shape` in a small SVG image for a legend."""
    return Markup('<svg width="{}" height="12" aria-hidden="true">{}</svg>').format(width, shape)


def render_line_swatch(css_class: str) -> Markup:
    return render_swatch(render_element("path", css_class, d="M0,6H24"), 24)


def format_stop_labels(stops: Sequence[Stop]) -> list[str]:
    """Shorten stop names for an axis. "Mission St & 24th St" is "& 24th St" after another stop on Mission St."""
    labels, street = [], None
    for stop in stops:
        name = stop.name or stop.id
        match = INTERSECTION_PATTERN.fullmatch(name)
        name, street = match[2] if match and match[1] == street else name, match and match[1]
        labels.append(name if len(name) <= MAX_LABEL_LENGTH else f"{name[: MAX_LABEL_LENGTH - 1].rstrip()}…")
    return labels


def compute_ticks(low: float, high: float, format_spec: str = "g", min_step: float = 1e-9) -> Ticks:
    """Return evenly spaced round values, with labels, that cover `low` to `high`."""
    target_step = max((high - low) / 6, min_step) if high > low else 1
    magnitude = 10 ** floor(log10(target_step))
    step = next(mantissa * magnitude for mantissa in (1, 2, 5, 10) if mantissa * magnitude >= target_step)
    multiples = range(floor(low / step), max(ceil(high / step), floor(low / step) + 1) + 1)
    return [(multiple * step, format(multiple * step, format_spec)) for multiple in multiples]


class SvgPlot:
    """An SVG chart under construction. `x_range` is (left, right) and `y_range` is (bottom, top), in data units."""

    def __init__(
        self, x_range: Sequence[float], y_range: Sequence[float], height: float = 220, left: float = 40
    ) -> None:
        self._x_range, self._y_range, self._height = x_range, y_range, height
        self.left, self.right, self.top, self.bottom = left, PLOT_WIDTH - 20.0, 10.0, height - 34.0
        self.shapes: list[Markup] = []

    def scale_x(self, values: ArrayLike) -> np.ndarray:
        """Convert data `values` to SVG x coordinates."""
        ratio = (np.asarray(values, float) - self._x_range[0]) / (self._x_range[1] - self._x_range[0] or 1)
        return self.left + ratio * (self.right - self.left)

    def scale_y(self, values: ArrayLike) -> np.ndarray:
        """Convert data `values` to SVG y coordinates."""
        ratio = (np.asarray(values, float) - self._y_range[0]) / (self._y_range[1] - self._y_range[0] or 1)
        return self.bottom + ratio * (self.top - self.bottom)

    def add_element(self, tag: str, css_class: str, text: str = "", **attributes: object) -> None:
        self.shapes.append(render_element(tag, css_class, text, **attributes))

    def draw_x_axis(self, ticks: Ticks, title: str, grid_class: str = "") -> None:
        """Draw the tick labels and `title`, and a vertical line at each tick if `grid_class` is set."""
        for value, text in ticks:
            self.add_element("text", "anchor-middle", text, x=self.scale_x(value), y=self.bottom + 14)
            if grid_class:
                self.add_element("path", grid_class, d=f"M{self.scale_x(value):.1f},{self.top}V{self.bottom}")
        self.add_element("text", "anchor-middle", title, x=(self.left + self.right) / 2, y=self.bottom + 29)

    def draw_y_axis(self, ticks: Ticks, grid_class: str = "grid", label_class: str = "") -> None:
        """Draw the tick labels and grid lines, omitting any label that would overlap the previous one."""
        label_y = np.inf
        for value, text in ticks:
            if abs(self.scale_y(value) - label_y) >= 10.5:
                label_y = self.scale_y(value)
                self.add_element("text", f"anchor-end {label_class}", text, x=self.left - 5, y=label_y + 3.5)
                if grid_class:
                    self.add_element("path", grid_class, d=f"M{self.left},{label_y:.1f}H{self.right}")

    def draw_line(self, x: ArrayLike, y: ArrayLike, css_class: str, as_dots: bool = False) -> None:
        """Draw a polyline, or only its points if `as_dots`. NaN values break the line."""
        x, y = self.scale_x(x), self.scale_y(y)
        is_finite = np.isfinite(x + y)
        commands = np.where(np.append(False, is_finite[:-1]) & (not as_dots), "L", "M")
        points = zip(commands[is_finite], x[is_finite], y[is_finite], strict=True)
        path_data = "".join(f"{command}{x:.1f},{y:.1f}{'h0' * as_dots}" for command, x, y in points)
        self.add_element("path", css_class, d=path_data)

    def build_figure(self, title: str, legend: Sequence[tuple[Markup, str]] = ()) -> ReportFigure:
        template = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>')
        return ReportFigure(title, template.format(PLOT_WIDTH, self._height, title, Markup().join(self.shapes)), legend)


def draw_line_chart(
    title: str,
    series: SeriesByName,
    ticks: Ticks,
    x_title: str,
    format_spec: str = "g",
    first_x: float = 0,
    thresholds: Sequence[float] = (),
) -> ReportFigure:
    """Draw `series` at x = `first_x`, `first_x + 1` and so on, with a horizontal line at each of `thresholds`."""
    columns = {name: np.array(values, float) for name, values in series.items()}
    all_values = np.concatenate([[0], thresholds, *columns.values()])
    min_step = 1 if format_spec == ".0f" else 0.01  # integer labels must not repeat
    y_ticks = compute_ticks(np.nanmin(all_values), np.nanmax(all_values), format_spec, min_step)
    plot = SvgPlot((ticks[0][0], ticks[-1][0]), (y_ticks[0][0], y_ticks[-1][0]))
    plot.draw_y_axis(y_ticks)
    plot.draw_x_axis(ticks, x_title)
    for threshold in thresholds:
        plot.draw_line([ticks[0][0], ticks[-1][0]], [threshold, threshold], "reference-line")
    legend = []
    for index, (name, values) in enumerate(columns.items()):
        x, style = first_x + np.arange(len(values)), f"style-{index % SERIES_STYLE_COUNT}"
        plot.draw_line(x, values, f"series {style}")
        if len(values) <= 24:
            plot.draw_line(x, values, f"dots {style}", as_dots=True)
        legend.append((render_line_swatch(f"series {style}"), name))
    return plot.build_figure(title, legend)


def draw_horizon_chart(title: str, series: SeriesByName, bands: Sequence[str]) -> ReportFigure:
    """Draw `series`, which have a value for each of the prediction horizon `bands`."""
    ticks = [(index, band.removesuffix(" min").replace("-", "–")) for index, band in enumerate(bands)]
    return draw_line_chart(title, series, ticks, "minutes before the bus arrived")
