"""The part of a host's history that a page shows."""

from typing import Any

from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.host import HostView
from gpufleet_server.queries import history
from gpufleet_server.web import query


def timeline(fleet: Fleet, member: HostView, path: str | None = None) -> dict[str, Any]:
    """Return the entries, and how many to ask for to see older ones."""
    limit = min(query.number("changes", history.DEFAULT_ENTRIES), history.MAX_ENTRIES)
    entries = history.entries_of(fleet, member, limit, path=path)
    has_older = len(entries) == limit < history.MAX_ENTRIES and not entries[-1].is_first_report
    return {
        "entries": entries,
        "more_changes": min(limit * 5, history.MAX_ENTRIES) if has_older else None,
    }
