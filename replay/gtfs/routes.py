"""The distinct routes of one or more GTFS feeds, and the names that outputs and pings use for them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ...transit.network.model import RouteKey
from ...transit.network.route_matching import KnownRoute, RouteMatcher, RouteReference
from .files import GtfsFeed, iterate_rows


@dataclass(eq=False)
class _GtfsAgency:
    id: str
    name: str
    url: str
    feeds: list[GtfsFeed] = field(default_factory=list)


@dataclass(eq=False)
class _GtfsRoute:
    """One route across all versions of its agency's timetable, which may renumber or rename it."""

    agency: _GtfsAgency
    short_name: str  # in the latest version
    ids: dict[GtfsFeed, str] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return list(self.ids.values())[-1]


FeedRoutes = dict[tuple[GtfsFeed, str], KnownRoute]  # by feed and route_id


def select_routes(feeds: Sequence[GtfsFeed], references: Collection[RouteReference] | None) -> FeedRoutes:
    """Return the routes that match `references`, or all of them for None. `feeds` are oldest first."""
    routes = _list_routes(feeds)
    keys, labels = _assign_keys(routes), _assign_labels(feeds, routes, references or ())
    feed_routes = {
        (feed, route_id): KnownRoute(
            *keys[route],
            route_id,
            tuple(label for label in labels[route] if label != keys[route][1]),
            feed.route_trips[route_id],
        )
        for route in routes
        for feed, route_id in route.ids.items()
    }
    if references is None:
        return feed_routes
    matcher = RouteMatcher(feed_routes.values())
    matches = {(r.route, frozenset(route.key for route in matcher.find_candidates(r))) for r in references}
    resolved = {key for _, candidates in matches if len(candidates) == 1 for key in candidates}
    # Merge routes that no ping distinguishes, so that the buses' positions select among their patterns.
    merged = {
        key: name
        for name, candidates in sorted(matches, key=lambda match: match[0])
        if resolved.isdisjoint(candidates)
        for key in candidates
    }
    return {
        source: replace(route, operator="", name=merged[route.key]) if route.key in merged else route
        for source, route in feed_routes.items()
        if route.key in resolved or route.key in merged
    }


def _list_routes(feeds: Sequence[GtfsFeed]) -> list[_GtfsRoute]:
    agencies: list[_GtfsAgency] = []
    routes: dict[_GtfsAgency, list[_GtfsRoute]] = defaultdict(list)
    for feed in feeds:
        feed_agencies = _match_agencies(feed, agencies)
        short_names: dict[_GtfsAgency, dict[str, str]] = defaultdict(dict)
        rows = iterate_rows(feed.tables["routes"], "route_id", "route_short_name", "agency_id")
        for route_id, short_name, agency_id in rows:
            if route_id in feed.route_trips:
                agency = feed_agencies.get(agency_id) or next(iter(feed_agencies.values()))
                short_names[agency].setdefault(route_id, short_name or route_id)
        for agency, names in short_names.items():
            _add_version(routes[agency], agency, feed, names)
    return [route for agency_routes in routes.values() for route in agency_routes]


def _match_agencies(feed: GtfsFeed, known_agencies: list[_GtfsAgency]) -> dict[str, _GtfsAgency]:
    """Return the agencies of `feed` by id, adding new ones to `known_agencies`. Unrelated feeds reuse ids."""
    agencies: dict[str, _GtfsAgency] = {}
    for id, name, url in iterate_rows(feed.tables["agency"], "agency_id", "agency_name", "agency_url"):
        agency = _GtfsAgency(id or "", name or "", url or "")
        if agency.id in agencies:
            continue
        matches = [
            other
            for other in known_agencies
            if feed not in other.feeds
            and (
                other.name.casefold() == agency.name.casefold()
                or (other.url and (other.id, other.url) == (agency.id, agency.url))
            )
        ]
        if not matches:
            known_agencies.append(agency)
        match = max(matches, key=lambda other, id=agency.id: other.id == id, default=agency)
        match.feeds.append(feed)
        agencies[agency.id] = match
    return agencies


def _add_version(routes: list[_GtfsRoute], agency: _GtfsAgency, feed: GtfsFeed, short_names: dict[str, str]) -> None:
    """Extend `routes` with those of `feed`: first the unchanged, then the renumbered, then the renamed."""
    remaining = dict(short_names)
    key_functions: list[Callable[[str, str], object]] = [
        lambda id, name: (id, name),
        lambda _, name: name,
        lambda id, _: id,
    ]
    for index, get_key in enumerate(key_functions):
        earlier_routes = defaultdict(list)
        for route in routes:
            if feed not in route.ids and (index == 0 or any(map(feed.has_same_area, route.ids))):
                earlier_routes[get_key(route.id, route.short_name)].append(route)
        counts = Counter(get_key(*item) for item in remaining.items())
        for route_id, name in list(remaining.items()):
            key = get_key(route_id, name)
            if len(earlier_routes[key]) == counts[key] == 1:
                earlier_routes[key][0].ids[feed], earlier_routes[key][0].short_name = route_id, remaining.pop(route_id)
    routes += [_GtfsRoute(agency, name, {feed: route_id}) for route_id, name in remaining.items()]


def _assign_keys(routes: list[_GtfsRoute]) -> dict[_GtfsRoute, RouteKey]:
    """Return each route's (operator, name) key.

    Routes of one agency with the same short name are named by route_id. The operator is empty unless another agency
    uses the same name or id.
    """
    names = {route: route.short_name for route in routes}
    while True:
        counts = Counter((route.agency, name) for route, name in names.items())
        ambiguous = [route for route, name in names.items() if counts[route.agency, name] > 1 and name != route.id]
        if not ambiguous:
            break
        names |= {route: route.id for route in ambiguous}

    def list_texts(route: _GtfsRoute) -> list[tuple[str, str]]:
        return [("name", names[route]), ("name", route.short_name), *(("id", id) for id in route.ids.values())]

    agencies_by_text = defaultdict(set)
    for route in routes:
        for text in list_texts(route):
            agencies_by_text[text].add(route.agency)
    operators = _assign_operator_names(dict.fromkeys(route.agency for route in routes))
    return {
        route: (
            operators[route.agency] if any(len(agencies_by_text[text]) > 1 for text in list_texts(route)) else "",
            names[route],
        )
        for route in routes
    }


def _assign_operator_names(agencies: Collection[_GtfsAgency]) -> dict[_GtfsAgency, str]:
    id_counts = Counter(agency.id for agency in agencies)
    return {
        agency: agency.id if agency.id and id_counts[agency.id] == 1 else agency.name or agency.id
        for agency in agencies
    }


def _assign_labels(
    feeds: Sequence[GtfsFeed], routes: list[_GtfsRoute], references: Iterable[RouteReference]
) -> dict[_GtfsRoute, list[str]]:
    """Return what a ping's `route` may hold for each route.

    One route's short name can be another's id. It counts as the id unless `references` mostly hold names.
    """
    names = {route.short_name for route in routes}
    # A renumbering can pass an id from one route to another, and its latest owner keeps it.
    owners = {(route.agency, route.ids[feed]): route for feed in feeds for route in routes if feed in route.ids}
    ids = {id for _, id in owners}
    texts = {reference.route for reference in references if not reference.route_id}
    prefers_names = len(names & texts) > len(ids & texts)
    labels = {route: [route.short_name] if prefers_names or route.short_name not in ids else [] for route in routes}
    for (_, id), route in owners.items():
        if id not in labels[route] and not (prefers_names and id in names):
            labels[route].append(id)
    return labels
