"""Where and when bunching starts: headway counts by stop and hour, separately for weekdays and weekends."""

import numpy as np
import pandas as pd

from ...transit.control.regularity import classify_headways
from ...transit.network.model import Pattern
from .document import ReportFigure
from .plot import SvgPlot, draw_line_chart, format_stop_labels, render_element, render_swatch
from .run import DIRECTION_KEY, RunReader

DAY_TYPES = ("weekdays", "weekends")
COUNT_COLUMNS = ["headways", "bunched", "gapped", "bunches_started"]
SHADE_THRESHOLDS = (0.02, 0.1, 0.2, 0.3, 0.45)  # bunched ratios at which a cell gets darker
BUNCH_END_FACTOR = 2.0  # a bunch ends only when its headway exceeds this multiple of the bunching threshold
HOUR_TICKS = [(hour, str(hour)) for hour in range(0, 25, 3)]
FORMULA_PATTERN = r"^(?=\s*[=+\-@]|[\t\r\n])"


def label_headways(run: RunReader) -> pd.DataFrame:
    """Return the headways that have a nominal headway, with `COUNT_COLUMNS`, the day type and the local hour."""
    rows, settings = run.headways[run.headways["nominal_s"] > 0], run.settings
    ratio = rows["headway_s"] / rows["nominal_s"]
    is_bunched, is_gapped = classify_headways(rows["headway_s"].to_numpy(), rows["nominal_s"].to_numpy(), settings)
    is_separated = ratio > BUNCH_END_FACTOR * settings.bunched_share
    in_bunch = pd.Series(is_bunched, rows.index, float).where(is_bunched | is_separated)  # NaN keeps the last state
    was_in_bunch = in_bunch.groupby(rows["journey"]).ffill().groupby(rows["journey"]).shift()
    return rows.assign(
        days=pd.Categorical.from_codes((rows["time"].dt.day_of_week >= 5).astype(int), pd.Index(DAY_TYPES)),
        hour=rows["time"].dt.hour,
        headways=1,
        bunched=is_bunched,
        gapped=is_gapped,
        bunches_started=is_bunched & (was_in_bunch != 1),
    )


def aggregate_by_stop_and_hour(headways: pd.DataFrame) -> pd.DataFrame:
    keys = [*DIRECTION_KEY, "stop_id", "days", "hour"]
    return headways.groupby(keys, observed=True)[COUNT_COLUMNS].sum().reset_index()


def encode_csv(run: RunReader, counts: pd.DataFrame) -> bytes:
    """Encode `counts` in stop order. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    keys = [*DIRECTION_KEY, "stop_id"]
    main_patterns = [run.axes.get_pattern(direction) for direction in range(len(run.direction_keys))]
    rows = [
        (pattern.operator, pattern.route, pattern.direction, stop.id, stop.name or stop.id)
        for pattern in sorted((*main_patterns, *run.network_index.network.patterns), key=lambda pattern: pattern.route)
        for stop in pattern.stops
    ]
    stops = pd.DataFrame(rows, columns=[*keys, "stop_name"], dtype=str)
    counts = counts.astype(dict.fromkeys(keys, str)).sort_values(["days", "hour"])
    table = stops.drop_duplicates(keys).merge(counts, on=keys).sort_values(DIRECTION_KEY, kind="stable")
    table["bunched_share"] = (table["bunched"] / table["headways"]).round(3)
    for name in stops.columns:
        table[name] = table[name].str.replace(FORMULA_PATTERN, "'", regex=True)
    # Excel reads UTF-8 only after a byte order mark.
    return table.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig")


def draw_hourly_chart(counts: pd.DataFrame) -> ReportFigure:
    sums = counts.groupby(["days", "hour"], observed=True)[COUNT_COLUMNS].sum()
    ratios = sums["bunched"] / sums["headways"]
    series = {day_type: ratios[day_type].reindex(range(24)).to_numpy() for day_type in DAY_TYPES if day_type in ratios}
    return draw_line_chart("Share of headways bunched", series, HOUR_TICKS, "hour of the day", ".0%", first_x=0.5)


def draw_heat_map(counts: pd.DataFrame, pattern: Pattern, day_type: str) -> ReportFigure:
    """Draw one direction's bunched ratio by stop and hour, with a bar for the bunches that start at each stop."""
    stops = list({stop.id: stop for stop in pattern.stops}.values())
    stop_indices = counts["stop_id"].astype(str).map({stop.id: stop_index for stop_index, stop in enumerate(stops)})
    counts, stop_indices = counts[stop_indices.notna()], stop_indices.dropna().to_numpy(int)
    plot = SvgPlot((0, 24), (len(stops), 0), compute_stop_chart_height(pattern), left=135)
    plot.right -= 40
    plot.draw_y_axis([(index + 0.5, label) for index, label in enumerate(format_stop_labels(stops))], "", "small")
    plot.draw_x_axis(HOUR_TICKS, "hour of the day")
    width, height = plot.scale_x(1) - plot.scale_x(0), plot.scale_y(1) - plot.scale_y(0)
    shades = np.searchsorted(SHADE_THRESHOLDS, counts["bunched"] / counts["headways"], "right")
    corners = np.column_stack([plot.scale_x(counts["hour"]), plot.scale_y(stop_indices)])
    cell_path = f"h{width - 0.6:.1f}v{height - 0.6:.1f}h{0.6 - width:.1f}z"
    for shade in np.unique(shades):
        path_data = "".join(f"M{x:.1f},{y:.1f}{cell_path}" for x, y in corners[shades == shade])
        plot.add_element("path", f"shade-{shade}", d=path_data)
    start_counts = np.bincount(stop_indices, counts["bunches_started"], len(stops))
    for stop_index in np.flatnonzero(start_counts):
        size = {"width": 34 * start_counts[stop_index] / start_counts.max(), "height": height * 0.6}
        plot.add_element("rect", "bar", x=plot.right + 6, y=plot.scale_y(stop_index + 0.2), **size)
    if start_counts.any():
        label_y = plot.scale_y(start_counts.argmax() + 0.5) + 3
        plot.add_element("text", "small", f"{start_counts.max():.0f}", x=plot.right + 42, y=label_y)
    plot.add_element("text", "", "starts", x=plot.right + 14, y=plot.bottom + 14)
    labels = [f"<{SHADE_THRESHOLDS[0]:.0%}", *(f"{ratio:.0%}+" for ratio in SHADE_THRESHOLDS)]
    squares = (render_element("rect", f"shade-{shade}", width=12, height=12) for shade in range(len(labels)))
    legend = list(zip(map(render_swatch, squares), labels, strict=True))
    return plot.build_figure(f"Share of headways bunched, {day_type}", legend)


def compute_stop_chart_height(pattern: Pattern) -> float:
    return min(max(11 * len(pattern.stops), 150), 560) + 44
