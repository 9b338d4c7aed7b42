"""Every environment, so that a researcher finds their own."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from gpufleet_compat.model.status import rank
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.queries import listings
from gpufleet_server.web import filters, formatting, query
from gpufleet_server.web.search import Search

PAGE_SIZE = 50


class Row(NamedTuple):
    verdict: Verdict
    # Empty if the row is about every GPU of its host.
    gpus: str
    presence: str


def show(fleet: Fleet) -> tuple[str, int]:
    return query.form_and_answer(
        "environments.html", lambda: _listed(fleet), choices=filters.choices(fleet)
    )


def _listed(fleet: Fleet) -> dict[str, Any]:
    query.only(*filters.KEYS, "q", "page")
    wanted, kinds = Filter(filters.selection(*filters.KEYS)), listings.open_alert_kinds(fleet)
    search = Search(fleet, kinds)
    matches = search.environments(listings.environments_of_any_status(fleet, wanted))
    page = query.paged(worst_first(m for m in matches if wanted.status(m.status)), PAGE_SIZE)
    return {
        "total": len(matches),
        "counts": Counter(match.status for match in matches),
        "alert_kinds": kinds,
        "page": page,
        "rows": [row_of(fleet, match) for match in page.rows],
    }


def worst_first(matches: Iterable[listings.EnvironmentMatch]) -> list[listings.EnvironmentMatch]:
    return sorted(matches, key=lambda match: rank(match.status))


def row_of(fleet: Fleet, match: listings.EnvironmentMatch) -> Row:
    verdicts, host = match.verdicts(), match.host
    is_on_some = len(verdicts) < len(host.cards)
    gpus = formatting.models(verdict.gpu for verdict in verdicts) if is_on_some else ""
    return Row(verdicts[0], gpus, fleet.presence(host.row))
