// The ladder diagram: a direction's stops from top to bottom, with each bus and the gap to its leader.

import { svg } from "./dom.js";
import { formatDirection, formatDuration, formatStopName, truncateText } from "./format.js";
import { MODE_LABELS, classifySpacing, renderBusMarker, sortByLayer } from "./markers.js";
import { buildLink } from "./selection.js";

export const LADDER_WIDTH = 372;
const BUS_LABEL_WIDTH = 216;
const STOP_LABEL_HEIGHT = 13;

/** Render the ladder. `scaleY` converts metres along the direction to pixels. */
export function renderLadder(view, width, height, scaleY) {
  const { status, direction } = view;
  const x = Math.min(width - BUS_LABEL_WIDTH, 200);
  const buses = direction.buses.filter((bus) => bus.ladder_m != null);
  const labelHeights = buses.map((bus) => (bus.mode in MODE_LABELS || bus.on_branch ? 38 : 21));
  const labelYs = resolveOverlaps(buses.map((bus) => scaleY(bus.ladder_m)), labelHeights, height + 6);
  const description = `${formatDirection(direction)}: a ladder of the buses, which the table below lists`;
  return svg("svg", { class: "ladder", width, height, role: "img", "aria-label": description },
    svg("text", { class: "axis", x: x + 24, y: 16 }, "Bus"),
    svg("text", { class: "axis", x: width - 4, y: 16, "text-anchor": "end" }, "Gap to the bus ahead ↓"),
    svg("path", { class: "segment", d: `M${x},${scaleY(0)}V${scaleY(direction.length_m)}` }),
    buses.map((bus) => renderGapSegment(view, bus, buses.find((other) => other.vehicle === bus.leader), x, scaleY)),
    renderStops(view, x, scaleY),
    buses.map((bus, index) =>
      renderBusLabel(bus, classifySpacing(status, bus.spacing), x, scaleY(bus.ladder_m), labelYs[index], width)),
    sortByLayer(status, buses).map((bus) => renderBusMarker(bus.spacingClass, x, scaleY(bus.ladder_m), 6.5)));
}

/** Highlight the segment from a bunched or gapped `bus` to the `leader` that its gap is measured to. */
function renderGapSegment({ status, direction }, bus, leader, x, scaleY) {
  const spacingClass = classifySpacing(status, bus.spacing);
  if (spacingClass === "even" || !leader) return null;
  const buildSegment = (start, end) => `M${x},${scaleY(start)}V${scaleY(end)}`;
  const pathData = direction.ring && leader.ladder_m < bus.ladder_m
    ? buildSegment(bus.ladder_m, direction.length_m) + buildSegment(0, leader.ladder_m)
    : buildSegment(bus.ladder_m, leader.ladder_m);
  return svg("path", { class: `segment ${spacingClass}`, d: pathData });
}

/** Return y coordinates near `preferredYs` at which labels of `heights` neither overlap nor extend beyond `maxY`. */
function resolveOverlaps(preferredYs, heights, maxY) {
  const ys = [...preferredYs];
  for (let i = 1; i < ys.length; i++) ys[i] = Math.max(ys[i], ys[i - 1] + heights[i - 1]);
  for (let i = ys.length - 1; i >= 0; i--) ys[i] = Math.min(ys[i], (ys[i + 1] ?? maxY) - heights[i]);
  return ys;
}

/** Return a set of stops at least `minSpacing` pixels apart. The selected stop and the terminals have priority. */
export function selectLabelledStops({ direction, stop }, scaleY, minSpacing) {
  const stops = new Set();
  for (const candidate of [stop, direction.stops[0], direction.stops.at(-1), ...direction.stops]) {
    const y = scaleY(candidate.along_m);
    if ([...stops].every((other) => Math.abs(scaleY(other.along_m) - y) >= minSpacing)) stops.add(candidate);
  }
  return stops;
}

function renderStops(view, x, scaleY) {
  const labelledStops = selectLabelledStops(view, scaleY, STOP_LABEL_HEIGHT);
  const maxLength = Math.floor((x - 14) / 6.7);
  return view.direction.stops.map((stop, index, stops) => {
    const link = buildLink({ ...view.route, direction: view.direction.direction, stop: stop.stop_id });
    const y = scaleY(stop.along_m);
    return svg("g", { class: stop === view.stop ? "stop selected" : "stop", "data-link": link },
      svg("title", null, stop.name),
      svg("circle", { cx: x, cy: y, r: 2 }),
      labelledStops.has(stop) && svg("text", { x: x - 12, y: y + 4 }, truncateText(formatStopName(stops, index), maxLength)));
  });
}

function renderBusLabel(bus, spacingClass, x, markerY, y, width) {
  const gap = bus.phase === "starting" ? "starting" : formatDuration(bus.gap_ahead_s);
  const prefix = { even: "", bunched: "bunched ", gapped: "gap " }[spacingClass];
  const hasAdvice = bus.mode in MODE_LABELS;
  return svg("g", { class: `bus ${spacingClass}` },
    svg("title", null, bus.vehicle),
    svg("path", { class: "guide-line", d: `M${x},${markerY}L${x + 20},${y}H${x + 22}` }),
    svg("text", { class: "vehicle", x: x + 24, y: y + 4.5 }, truncateVehicleName(bus.vehicle)),
    svg("text", { class: "gap", x: width - 4, y: y + 4.5 }, prefix + gap),
    hasAdvice && svg("rect", { class: `chip ${bus.mode}`, x: x + 24, y: y + 9, width: 78, height: 16, rx: 3 }),
    hasAdvice && svg("text", { class: "mode", x: x + 63, y: y + 21 }, MODE_LABELS[bus.mode]),
    bus.on_branch && svg("text", { class: "axis", x: x + (hasAdvice ? 108 : 24), y: y + 19 }, "on a branch"));
}

// Keep the suffix, since an agency's vehicle names have a common prefix.
const truncateVehicleName = (name) => ([...name].length > 9 ? `…${[...name].slice(-8).join("")}` : name);
