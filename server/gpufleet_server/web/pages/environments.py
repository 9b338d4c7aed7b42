"""Every environment, so that a researcher finds their own."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gpufleet_compat.model.status import rank
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.alerts import outlines
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView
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
    hosts = fleet.hosts()
    return query.form_and_answer(
        "environments.html", lambda: _listed(fleet, hosts), choices=filters.choices_among(hosts)
    )


def _listed(fleet: Fleet, every_host: Sequence[HostView]) -> dict[str, Any]:
    query.only(*filters.KEYS, "q", "page")
    wanted = Filter(filters.selection(*filters.KEYS))
    hosts = fleet.select(wanted, among=every_host)
    kinds = outlines.kinds_of(outlines.of_hosts(fleet.database, hosts))
    matches = Search(fleet, kinds).environments(listings.environment_matches(hosts, wanted))
    page = query.paged(worst_first(m for m in matches if wanted.status(m.status)), PAGE_SIZE)
    return {
        "total": len(matches),
        "counts": Counter(match.status for match in matches),
        "alert_kinds": kinds,
        "page": page,
        "rows": list(rows_of(fleet, page.rows)),
    }


def worst_first(matches: Iterable[listings.EnvironmentMatch]) -> list[listings.EnvironmentMatch]:
    return sorted(matches, key=lambda match: rank(match.status))


def rows_of(fleet: Fleet, matches: Sequence[listings.EnvironmentMatch]) -> Iterator[Row]:
    for match, verdicts in zip(matches, listings.verdicts_of(fleet, matches), strict=True):
        is_on_some = len(verdicts) < len(match.host.cards)
        gpus = formatting.models(v.gpu for v in verdicts if v.gpu) if is_on_some else ""
        yield Row(verdicts[0], gpus, fleet.presence(match.host.row))
