// The header: fleet totals, the stream time, and the state of the feed.

import { html } from "./dom.js";
import { formatCount, formatDate, formatDuration, formatTime } from "./format.js";
import { renderSpacingLabel } from "./markers.js";

const STATE_LABELS = { live: "● Live", stale: "▲ Stale", ended: "■ Ended", waiting: "○ Waiting", offline: "▲ Offline" };

export function renderStatusBar({ status, routes }) {
  const sumField = (field) => routes.reduce((sum, route) => sum + route[field], 0);
  const activeRouteCount = routes.filter((route) => route.buses).length;
  return [
    html("span", { class: "feed-label" }, status.label),
    html("span", { class: "totals" },
      html("span", null, `${formatCount(sumField("buses"), "bus", "buses")} on ${formatCount(activeRouteCount, "route")}`),
      renderSpacingLabel("bunched", `${sumField("bunched_buses")} bunched`),
      renderSpacingLabel("gapped", formatCount(sumField("gapped_buses"), "gap"))),
    html("span", { class: `state ${status.state}` }, STATE_LABELS[status.state]),
    status.clock && html("span", { class: "clock", title: status.timezone },
      html("small", null, formatDate(status)), formatTime(status, status.clock, true)),
  ];
}

export const isPartial = (status) => status.missing_replicas > 0 || status.missing_partitions > 0;

/** Return the warning text. The feed's age is rounded down to minutes, because screen readers announce each change. */
export function formatWarning(status) {
  if (status.state === "offline") return "The server cannot be reached. This is the last picture it sent, and advice is withdrawn.";
  const feedAge = formatDuration(Math.floor(status.feed_age_s / 60) * 60).replace(".0", "");
  const rejection = status.mass_rejection;
  const stateText = {
    stale: `${rejection ? "No ping has been accepted" : "No bus has reported"} for ${feedAge}. ` +
      "This is the last picture, and advice is withdrawn until the feed is back.",
    ended: "The replay has ended. This is its last picture, and no advice is in force.",
    waiting: status.feed_age_s == null ? !rejection && "Waiting for the first buses to report."
      : "The feed's times are not current. Waiting for new positions to show that it is not frozen.",
  }[status.state];
  return [
    rejection && `Most pings are being rejected as ${rejection.description}.`,
    stateText,
    status.missing_replicas > 0
      ? `${formatCount(status.missing_replicas, "control replica")} cannot be reached, so routes are missing.`
      : status.state === "live" && isPartial(status) && "Routes are missing while the control replicas catch up.",
  ].filter(Boolean).join(" ");
}
