"""The register: every computer and card, and for a search, where each card has been."""

from typing import Any

from gpufleet_compat.model import hardware
from gpufleet_proto.fleet_pb2 import RegisterRequest
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.queries import register
from gpufleet_server.web import filters, query

PAGE_SIZE = 50
# With more hosts than this, only the table is shown.
_MAX_HOSTS_IN_FULL = 3
_FILTERS = ("host", "group", "gpu")


def show(fleet: Fleet) -> tuple[str, int]:
    return query.form_and_answer(
        "register.html", lambda: _listed(fleet), choices=filters.choices(fleet), hardware=hardware
    )


def _listed(fleet: Fleet) -> dict[str, Any]:
    query.only(*_FILTERS, "q", "all", "page")
    request = RegisterRequest(
        selection=filters.selection(*_FILTERS),
        search=query.text("q"),
        all=bool(query.choice("all", ["1"])),
    )
    hosts = list(register.entries(fleet, request))
    is_narrowed = request.search or request.selection.hosts
    return {
        "page": query.paged(hosts, PAGE_SIZE),
        "card_count": sum(len(host.gpus) for host in hosts),
        "own": hardware.own_headings(hosts),
        "in_full": hosts if is_narrowed and len(hosts) <= _MAX_HOSTS_IN_FULL else [],
    }
