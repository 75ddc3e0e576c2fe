// The symbols for a bus's spacing and advice. Each has a distinct shape and label, so none depends on colour.

import { html, svg } from "./dom.js";

// Path data by spacing class, in drawing order.
const MARKER_PATHS = {
  even: "M-.8,0a.8,.8 0 1 0 1.6,0a.8,.8 0 1 0 -1.6,0",
  gapped: "M-.85,-.85H.85V.85H-.85Z",
  bunched: "M0,-1.25L1.25,0L0,1.25L-1.25,0Z",
};
export const MODE_LABELS = { EXPRESS: "» EXPRESS", HOLD: "‖ HOLD" };

/** Return "bunched", "gapped" or "even". `spacing` is the ratio of a gap to the usual headway. */
export function classifySpacing(status, spacing) {
  if (spacing == null) return "even";
  return spacing < status.bunched_share ? "bunched" : spacing > status.gapped_share ? "gapped" : "even";
}

export function renderBusMarker(spacingClass, x, y, size, ...children) {
  const transform = `translate(${x.toFixed(1)},${y.toFixed(1)}) scale(${size})`;
  return svg("path", { class: `marker ${spacingClass}`, d: MARKER_PATHS[spacingClass], transform }, children);
}

/** Return copies of `buses` with their `spacingClass`, in drawing order, so that a leader never covers a bunched bus. */
export function sortByLayer(status, buses) {
  const getLayer = (bus) => Object.keys(MARKER_PATHS).indexOf(bus.spacingClass);
  const classified = buses.map((bus) => ({ ...bus, spacingClass: classifySpacing(status, bus.spacing) }));
  return classified.sort((a, b) => getLayer(a) - getLayer(b));
}

export function renderSpacingLabel(spacingClass, text) {
  const icon = svg("svg", { width: 12, height: 12, "aria-hidden": "true" }, renderBusMarker(spacingClass, 6, 6, 4.5));
  return html("span", { class: `spacing-label ${spacingClass}` }, icon, text);
}

export const renderModeChip = (mode) => mode in MODE_LABELS && html("span", { class: `chip ${mode}` }, MODE_LABELS[mode]);

/** Render a direction as a strip map: a horizontal line with each bus at its `progress`, from 0 (left) to 1. */
export function renderStrip(status, buses, width) {
  const markers = sortByLayer(status, buses).map((bus) =>
    renderBusMarker(bus.spacingClass, 6 + bus.progress * (width - 12), 6, 3.8));
  const line = svg("path", { class: "guide-line", d: `M2,6H${width - 2}` });
  return svg("svg", { class: "strip", viewBox: `0 0 ${width} 12`, "aria-hidden": "true" }, line, markers);
}
