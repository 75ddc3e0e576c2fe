// The time-distance chart. Each line is a bus, so converging lines show a bunch forming.

import { buildPathData, svg } from "./dom.js";
import { formatDirection, formatTime, truncateText } from "./format.js";
import { selectLabelledStops } from "./ladder.js";
import { classifySpacing, renderBusMarker, sortByLayer } from "./markers.js";
import { isSameRoute } from "./selection.js";

const FORECAST_HORIZON_S = 1200;
const TOP_MARGIN = 24;

export function renderChart(view, width, height, scaleY, withStopLabels = false) {
  const { status, route, direction } = view;
  const [startTime, endTime] = [route.clock - (width > 560 ? 3600 : 2400), route.clock + FORECAST_HORIZON_S];
  const scaleX = (time) => ((time - startTime) / (endTime - startTime)) * width;
  const projectPoint = (time, metres) => (metres == null ? null : [scaleX(time), scaleY(metres)]);
  const nowX = scaleX(route.clock);
  const buses = direction.buses.filter((bus) => bus.along_m != null && !bus.on_branch);
  const description = `${formatDirection(direction)}: each bus's place over time, with its forecast`;
  return svg("svg", { class: "chart", width, height, role: "img", "aria-label": description },
    svg("rect", { class: "forecast-area", x: nowX, y: TOP_MARGIN, width: width - nowX, height }),
    svg("path", { class: "grid", d: direction.stops.map((stop) => `M0,${scaleY(stop.along_m)}H${width}`).join("") }),
    computeTickTimes(status, startTime, endTime).map((time) => [
      svg("path", { class: "grid", d: `M${scaleX(time)},${TOP_MARGIN}V${height}` }),
      Math.abs(scaleX(time) - nowX) > 36 && scaleX(time) > 18 && scaleX(time) < width - 18 &&
        svg("text", { class: "axis tick", x: scaleX(time), y: 16 }, formatTime(status, time)),
    ]),
    svg("path", { class: "selected-stop", d: `M0,${scaleY(view.stop.along_m)}H${width}` }),
    findNextTrips(view, endTime).map((trip) => renderForecast(null, trip.etas, projectPoint)),
    buses.map((bus) => renderForecast(bus, bus.etas, projectPoint)),
    direction.trails.map((trail) => renderTrail(view, trail, projectPoint)),
    svg("path", { class: "now", d: `M${nowX},${TOP_MARGIN}V${height}` }),
    svg("text", { class: "tick now", x: nowX, y: 16 }, "now"),
    sortByLayer(status, buses).map((bus) =>
      renderBusMarker(bus.spacingClass, ...projectPoint(bus.time, bus.along_m), 4.5, svg("title", null, bus.vehicle))),
    withStopLabels && [...selectLabelledStops(view, scaleY, 56)].map((stop) =>
      svg("text", { class: "axis outlined", x: 4, y: scaleY(stop.along_m) + 4 }, truncateText(stop.name, 22))));
}

function computeTickTimes(status, startTime, endTime) {
  const firstTick = Math.ceil((startTime + status.utc_offset_s) / 600) * 600 - status.utc_offset_s;
  return Array.from({ length: Math.ceil((endTime - firstTick) / 600) }, (_, index) => firstTick + index * 600);
}

function renderTrail({ status, direction }, { time: times, along_m, spacing }, projectPoint) {
  const [points, bunchedPoints] = [[], []];
  times.forEach((time, index) => {
    const point = projectPoint(time, along_m[index]);
    const isNewLap = along_m[index] < along_m[index - 1] - direction.length_m / 2;
    points.push(...(isNewLap ? [null, point] : [point]));
    bunchedPoints.push(!isNewLap && classifySpacing(status, spacing[index]) === "bunched" ? point : null);
  });
  return [
    svg("path", { class: "trail", d: buildPathData(points) }),
    svg("path", { class: "trail bunched", d: buildPathData(bunchedPoints) }),
  ];
}

/** Return the trips in this direction that the route's buses will start before `endTime`. */
function findNextTrips({ route, direction }, endTime) {
  return [...route.directions.flatMap(({ buses }) => buses), ...route.not_in_service]
    .flatMap((bus) => bus.next_trips)
    .filter((trip) => isSameRoute(trip, route) && trip.direction === direction.direction && trip.etas[0].eta < endTime);
}

/** Render the ETAs of one trip, starting from `bus`, or from its first stop on this axis if `bus` is null. */
function renderForecast(bus, tripEtas, projectPoint) {
  const origin = bus ? [{ along_m: bus.along_m, eta: bus.time, low: bus.time, high: bus.time }] : [];
  const points = [...origin, ...tripEtas.slice(bus ? 0 : tripEtas.findIndex((eta) => eta.along_m != null))];
  // The forecast ends where the bus enters a branch or starts another lap.
  const endIndex = points.findIndex((eta, index) => eta.along_m == null || eta.along_m < points[index - 1]?.along_m - 100);
  const etas = endIndex < 0 ? points : points.slice(0, endIndex);
  const projectEtas = (...fields) =>
    etas.flatMap((eta) => fields.map((field) => projectPoint(eta[field] ?? eta.eta, eta.along_m)));
  const className = bus ? "" : " next-trip";
  return [
    svg("path", { class: `band${className}`, d: buildPathData([...projectEtas("low"), ...projectEtas("high").reverse()]) }),
    svg("path", { class: `forecast${className}`, d: buildPathData(projectEtas("eta", "departure_eta")) }),
  ];
}
