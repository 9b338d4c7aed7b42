"""The public client of a server."""

from collections.abc import Mapping
from datetime import date
from typing import cast

from gpufleet import types
from gpufleet._internal import projects, queries
from gpufleet._internal.inputs.stack_files import read_packages
from gpufleet._internal.inputs.values import as_list, parse_size, parse_time
from gpufleet._internal.rpc import ask
from gpufleet._internal.settings import configured
from gpufleet.types import Names
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.as_json import as_plain

_PLURALS = {"status": "statuses"}
_EDITS = (
    *("driver", "module", "cuda", "remove_cuda", "cudnn", "remove_cudnn", "gpu"),
    *("default_module", "remove_module"),
)


class Client:
    """A client of the server that a viewer or admin token names.

    Without a token, it finds one as the commands do. Keyword arguments are the commands' flags,
    and a flag that may be repeated also takes a list.
    """

    def __init__(self, token: str | None = None) -> None:
        self._token = token or "".join(configured("token"))

    def status(self, **filters: Names) -> types.StatusResult:
        """List what needs attention, worst first. Filters: host, group."""
        request = pb.StatusRequest(selection=_selection(filters), all=True)
        return cast(types.StatusResult, as_plain(ask(self._token, "Status", request)[0]))

    def hosts(self, **filters: Names) -> types.HostsResult:
        """List the workstations. Filters: host, group, owner, status, presence, gpu, version."""
        selection = _selection(filters, "owner", "status", "presence", "gpu", "version")
        return {"hosts": as_plain(ask(self._token, "ListHosts", selection))}

    def envs(self, **filters: Names) -> types.EnvsResult:
        """List the verdicts. Filters: host, group, owner, status, gpu, version."""
        selection = _selection(filters, "owner", "status", "gpu", "version")
        return {"verdicts": as_plain(ask(self._token, "ListVerdicts", selection))}

    def register(
        self, search: str = "", *, all: bool = False, **filters: Names
    ) -> types.RegisterResult:
        """List the computers and their cards, each with its history. Filters: host, group, gpu."""
        request = pb.RegisterRequest(selection=_selection(filters, "gpu"), search=search, all=all)
        return {"hosts": as_plain(ask(self._token, "Register", request))}

    def alerts(self, *, since: str | date | None = None, **filters: Names) -> types.AlertsResult:
        """List the open alerts, and those that ended `since`. Filters: host, group, owner."""
        alerts = queries.alerts(self._token, _selection(filters, "owner"), _time(since))
        return {"alerts": as_plain(alerts)}

    def history(
        self, *, since: str | date | None = None, limit: int = queries.LIMIT, **filters: Names
    ) -> types.HistoryResult:
        """List what changed, newest first. Filters: host, group."""
        entries = queries.history(self._token, _selection(filters), _time(since), limit)
        return {"history": as_plain(entries)}

    def plan(
        self,
        *,
        packages: Names = (),
        requirements: Names = (),
        environment: Names = (),
        safe_drivers: bool = False,
        **flags: Names,
    ) -> types.PlanResult:
        """Predict what a change would break or fix. Filters: host, group, owner.

        The other changes are driver, module, cuda, remove_cuda, cudnn, remove_cudnn, gpu,
        default_module and remove_module.
        """
        edit = pb.Edit(
            **{name: flags.pop(name, None) for name in _EDITS},  # type: ignore[arg-type]
            environments=as_list(environment),
        )
        texts = read_packages(as_list(packages), as_list(requirements))
        plan = projects.plan(self._token, _selection(flags, "owner"), edit, texts, safe_drivers)
        return cast(types.PlanResult, as_plain(plan.content()))

    def find(
        self,
        packages: Names = (),
        *,
        requirements: Names = (),
        python: str | None = None,
        memory: str | float = 0,
        count: int = 1,
        limit: int = queries.LIMIT,
        **filters: Names,
    ) -> types.FindResult:
        """List the idle GPUs on which a job would run. Filters: host, group, gpu, version."""
        request = pb.FindRequest(
            selection=_selection(filters, "gpu", "version"),
            python=python,
            free_bytes=parse_size(str(memory)),
            count=count,
            limit=limit,
        )
        texts = read_packages(as_list(packages), as_list(requirements))
        return cast(types.FindResult, as_plain(projects.find(self._token, request, texts)))

    def usage(
        self,
        *,
        by: str = "user",
        since: str | date | None = None,
        until: str | date | None = None,
        month: str | None = None,
        user: Names = (),
        timeline: bool = False,
        **filters: Names,
    ) -> types.UsageResult:
        """Give GPU-hours by user, host, group or model. Filters: host, group, gpu."""
        request = pb.UsageRequest(
            selection=_selection(filters, "owner", "gpu"),
            by=by,
            since=str(since or ""),
            until=str(until or ""),
            month=month,
            with_timeline=timeline,
        )
        request.selection.owners.extend(as_list(user))
        return cast(types.UsageResult, as_plain(ask(self._token, "Usage", request)[0]))


def _selection(filters: Mapping[str, Names], *allowed: str) -> pb.Selection:
    """Return these filters as a Selection. host and group are always allowed."""
    if unknown := filters.keys() - {"host", "group", *allowed}:
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    return pb.Selection(
        **{_PLURALS.get(name, f"{name}s"): as_list(values) for name, values in filters.items()}
    )


def _time(value: str | date | None) -> int | None:
    return None if value is None else parse_time(str(value))
