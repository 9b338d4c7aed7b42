"""Every environment, so that a researcher finds their own."""

from collections import Counter
from typing import Any

from gpufleet_compat.vocabulary import WORST_FIRST
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server import views
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import EnvironmentRow, Member
from gpufleet_server.web import filters, query
from gpufleet_server.web.choices import choices

PAGE_SIZE = 50


def show(fleet: Fleet) -> tuple[str, int]:
    offered = choices(fleet.members())
    return query.form_and_answer(
        "environments.html", lambda: _listed(fleet, offered["gpus"]), choices=offered
    )


def _listed(fleet: Fleet, models: list[str]) -> dict[str, Any]:
    status, has_gpu = filters.status(), filters.gpu_test(models)
    found = [
        pair for pair in views.environments(fleet, filters.selection(fleet)) if has_gpu(pair[0])
    ]
    for word in filters.search_words():
        found = [pair for pair in found if _mentions(*pair, word)]
    by_status: dict[str, list[tuple[Member, EnvironmentRow]]] = {one: [] for one in WORST_FIRST}
    for pair in found:
        by_status[pair[1].status].append(pair)
    ordered = by_status[status] if status else [one for some in by_status.values() for one in some]
    page = query.paged(ordered, PAGE_SIZE)
    return {
        "counts": Counter({word: len(some) for word, some in by_status.items()}),
        "page": page,
        "verdicts": [_verdict(*pair) for pair in page.rows],
    }


def _mentions(member: Member, row: EnvironmentRow, word: str) -> bool:
    # The host's text holds its environments', and rules out most of them at once.
    if word not in member.search_text:
        return False
    fields = (member.row.label, row.owner, row.environment_name, row.framework, row.cause)
    return word in " ".join(fields).casefold()


def _verdict(member: Member, row: EnvironmentRow) -> Verdict:
    return next(
        verdict
        for placed in member.outline.judged
        if member.shown(placed) == (row.environment, row.environment_name, row.owner)
        for verdict in member.of(placed)
        if (verdict.framework, verdict.status) == (row.framework, row.status)
    )
