"""One module for each page. Grafana links to these paths."""

from collections.abc import Callable

from flask.typing import ResponseReturnValue

from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.web.pages import (
    alerts,
    environment,
    environments,
    fleet,
    host,
    plan,
    register,
    usage,
)

PAGES: dict[str, tuple[str, Callable[[Fleet], ResponseReturnValue]]] = {
    "/": ("fleet", fleet.show),
    "/host": ("host", host.show),
    "/environments": ("environments", environments.show),
    "/environment": ("environment", environment.show),
    "/register": ("register", register.show),
    "/alerts": ("alerts", alerts.show),
    "/usage": ("usage", usage.show),
    "/plan": ("plan", plan.show),
}
