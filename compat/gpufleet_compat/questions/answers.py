"""What each read-only command prints with --json, given its flags as keyword arguments."""

from collections.abc import Mapping, Sequence
from datetime import date

from gpufleet_common.values import as_list, parse_size, parse_time
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.questions import projects, queries
from gpufleet_compat.questions.queries import Ask
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.as_json import as_json

Names = str | Sequence[str]
Time = str | date | None
# Its values may be messages, which `as_plain` converts.
Answer = dict[str, object]

EDITS = (
    *("driver", "module", "cuda", "remove_cuda", "cudnn", "remove_cudnn", "gpu"),
    *("default_module", "remove_module"),
)
_PLURALS = {"status": "statuses"}


def status(ask: Ask, **filters: Names) -> Answer:
    return as_json(ask("Status", pb.StatusRequest(selection=_selection(filters), all=True))[0])


def hosts(ask: Ask, **filters: Names) -> Answer:
    selection = _selection(filters, "owner", "status", "presence", "gpu", "version")
    return {"hosts": ask("ListHosts", selection)}


def envs(ask: Ask, **filters: Names) -> Answer:
    selection = _selection(filters, "owner", "status", "gpu", "version")
    return {"verdicts": ask("ListVerdicts", selection)}


def export(ask: Ask, **filters: Names) -> Answer:
    selection = _selection(filters, "owner", "status", "gpu", "version")
    summaries, verdicts = queries.hosts_and_verdicts(ask, selection)
    return {"hosts": summaries, "verdicts": verdicts}


def register(ask: Ask, search: str = "", all: bool = False, **filters: Names) -> Answer:
    request = pb.RegisterRequest(selection=_selection(filters, "gpu"), search=search, all=all)
    return {"hosts": ask("Register", request)}


def alerts(ask: Ask, since: Time = None, **filters: Names) -> Answer:
    return {"alerts": queries.alerts(ask, _selection(filters, "owner"), _time(since))}


def silences(ask: Ask) -> Answer:
    return {"silences": ask("ListSilences", pb.ListSilencesRequest())}


def audit(ask: Ask, since: Time = None, limit: int = queries.AUDIT_LIMIT) -> Answer:
    return {"actions": ask("ListActions", pb.ListActionsRequest(since=_time(since), limit=limit))}


def history(ask: Ask, since: Time = None, limit: int = queries.LIMIT, **filters: Names) -> Answer:
    return {"history": queries.history(ask, _selection(filters), _time(since), limit)}


def compare(
    ask: Ask, host: Names = (), start: Time = None, end: Time = None, against: str | None = None
) -> Answer:
    comparison = queries.compare(ask, as_list(host), _time(start), _time(end), against)
    return {"changes": comparison.changes, "verdicts": comparison.verdicts}


def plan(
    ask: Ask,
    packages: Sequence[StackText] = (),
    environment: Names = (),
    safe_drivers: bool = False,
    **flags: Names,
) -> Answer:
    edit = pb.Edit(
        **{name: flags.pop(name, None) for name in EDITS},  # type: ignore[arg-type]
        environments=as_list(environment),
    )
    return projects.plan(ask, _selection(flags, "owner"), edit, packages, safe_drivers).content()


def find(
    ask: Ask,
    packages: Sequence[StackText] = (),
    python: str | None = None,
    memory: str | float = 0,
    count: int = 1,
    limit: int = queries.LIMIT,
    **filters: Names,
) -> Answer:
    request = pb.FindRequest(
        selection=_selection(filters, "gpu", "version"),
        python=python,
        free_bytes=parse_size(str(memory)),
        count=count,
        limit=limit,
    )
    return as_json(projects.find(ask, request, packages))


def usage(
    ask: Ask,
    by: str = "user",
    since: Time = None,
    until: Time = None,
    month: str | None = None,
    user: Names = (),
    timeline: bool = False,
    **filters: Names,
) -> Answer:
    request = pb.UsageRequest(
        selection=_selection(filters, "owner", "gpu"),
        by=by.lower(),
        since=str(since or ""),
        until=str(until or ""),
        month=month,
        with_timeline=timeline,
    )
    request.selection.owners.extend(as_list(user))
    return as_json(ask("Usage", request)[0])


def _selection(filters: Mapping[str, Names], *allowed: str) -> pb.Selection:
    """Return these filters as a Selection. host and group are always allowed."""
    if unknown := filters.keys() - {"host", "group", *allowed}:
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    return pb.Selection(
        **{_PLURALS.get(name, f"{name}s"): as_list(values) for name, values in filters.items()}
    )


def _time(value: Time) -> int | None:
    return None if value is None else parse_time(str(value))
