// The active advice on all routes, with its reasons. The selected direction and route sort first.

import { html } from "./dom.js";
import { formatDuration, formatTime } from "./format.js";
import { renderModeChip } from "./markers.js";
import { buildLink, isSameRoute } from "./selection.js";

export function renderAdvice({ status, advice }, selection) {
  const scoreRelevance = (item) => isSameRoute(item, selection) * (1 + (item.direction === selection.direction));
  const sorted = advice.toSorted((a, b) => scoreRelevance(b) - scoreRelevance(a));
  const cards = sorted.map((item) =>
    html("li", { class: !isSameRoute(item, selection) && "other-route" }, renderCard(status, item)));
  const emptyText = status.state === "live" ? "No bus needs to hold or run express." : "None while there is no live data.";
  return [
    html("h3", null, "Advice", advice.length > 0 && html("span", { class: "badge" }, advice.length)),
    advice.length ? html("ul", null, cards) : html("p", { class: "empty" }, emptyText),
  ];
}

function renderCard(status, advice) {
  const isHold = advice.mode === "HOLD";
  return html("a", { href: buildLink(advice), class: advice.mode },
    html("span", { class: "advice-action" },
      renderModeChip(advice.mode),
      html("b", null, isHold ? formatDuration(advice.hold_s) : "drop-off only"),
      html("small", null, `${isHold ? "leave" : "until"} ${formatTime(status, advice.expires, isHold)}`)),
    html("span", null, "Bus ", html("b", null, advice.vehicle), " on route ", html("b", null, advice.route)),
    advice.stop_id != null && html("span", null, isHold ? "At " : "As far as ", advice.stop_name || advice.stop_id),
    html("span", { class: "advice-reason" }, advice.reason));
}
