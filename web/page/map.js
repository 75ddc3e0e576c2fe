// The route map. It is drawn from the route's geometry alone, so it needs no tile server.

import { buildPathData, html, svg } from "./dom.js";
import { renderBusMarker, sortByLayer } from "./markers.js";

const METRES_PER_DEGREE = 111195;
const MARGIN = 22;

export function renderMap({ status, route, direction, stop }, shape, width) {
  const paths = (shape?.data?.features ?? []).filter((feature) => feature.geometry?.type === "LineString");
  const title = html("h3", null, "Map");
  if (!shape?.data) return [title, html("p", { class: "empty" }, shape ? `The map cannot be loaded: ${shape.error}.` : "Loading…")];
  if (!paths.length) return [title, html("p", { class: "empty" }, "The feed has not shown where this route runs.")];
  const { projectPoint, height, pixelsPerKm } = fitProjection(paths.flatMap((path) => path.geometry.coordinates), width);
  const hasLocation = (item) => item.lat != null;
  const projectItem = (item) => projectPoint([item.lon, item.lat]);
  const renderPaths = (isSelected) => paths
    .filter((path) => (path.properties.direction === direction.direction) === isSelected)
    .map((path) => buildPathData(path.geometry.coordinates.map(projectPoint)))
    .map((d) => svg("path", { class: isSelected ? "route-path selected" : "route-path", d }));
  const otherBuses = route.directions.filter((other) => other !== direction).flatMap((other) => other.buses);
  const renderMarkers = (buses, size) => sortByLayer(status, buses.filter(hasLocation))
    .map((bus) => renderBusMarker(bus.spacingClass, ...projectItem(bus), size, svg("title", null, bus.vehicle)));
  const scaleBarKm = [50, 20, 10, 5, 2, 1, 0.5].find((length) => length * pixelsPerKm < width / 4) ?? 0.1;
  const renderTerminalLabel = (terminal, text) => [terminal].filter(hasLocation).map(projectItem).map(([x, y]) =>
    svg("text", { class: "axis tick outlined", x, y: y + (y < height / 2 - 7 ? -11 : 19) }, text));
  return [title, svg("svg", { class: "map", width, height, role: "img", "aria-label": "A map of the route and its buses" },
    renderPaths(false),
    svg("g", { class: "dimmed" }, renderMarkers(otherBuses, 3.5)),
    renderPaths(true),
    [stop].filter(hasLocation).map(projectItem).map(([cx, cy]) => svg("circle", { class: "selected-stop", cx, cy, r: 9 })),
    renderMarkers(direction.buses, 5.5),
    renderTerminalLabel(direction.stops[0], "start"),
    !direction.ring && renderTerminalLabel(direction.stops.at(-1), "end"),
    svg("path", { class: "guide-line", d: `M2,${height - 8}v4h${scaleBarKm * pixelsPerKm}v-4` }),
    svg("text", { class: "axis", x: scaleBarKm * pixelsPerKm + 8, y: height - 3 }, `${scaleBarKm} km · north is up`))];
}

/** Return an equirectangular projection that fits the [lon, lat] `points` into `width` pixels. */
function fitProjection(points, width) {
  const computeRange = (axis) => points.reduce(([low, high], point) =>
    [Math.min(low, point[axis]), Math.max(high, point[axis])], [Infinity, -Infinity]);
  const [[west, east], [south, north]] = [computeRange(0), computeRange(1)];
  const cosLatitude = Math.cos(((south + north) / 2) * (Math.PI / 180));
  const scale = Math.min((width - 2 * MARGIN) / ((east - west) * cosLatitude), 170 / (north - south), 1e5);
  const height = Math.round((north - south) * scale) + 2 * MARGIN + 14;
  const projectPoint = ([lon, lat]) =>
    [width / 2 + (lon - (west + east) / 2) * cosLatitude * scale, MARGIN + (north - lat) * scale];
  return { projectPoint, height, pixelsPerKm: (scale * 1000) / METRES_PER_DEGREE };
}
