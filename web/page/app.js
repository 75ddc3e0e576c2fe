// Polls the API, and renders the page from the latest responses and the user's selection.

import { renderAdvice } from "./advice.js";
import { renderArrivals } from "./arrivals.js";
import { html, updateChildren } from "./dom.js";
import { renderMap } from "./map.js";
import { classifySpacing } from "./markers.js";
import { renderRouteList } from "./route_list.js";
import { renderRouteView } from "./route_view.js";
import { buildLink, isSameRoute, readSelection } from "./selection.js";
import { formatWarning, renderStatusBar } from "./status.js";

const POLL_INTERVAL_MS = 2000;
const TIMEOUT_MS = 8000;
const CONNECTION_ERROR = "the server cannot be reached";
const mobileQuery = matchMedia("(max-width: 759px)");
const getElement = (id) => document.getElementById(id);

let pageState = { overview: { status: { state: "waiting" }, routes: [], advice: [] } };
let latestRequestId = 0;
let pollTimer;
let renderedStopId;

/** Resolve to `{ data }` or `{ error, isNotFound }`, so that a failure is distinct from an empty result. */
async function fetchJson(path, query) {
  try {
    const response = await fetch(`api/v1/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.ok) return { data: await response.json() };
    return { error: `the server answered ${response.status}`, isNotFound: response.status === 404 };
  } catch {
    return { error: CONNECTION_ERROR };
  }
}

/**
 * Return `{ status, route, direction, stop }` for the selection, or null if `route` lacks the selected direction.
 * The defaults are the direction with the highest count of bunched or gapped buses, and its middle stop.
 */
function resolveView(status, route) {
  const selection = readSelection();
  const countIrregular = ({ buses }) => buses.filter((bus) => classifySpacing(status, bus.spacing) !== "even").length;
  const [worst] = route.directions.toSorted((a, b) => countIrregular(b) - countIrregular(a) || b.buses.length - a.buses.length);
  const direction = selection.direction == null ? worst : route.directions.find((item) => item.direction === selection.direction);
  if (!direction) return null;
  const stop = direction.stops.find((item) => item.stop_id === selection.stop) ?? direction.stops[direction.stops.length >> 1];
  return { status, route, direction, stop };
}

/** Return the selected route, or else the first of `routes`. The URL may omit the operator. */
function resolveRoute(routes) {
  const selection = readSelection();
  if (selection.route == null) return mobileQuery.matches ? null : routes[0];
  const nameMatches = selection.operator == null ? routes.filter((route) => route.route === selection.route) : [];
  return routes.find((route) => isSameRoute(route, selection)) ?? nameMatches[0] ?? selection;
}

/** Fetch the next `pageState`. It includes `routeKey` and `stopId`, since the selection may change before it is rendered. */
async function fetchPageState() {
  const { data: overview } = await fetchJson("routes");
  if (!overview) return markOffline(pageState);
  const requested = resolveRoute(overview.routes);
  if (!requested) return { overview };
  const routeKey = { route: requested.route, operator: requested.operator ?? "" };
  const { data: route, ...failure } = await fetchJson("route", routeKey);
  const view = route && resolveView(overview.status, route);
  if (!view) return { overview, routeKey, route, failure };
  const hasShape = pageState.shape?.data && isSameRoute(pageState.route, route) && pageState.route.revision === route.revision;
  const stopId = view.stop.stop_id;
  const requests = [hasShape ? pageState.shape : fetchJson("shape", routeKey), fetchJson("arrivals", { stop: stopId })];
  const [shape, arrivals] = await Promise.all(requests);
  return { overview, routeKey, route, shape, stopId, arrivals };
}

function markOffline({ overview, route, ...rest }) {
  for (const bus of route?.directions.flatMap((direction) => direction.buses) ?? []) bus.mode = "NORMAL";
  const status = { ...overview.status, state: "offline" };
  return { ...rest, overview: { ...overview, status, advice: [] }, route, arrivals: null };
}

/** Sort `routes` into their previous order while the list has hover or keyboard focus, so that its rows do not move. */
function preserveRouteOrder(routes) {
  const list = getElement("routes");
  if (!list.matches(":has(:focus-visible)") && !(matchMedia("(hover)").matches && list.matches(":hover"))) return;
  const indexByLink = new Map(pageState.overview.routes.map((route, index) => [buildLink(route), index]));
  const getIndex = (route) => indexByLink.get(buildLink(route)) ?? indexByLink.size;
  routes.sort((a, b) => getIndex(a) - getIndex(b));
}

async function refreshPage() {
  const requestId = ++latestRequestId;
  clearTimeout(pollTimer);
  const nextState = await fetchPageState();
  if (requestId !== latestRequestId) return;
  // Without jitter, clients that once waited for the same response would stay synchronised.
  if (!document.hidden) pollTimer = setTimeout(refreshPage, POLL_INTERVAL_MS * (0.75 + Math.random() / 2));
  preserveRouteOrder(nextState.overview.routes);
  pageState = nextState;
  if (pageState.route && pageState.overview.status.state !== "offline") saveDefaultSelection();
  renderPage();
}

/** Write the default route and direction to the URL, so that the view does not switch when another one gets worse. */
function saveDefaultSelection() {
  const { overview, route } = pageState;
  const requested = resolveRoute(overview.routes);
  if (!requested || !isSameRoute(route, requested)) return;
  const direction = readSelection().direction ?? resolveView(overview.status, route).direction.direction;
  history.replaceState(null, "", buildLink({ ...route, direction, stop: readSelection().stop }));
}

function renderPage() {
  const { overview } = pageState;
  const selection = readSelection();
  const route = pageState.route && isSameRoute(pageState.route, selection) ? pageState.route : null;
  document.body.dataset.state = overview.status.state;
  document.body.dataset.view = selection.route == null ? "routes" : "route";
  document.title = `${overview.advice.length ? `(${overview.advice.length}) ` : ""}${route ? `${route.route} · ` : ""}unbunch`;
  updateChildren(getElement("status"), renderStatusBar(overview));
  updateChildren(getElement("warning"), formatWarning(overview.status));
  updateChildren(getElement("routes"), renderRouteList(overview, selection, getElement("filter").value));
  updateChildren(getElement("advice"), renderAdvice(overview, selection));
  const view = route && resolveView(overview.status, route);
  if (!view) {
    const message = selection.route != null && html("p", { class: "empty" }, explainMissingView(selection, route));
    updateChildren(getElement("route"), message);
    for (const id of ["arrivals", "map"]) updateChildren(getElement(id));
    return;
  }
  updateChildren(getElement("route"), renderRouteView(view, getContentWidth(getElement("route"))));
  updateArrivals(view);
  updateChildren(getElement("map"), renderMap(view, pageState.shape, getContentWidth(getElement("arrivals"))));
}

function explainMissingView(selection, route) {
  const { route: name, direction } = selection;
  if (route) return [`Route ${name} has no direction ${direction}. `, html("a", { href: buildLink(route) }, "All directions")];
  const routeFailure = pageState.routeKey && isSameRoute(pageState.routeKey, selection) && pageState.failure;
  const failure = pageState.overview.status.state === "offline" ? { error: CONNECTION_ERROR } : routeFailure;
  if (!failure) return `Loading route ${name}…`;
  const text = failure.isNotFound ? `No bus has been seen on route ${name}` : `Route ${name} cannot be loaded: ${failure.error}`;
  return [`${text}. `, html("a", { href: "#" }, "All routes")];
}

function updateArrivals(view) {
  const stopId = view.stop.stop_id;
  // While the dropdown is open, its value is the highlighted option, which a poll must not reset.
  const value = document.activeElement === getElement("stop") && renderedStopId === stopId ? getElement("stop").value : stopId;
  updateChildren(getElement("arrivals"), renderArrivals(view, stopId === pageState.stopId ? pageState.arrivals : null));
  if (getElement("stop").value !== value) getElement("stop").value = value;
  renderedStopId = stopId;
}

const getContentWidth = (element) => Math.max(240, element.clientWidth - 2 * parseFloat(getComputedStyle(element).paddingLeft));

function handleRouteListKey(event) {
  const focusTargets = [getElement("filter"), ...getElement("routes").querySelectorAll("a")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Enter" && event.target === getElement("filter")) focusTargets[1]?.click();
  if (!step) return;
  event.preventDefault();
  focusTargets[focusTargets.indexOf(event.target) + step]?.focus();
}

document.querySelector("nav").addEventListener("keydown", handleRouteListKey);
getElement("filter").addEventListener("input", renderPage);
getElement("arrivals").addEventListener("change", ({ target }) => {
  location.hash = buildLink({ ...readSelection(), stop: target.value });
});
getElement("route").addEventListener("click", ({ target }) => {
  const stop = target.closest("[data-link]");
  if (stop) location.hash = stop.dataset.link;
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  getElement("filter").focus();
});
addEventListener("hashchange", () => {
  if (!pageState.route || !isSameRoute(pageState.route, readSelection())) scrollTo(0, 0);
  renderPage();
  refreshPage();
});
addEventListener("resize", renderPage);
document.addEventListener("visibilitychange", refreshPage);
refreshPage();
