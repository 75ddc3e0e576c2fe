"""The time-distance chart of a direction's two hours with the most bunching."""

import numpy as np
import pandas as pd

from .bunching import compute_stop_chart_height
from .document import ReportFigure
from .plot import SvgPlot, format_stop_labels, render_line_swatch
from .run import RunReader, convert_to_epoch_seconds, select_direction

WINDOW = pd.Timedelta(hours=2)


def draw_time_distance_chart(run: RunReader, direction: int, headways: pd.DataFrame) -> ReportFigure:
    """Draw the chart. `headways` are the direction's rows from `label_headways`, and must not be empty."""
    counts = headways.set_index("time")["bunched"].sort_index().rolling(WINDOW).sum()
    start = max(counts.index[counts == counts.max()].min() - WINDOW, headways["time"].min())
    end = start + WINDOW
    pattern, length_m = run.axes.get_pattern(direction), run.axes.length_m[direction]
    plot = SvgPlot((start.timestamp(), end.timestamp()), (length_m, 0), compute_stop_chart_height(pattern), left=135)
    plot.draw_y_axis(list(zip(pattern.offsets, format_stop_labels(pattern.stops), strict=True)), label_class="small")
    tick_times = pd.date_range(start.tz_convert("UTC").ceil("30min"), end.tz_convert("UTC"), freq="30min")
    ticks = [(time.timestamp(), f"{time:%H:%M}") for time in tick_times.tz_convert(start.tz)]
    plot.draw_x_axis(ticks, f"{start:%A %d %B %Y}", "grid")

    events = select_direction(run.events, run.direction_keys[direction])
    events = events[events["arrival"].between(start, end)]
    along_m, times = run.project_events(direction, events), convert_to_epoch_seconds(events["arrival"])
    # A headway's time is that of its arrival.
    is_bunched = pd.MultiIndex.from_frame(events[["journey", "arrival"]]).isin(
        pd.MultiIndex.from_frame(headways.loc[headways["bunched"], ["journey", "time"]])
    )
    breaks = np.flatnonzero((np.diff(events["journey"]) != 0) | (np.diff(along_m) < -length_m / 2)) + 1
    for css_class, positions in (("trail", along_m), ("trail bunched", np.where(is_bunched, along_m, np.nan))):
        plot.draw_line(np.insert(times, breaks, np.nan), np.insert(positions, breaks, np.nan), css_class)
    legend = [(render_line_swatch("trail"), "a bus's run"), (render_line_swatch("trail bunched"), "while bunched")]
    return plot.build_figure("The two hours with the most bunching", legend)
