"""The dashboard definitions. After changing one, run `python -m docker.grafana.build` to write its JSON."""

from pathlib import Path

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import VariableOption, VariableRefresh, VariableSort

from .panels import DATA_SOURCE, Panel, create_chart, create_dashboard, create_ranking, create_stat

DASHBOARD_DIRECTORY = Path(__file__).with_name("dashboards")
ROUTE_FILTER = 'route=~"$route"'
BY_ROUTE = " by (operator, route) "
RECENT_TEXT = "Over the last half hour's headways."


def _build_mean(gauge: str, by: str = "") -> str:
    """Return PromQL for the mean of `gauge` over directions, weighted by their recent headway counts."""
    values, weights = (f"unbunch_{name}{{{ROUTE_FILTER}}}" for name in (gauge, "recent_headways"))
    return f"sum{by}({values} * {weights}) / sum{by}({weights} and {values})"


def _build_worst_route_queries(gauge: str) -> dict[str, str]:
    """Return PromQL by legend: the selected routes combined, and the five worst over the dashboard's time range."""
    worst_routes = f"topk(5, avg{BY_ROUTE}(avg_over_time(unbunch_{gauge}{{{ROUTE_FILTER}}}[$__range] @ end())))"
    return {
        "all chosen routes": _build_mean(gauge),
        "{{route}}": f"({_build_mean(gauge, BY_ROUTE)}) and {worst_routes}",
    }


def _build_rate(name: str, by: str = "") -> str:
    """Return PromQL for a per-second rate. Its window also spans several samples of an archive's imported history."""
    return f"sum{by and f' by ({by}) '}(rate(unbunch_{name}[10m]))"


def build_service_dashboard() -> dashboard.Dashboard:
    routes = (
        dashboard.QueryVariable("route")
        .label("Route")
        .datasource(DATA_SOURCE)
        .query("label_values(unbunch_last_bus_timestamp_seconds, route)")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.NATURAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(VariableOption(text="All", value="$__all"))
    )
    wait_text = "How much longer a rider waits than if buses kept the nominal headway."
    bunched, gapped = _build_mean("headway_bunched_ratio"), _build_mean("headway_gapped_ratio")
    buses, advised_buses = f"unbunch_buses{{{ROUTE_FILTER}}}", f'unbunch_buses{{{ROUTE_FILTER}, mode!="NORMAL"}}'
    headways = _build_rate(f"headway_seconds_bucket{{{ROUTE_FILTER}}}", "le")
    last_bus = f"max{BY_ROUTE}(unbunch_last_bus_timestamp_seconds{{{ROUTE_FILTER}}})"
    last_bus_age = f"scalar(max(unbunch_clock_timestamp_seconds)) - {last_bus}"
    route_wait = _build_mean("excess_wait_seconds", BY_ROUTE)
    route_bunching = _build_mean("headway_bunched_ratio", BY_ROUTE)
    route_max_gap = f"max{BY_ROUTE}(unbunch_longest_gap_seconds{{{ROUTE_FILTER}}})"
    advice_rate = _build_rate(f"advice_total{{{ROUTE_FILTER}}}", "mode")
    percentiles = {f"{rank}th percentile": f"histogram_quantile({rank / 100}, {headways})" for rank in (10, 50, 90)}
    panels = (
        create_stat("Buses running", "In service, and under way.", "none", f"sum({buses})"),
        create_stat("Excess wait", wait_text, "s", _build_mean("excess_wait_seconds"), 60, 120),
        create_stat("Bunched", RECENT_TEXT, "percentunit", bunched, 0.1, 0.2),
        create_stat("Gapped", RECENT_TEXT, "percentunit", gapped, 0.15, 0.3),
        create_stat(
            "In EXPRESS", "Dropping off only.", "none", f'sum(unbunch_buses{{{ROUTE_FILTER}, mode="EXPRESS"}})'
        ),
        create_stat("Holding", "Told to wait at a stop.", "none", f'sum(unbunch_buses{{{ROUTE_FILTER}, mode="HOLD"}})'),
        create_ranking("Worst routes now: excess wait", wait_text, "s", route_wait, 60, 120),
        create_ranking("Most bunched now", RECENT_TEXT, "percentunit", route_bunching, 0.1, 0.2),
        create_ranking("Longest gaps now", "In front of a running bus.", "s", route_max_gap, 900, 1800),
        create_chart(
            "Excess wait",
            f"{wait_text} With the five worst routes.",
            "s",
            _build_worst_route_queries("excess_wait_seconds"),
        ),
        create_chart(
            "Headway variation",
            "Up to 0.21 is like clockwork; above 0.74 most buses are bunched.",
            "none",
            _build_worst_route_queries("headway_variation_ratio"),
        ),
        create_chart("Bunched and gapped headways", RECENT_TEXT, "percentunit", {"bunched": bunched, "gapped": gapped}),
        create_chart(
            "Headways",
            "Most telling for a single route.",
            "s",
            {
                "nominal": _build_mean("headway_nominal_seconds"),
                "shortest": f"min(unbunch_headway_min_seconds{{{ROUTE_FILTER}}})",
                **percentiles,
            },
        ),
        create_chart(
            "Buses in EXPRESS or holding",
            "By their present advice.",
            "none",
            {"{{mode}}": f"sum by (mode) ({advised_buses})"},
        ),
        create_chart(
            "Advice given an hour", "Renewals are not counted.", "none", {"{{mode}}": f"3600 * {advice_rate}"}
        ),
        create_chart("Buses running", "A fall is a lost feed or lost service.", "none", {"buses": f"sum({buses})"}),
        create_chart(
            "Time since a route's last bus", "The five longest.", "s", {"{{route}}": f"topk(5, {last_bus_age})"}
        ),
    )
    return _add_panels(create_dashboard("unbunch-service", "unbunch: service").with_variable(routes), panels)


def build_pipeline_dashboard() -> dashboard.Dashboard:
    feed_age = "min(unbunch_feed_age_seconds)"
    accepted, rejected = (f'pings_total{{outcome="{outcome}"}}' for outcome in ("accepted", "rejected"))
    pings, scored_etas = _build_rate("pings_total"), _build_rate("eta_error_seconds_count", "horizon")
    latency = f"histogram_quantile(0.99, {_build_rate('stage_duration_seconds_bucket', 'le, stage')})"
    error = f"{_build_rate('eta_error_seconds_sum', 'horizon')} / {scored_etas}"
    feed_in_force = 'max by (source, version, end_date) (unbunch_gtfs_feed_info{state!="pending"})'
    match_ratio = "min(unbunch_gtfs_trip_match_ratio)"
    kafka_text = "Only with Kafka."
    panels = (
        create_stat("Feed age", "Of the newest fix.", "s", feed_age, 120, 300),
        create_stat("Pings a second", "Whatever became of them.", "short", pings),
        create_stat(
            "Accepted", "The rest are duplicates or rejected.", "percentunit", f"{_build_rate(accepted)} / {pings}"
        ),
        create_stat(
            "Lag", f"Messages not yet read. {kafka_text}", "short", "sum(unbunch_consumer_lag_messages)", 100, 1000
        ),
        create_stat("Slowest stage", "The 99th percentile for one batch.", "s", f"max({latency})", 1, 5),
        create_stat(
            "ETA error",
            "Mean, over all horizons.",
            "s",
            f"{_build_rate('eta_error_seconds_sum')} / {_build_rate('eta_error_seconds_count')}",
        ),
        create_chart("Feed age", "It also grows at night, when no bus runs.", "s", {"newest fix": feed_age}),
        create_chart("Pings a second", "By outcome.", "short", {"{{outcome}}": _build_rate("pings_total", "outcome")}),
        create_chart(
            "Rejected pings a minute", "By reason.", "short", {"{{reason}}": f"60 * {_build_rate(rejected, 'reason')}"}
        ),
        create_chart(
            "Polls a minute",
            "Of a live feed.",
            "short",
            {"{{outcome}}": f"60 * {_build_rate('feed_polls_total', 'outcome')}"},
        ),
        create_chart(
            "Trip ids that match the GTFS",
            "Of the last 10 minutes' pings, by the feed in force. Under 90%, the feed is probably out of date.",
            "percentunit",
            {"{{source}} {{version}}, to {{end_date}}": f"{feed_in_force} * on () group_left () {match_ratio}"},
        ),
        create_chart(
            "GTFS updates",
            "1 while a feed's latest update is refused or cannot be fetched. The log has the cause.",
            "none",
            {"{{source}}": "max by (source) (unbunch_gtfs_update_failing)"},
        ),
        create_chart(
            "Consumer lag", kafka_text, "short", {"{{topic}}": "sum by (topic) (unbunch_consumer_lag_messages)"}
        ),
        create_chart("Stage latency", "The 99th percentile for one batch.", "s", {"{{stage}}": latency}),
        create_chart(
            "Live ETA error", "Mean absolute error, by how far ahead the ETA was.", "s", {"{{horizon}}": error}
        ),
        create_chart(
            "Arrivals inside the ETA band",
            "It should be near 80%.",
            "percentunit",
            {"{{horizon}}": f"{_build_rate('etas_within_band_total', 'horizon')} / {scored_etas}"},
        ),
        create_chart(
            "Model failures",
            "The share of pings that fell back on link times.",
            "percentunit",
            {"fell back": f"{_build_rate('model_fallbacks_total')} / {pings}"},
        ),
        create_chart(
            "Dead letters",
            f"Messages that could not be used, since each process began. {kafka_text}",
            "short",
            {"{{topic}} {{reason}}": "sum by (topic, reason) (unbunch_dead_letters_total)"},
        ),
    )
    return _add_panels(create_dashboard("unbunch-pipeline", "unbunch: pipeline"), panels)


def _add_panels(builder: dashboard.Dashboard, panels: tuple[Panel, ...]) -> dashboard.Dashboard:
    for panel_id, panel in enumerate(panels, 1):
        builder.with_panel(panel.id(panel_id))
    return builder


def render_dashboards() -> dict[Path, str]:
    """Return the JSON text of each dashboard, by path."""
    encoder = JSONEncoder(sort_keys=True, indent=2)
    builders = {"service.json": build_service_dashboard(), "pipeline.json": build_pipeline_dashboard()}
    return {DASHBOARD_DIRECTORY / name: encoder.encode(builder.build()) + "\n" for name, builder in builders.items()}


if __name__ == "__main__":
    for path, text in render_dashboards().items():
        path.write_text(text)
