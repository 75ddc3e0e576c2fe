// The selected route: a tab per direction, and the selected direction's metrics, chart, ladder and bus table.

import { renderChart } from "./chart.js";
import { html, svg } from "./dom.js";
import {
  MISSING_VALUE, formatCount, formatDirection, formatDuration, formatExcessWait, formatPercent, formatTime, formatTrip,
} from "./format.js";
import { LADDER_WIDTH, renderLadder } from "./ladder.js";
import { classifySpacing, renderModeChip, renderSpacingLabel, renderStrip } from "./markers.js";
import { buildLink } from "./selection.js";

const MIN_SIDE_BY_SIDE_WIDTH = 660; // pixels

export function renderRouteView(view, width) {
  const { route, direction } = view;
  return [
    html("div", { class: "title" },
      html("a", { class: "back-link", href: "#" }, "‹ All routes"),
      html("h2", null, html("small", null, "Route "), route.route),
      renderMetrics(direction)),
    html("div", { class: "tabs" }, route.directions.map((tabDirection) => renderTab(view, tabDirection, width))),
    renderDiagrams(view, width),
    renderBusTable(view),
  ];
}

function renderMetrics(direction) {
  const renderMetric = (name, value, tooltip) => html("div", { title: tooltip }, html("dt", null, name), html("dd", null, value));
  return html("dl", { class: "metrics" },
    renderMetric("Usual headway", formatDuration(direction.nominal_s), "The timetable's, or else the recent mean"),
    renderMetric("Excess wait", formatExcessWait(direction.excess_wait_s), "Per rider in the last half hour, beyond even service"),
    renderMetric("Bunched", formatPercent(direction.bunched_share), "Of the last half hour's headways"),
    renderMetric("Gapped", formatPercent(direction.gapped_share), "Of the last half hour's headways"));
}

function renderTab({ status, route, direction: selectedDirection }, direction, width) {
  const buses = direction.buses
    .filter((bus) => bus.ladder_m != null)
    .map((bus) => ({ progress: bus.ladder_m / (direction.length_m || 1), spacing: bus.spacing }));
  const href = buildLink({ ...route, direction: direction.direction });
  return html("a", { href, "aria-current": direction === selectedDirection && "true" },
    html("b", { title: formatDirection(direction) }, formatDirection(direction)),
    html("small", null, formatCount(direction.buses.length, "bus", "buses")),
    renderStrip(status, buses, Math.max(130, width / route.directions.length - 26)));
}

function renderDiagrams(view, width) {
  const { direction } = view;
  const isWide = width >= MIN_SIDE_BY_SIDE_WIDTH;
  const height = Math.max(isWide ? innerHeight - 290 : direction.stops.length * 14, direction.buses.length * 34, 440);
  const createScale = (diagramHeight) => (metres) => 34 + (metres / (direction.length_m || 1)) * (diagramHeight - 48);
  const scaleY = createScale(height);
  const diagrams = isWide
    ? [renderChart(view, width - LADDER_WIDTH, height, scaleY), renderLadder(view, LADDER_WIDTH, height, scaleY)]
    : [renderLadder(view, width, height, scaleY), renderChart(view, width, 420, createScale(420), true)];
  const renderSwatch = (...shapes) => svg("svg", { width: 22, height: 12, "aria-hidden": "true" }, shapes);
  const renderLine = (className) => svg("path", { class: className, d: "M1,6H21" });
  const band = svg("rect", { class: "band", width: 22, height: 12 });
  return html("figure", null,
    html("div", { class: isWide ? "diagrams" : "diagrams stacked" }, diagrams),
    html("figcaption", null,
      html("span", null, renderSwatch(renderLine("trail")), "a bus's run"),
      html("span", null, renderSwatch(renderLine("trail bunched")), "while bunched"),
      html("span", null, renderSwatch(band, renderLine("forecast")), "forecast, 80% band"),
      renderSpacingLabel("bunched", `under ${formatPercent(view.status.bunched_share)} of the usual headway`),
      renderSpacingLabel("gapped", `over ${formatPercent(view.status.gapped_share)}`)));
}

function renderTrip(bus) {
  if (!bus.trip_id) return MISSING_VALUE;
  const ids = `${bus.trip_id}${bus.block_id ? ` · block ${bus.block_id}` : ""}`;
  return html("span", { title: formatTrip(bus) }, bus.headsign, html("small", null, ids));
}

function renderScheduledTime(status, eta) {
  if (eta?.scheduled_arrival == null) return null;
  return html("small", null, `${formatTime(status, eta.eta)} · scheduled ${formatTime(status, eta.scheduled_arrival)}`);
}

function describeIdleBus(status, route, { vehicle, etas, next_trips: [trip] }) {
  if (etas.length || !trip) return vehicle;
  const otherRoute = trip.route === route.route ? "" : ` on route ${trip.route}`;
  return `${vehicle} (leaves ${formatTime(status, trip.etas[0].eta)}${otherRoute}${trip.headsign ? ` for ${trip.headsign}` : ""})`;
}

function renderBusTable({ status, route, direction }) {
  const hasTrips = direction.buses.some((bus) => bus.trip_id);
  const headings = ["Bus", ...(hasTrips ? ["Trip"] : []), "Next stop", "Gap ahead", "Riders", "Seen", "Advice"];
  const renderRow = (bus) => {
    const spacingClass = classifySpacing(status, bus.spacing);
    const gap = formatDuration(bus.gap_ahead_s);
    return html("tr", null, html("th", { scope: "row" }, bus.vehicle), [
      ...(hasTrips ? [renderTrip(bus)] : []),
      [bus.next_stop_name || bus.next_stop_id, renderScheduledTime(status, bus.etas[0])],
      spacingClass === "even" ? gap : renderSpacingLabel(spacingClass, `${gap}, ${spacingClass}`),
      bus.load == null ? MISSING_VALUE : `${bus.load}${bus.load_estimated ? " est." : ""}`,
      `${formatDuration(Math.max(0, route.clock - bus.time))} ago`,
      renderModeChip(bus.mode) || MISSING_VALUE,
    ].map((cell) => html("td", null, cell)));
  };
  const renderNotInService = (phase, label) => {
    const vehicles = route.not_in_service.filter((bus) => bus.phase === phase).map((bus) => describeIdleBus(status, route, bus));
    return vehicles.length > 0 && html("p", { class: "caption" }, `${label}: ${vehicles.join(", ")}`);
  };
  return html("section", { class: "buses" },
    html("h3", null, "Buses"),
    direction.buses.length === 0 ? html("p", { class: "empty" }, "No bus is running in this direction.") :
      html("div", { class: "scrollable", tabindex: 0, role: "region", "aria-label": "Buses" }, html("table", null,
        html("thead", null, html("tr", null, headings.map((text) => html("th", { scope: "col" }, text)))),
        html("tbody", null, direction.buses.map(renderRow)))),
    renderNotInService("layover", "On layover"),
    renderNotInService("unconfirmed", "On the route, not yet seen moving"),
    renderNotInService("off_route", "Off the route"));
}
