"""The panel types of the dashboards, built with Grafana's SDK so that they conform to its schema."""

from collections.abc import Mapping
from typing import TypeVar

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as choices
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, DashboardLinkType, Threshold, ThresholdsMode

DATA_SOURCE = choices.DataSourceRef(type_val="prometheus", uid="${datasource}")

Panel = stat.Panel | bargauge.Panel | timeseries.Panel
PanelT = TypeVar("PanelT", stat.Panel, bargauge.Panel, timeseries.Panel)
ValuePanelT = TypeVar("ValuePanelT", stat.Panel, bargauge.Panel)


def create_dashboard(uid: str, title: str) -> dashboard.Dashboard:
    """Create an empty dashboard. Its data source is a variable, so it imports into any Grafana instance."""
    links = dashboard.DashboardLink("unbunch").type(DashboardLinkType.DASHBOARDS).tags(["unbunch"])
    return (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["unbunch"])
        .time("now-3h", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .link(links.keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus"))
    )


def _configure_panel(
    panel: PanelT, title: str, description: str, unit: str, queries: Mapping[str, str], is_instant: bool
) -> PanelT:
    for ref_id, (legend, expression) in zip("ABCDEF", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(ref_id).datasource(DATA_SOURCE).expr(expression).legend_format(legend)
        panel.with_target(query.instant() if is_instant else query.range())
    return panel.title(title).description(description).unit(unit).datasource(DATA_SOURCE)


def _set_thresholds(panel: ValuePanelT, thresholds: tuple[float, ...]) -> ValuePanelT:
    """Colour the latest value orange from the first of `thresholds`, and red from the second."""
    steps = [Threshold(threshold, colour) for threshold, colour in zip(thresholds, ("orange", "red"), strict=False)]
    scale = dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE)
    reducer = common.ReduceDataOptions().calcs(["lastNotNull"])
    base_step = Threshold(None, "green" if thresholds else "text")
    return panel.thresholds(scale.steps([base_step, *steps])).reduce_options(reducer)


def create_stat(title: str, description: str, unit: str, query: str, *thresholds: float) -> stat.Panel:
    panel = stat.Panel().span(4).height(4).graph_mode(choices.BigValueGraphMode.NONE)
    return _set_thresholds(_configure_panel(panel, title, description, unit, {title: query}, True), thresholds)


def create_ranking(title: str, description: str, unit: str, query: str, *thresholds: float) -> bargauge.Panel:
    panel = bargauge.Panel().span(8).height(9).min(0).orientation(choices.VizOrientation.HORIZONTAL)
    # Grafana omits the name of a single bar unless `display_name` is set.
    panel.display_mode(choices.BarGaugeDisplayMode.BASIC).display_name("${__field.labels.route}")
    queries = {"{{route}}": f"sort_desc(topk(10, {query}))"}
    return _set_thresholds(_configure_panel(panel, title, description, unit, queries, True), thresholds)


def create_chart(title: str, description: str, unit: str, queries: Mapping[str, str]) -> timeseries.Panel:
    """Create a time series panel. `queries` maps each legend to its PromQL expression."""
    legend = common.VizLegendOptions().show_legend(True).placement(choices.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(choices.TooltipDisplayMode.MULTI)
    panel = timeseries.Panel().span(12).height(8).axis_soft_min(0).line_width(2).legend(legend).tooltip(tooltip)
    return _configure_panel(panel.show_points(choices.VisibilityMode.NEVER), title, description, unit, queries, False)
