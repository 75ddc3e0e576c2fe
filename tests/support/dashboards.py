"""The queries in the committed dashboards, as Grafana would send them."""

import json
from pathlib import Path

DASHBOARD_DIRECTORY = Path(__file__).parents[2] / "docker" / "grafana" / "dashboards"


def iter_queries(name, route=".*"):
    """Yield the panel title and the expression of each query in the dashboard `name`."""
    for panel in json.loads((DASHBOARD_DIRECTORY / f"{name}.json").read_text())["panels"]:
        for target in panel["targets"]:
            yield panel["title"], target["expr"].replace("$route", route).replace("$__range", "3h")
