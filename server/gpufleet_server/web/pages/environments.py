"""Every environment, so that a researcher finds their own."""

from collections import Counter
from typing import Any

from gpufleet_compat.vocabulary import WORST_FIRST
from gpufleet_server import views
from gpufleet_server.fleet import Fleet
from gpufleet_server.web import query
from gpufleet_server.web.choices import choices

PAGE_SIZE = 50


def show(fleet: Fleet) -> tuple[str, int]:
    return query.form_and_answer(
        "environments.html", lambda: _listed(fleet), choices=choices(fleet)
    )


def _listed(fleet: Fleet) -> dict[str, Any]:
    status, selection = query.status(), query.selection(fleet)
    found = [
        one
        for member in views.hosts(fleet, selection)
        for one in member.worst_verdicts()
        if not selection.owners or one.owner in selection.owners
    ]
    for word in query.search_words():
        found = [
            one
            for one in found
            if word in f"{one.host} {one.owner} {one.environment_name} {one.framework}".casefold()
        ]
    ordered = [
        one for each in ([status] if status else WORST_FIRST) for one in found if one.status == each
    ]
    page = query.paged(ordered, PAGE_SIZE)
    return {"counts": Counter(one.status for one in found), "page": page, "verdicts": page.rows}
