// The filterable list of routes, in the API's order of severity.

import { html } from "./dom.js";
import { formatCount, formatExcessWait, formatTime } from "./format.js";
import { renderSpacingLabel, renderStrip } from "./markers.js";
import { buildLink, isSameRoute } from "./selection.js";

export function renderRouteList({ status, routes }, selection, filterText) {
  const hasMultipleOperators = new Set(routes.map((route) => route.operator)).size > 1;
  const getSearchText = (route) => (hasMultipleOperators ? `${route.route} ${route.operator}` : route.route).toLowerCase();
  const query = filterText.trim().toLowerCase();
  // Enter opens the first match, so an exact match sorts first, and then the prefix matches.
  const scoreMatch = (route) => (route.route.toLowerCase() === query) + getSearchText(route).startsWith(query);
  const matches = routes.filter((route) => getSearchText(route).includes(query)).sort((a, b) => scoreMatch(b) - scoreMatch(a));
  if (!matches.length) return html("li", { class: "empty" }, routes.length ? "No route has that name." : "No routes yet.");
  // The list is a single tab stop; the arrow keys move the focus within it.
  const selected = matches.find((route) => isSameRoute(route, selection));
  return matches.map((route) => {
    const attributes = {
      href: buildLink(route),
      "aria-current": route === selected && "page",
      tabindex: route === (selected ?? matches[0]) ? 0 : -1,
    };
    return html("li", null, html("a", attributes,
      html("span", { class: "route-name" }, route.route, hasMultipleOperators && html("small", null, ` ${route.operator}`)),
      html("span", { class: "route-status" }, renderRouteStatus(status, route)),
      html("span", { class: "strips" }, route.directions.slice(0, 4).map((direction) => renderDirectionStrip(status, direction))),
      route.buses > 0 && route.excess_wait_s >= 3 &&
        html("span", { class: "excess-wait" }, html("b", null, formatExcessWait(route.excess_wait_s)), " wait")));
  });
}

function renderDirectionStrip(status, { progress, spacing }) {
  const buses = progress.map((ratio, index) => ({ progress: ratio, spacing: spacing[index] }));
  return renderStrip(status, buses.filter((bus) => bus.progress != null), 170);
}

function renderRouteStatus(status, route) {
  if (!route.buses) return `last bus ${formatTime(status, route.last_bus_at)}`;
  if (!route.bunched_buses && !route.gapped_buses) return formatCount(route.buses, "bus", "buses");
  return [
    route.bunched_buses > 0 && renderSpacingLabel("bunched", `${route.bunched_buses} bunched`),
    route.gapped_buses > 0 && renderSpacingLabel("gapped", formatCount(route.gapped_buses, "gap")),
  ];
}
