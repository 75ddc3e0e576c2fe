// The next arrivals at the selected stop.

import { html } from "./dom.js";
import { formatTime, formatTrip } from "./format.js";
import { isSameRoute } from "./selection.js";
import { isPartial } from "./status.js";

const MAX_ROW_COUNT = 5;
const MIN_NOTED_WAIT_S = 60;
const SAME_STOP_TOLERANCE = 0.002; // degrees

/** Render the stop selector and table. `response` is the `fetchJson` result for this stop, or null while it loads. */
export function renderArrivals({ status, route, direction, stop }, response) {
  // Some feeds number each route's stops from one, so equal ids do not imply the same stop.
  const isAtStop = (arrival) => (isSameRoute(arrival, route) && arrival.direction === direction.direction) ||
    (arrival.lat != null && Math.hypot(arrival.lat - stop.lat, arrival.lon - stop.lon) < SAME_STOP_TOLERANCE);
  const getMinutes = (time) => Math.max(0, Math.round((time - route.clock) / 60));
  const renderRow = (arrival) => {
    const [minutes, low, high] = [arrival.eta, arrival.low, arrival.high].map(getMinutes);
    return html("tr", null,
      html("th", { scope: "row" }, arrival.route),
      html("td", { title: arrival.trip_id && formatTrip(arrival) },
        arrival.headsign, html("small", null, describeBus(arrival)), html("small", null, describeTimes(status, arrival))),
      html("td", null,
        html("b", null, minutes ? `${minutes} min` : "due"), low < high && html("small", null, `likely ${low}–${high}`)));
  };
  const arrivals = (response?.data?.arrivals ?? []).filter(isAtStop).slice(0, MAX_ROW_COUNT);
  const isLastStop = !direction.ring && stop.stop_id === direction.stops.at(-1).stop_id;
  const headings = ["Route", "To", "In"].map((text) => html("th", { scope: "col" }, text));
  return [
    html("h3", null, html("label", { for: "stop" }, "Next arrivals at")),
    html("select", { id: "stop" }, direction.stops.map(({ stop_id, name }) => html("option", { value: stop_id }, name))),
    arrivals.length
      ? html("table", null, html("thead", null, html("tr", null, headings)), html("tbody", null, arrivals.map(renderRow)))
      : html("p", { class: "empty" }, explainMissingArrivals(status, response, isLastStop)),
  ];
}

function describeBus({ vehicle, phase, trips_ahead }) {
  if (!trips_ahead) return `Bus ${vehicle}`;
  if (trips_ahead > 1 || phase === "running" || phase === "starting") return `Bus ${vehicle}, earlier trip`;
  return `Bus ${vehicle}, ${phase === "layover" ? "on layover" : "yet to start"}`;
}

function describeTimes(status, { eta, departure_eta, scheduled_departure }) {
  return [
    html("time", null, formatTime(status, eta)),
    departure_eta - eta >= MIN_NOTED_WAIT_S && `, leaves ${formatTime(status, departure_eta)}`,
    scheduled_departure != null && `, scheduled ${formatTime(status, scheduled_departure)}`,
  ];
}

function explainMissingArrivals(status, response, isLastStop) {
  if (status.state !== "live") return "None while there is no live data.";
  if (!response) return "Loading…";
  if (response.error) return `Arrivals cannot be loaded: ${response.error}.`;
  if (isPartial(response.data.status)) return "Arrivals are not known while routes are missing.";
  return isLastStop ? "Buses end here, and none is due to pick up." : "No bus is due to pick up at this stop.";
}
