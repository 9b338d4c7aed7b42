"""The public client of a server."""

from datetime import date
from functools import partial
from typing import cast

from gpufleet import types
from gpufleet._internal.inputs.stack_files import read_packages
from gpufleet._internal.rpc import call
from gpufleet._internal.settings import configured
from gpufleet.types import Names
from gpufleet_common.values import as_list
from gpufleet_compat.questions import answers, queries
from gpufleet_proto.as_json import as_plain


class Client:
    """A client of the server that a viewer or admin token names.

    Without a token, it finds one as the commands do. Keyword arguments are the commands' flags,
    and a flag that may be repeated also takes a list.
    """

    def __init__(self, token: str | None = None) -> None:
        self._ask = partial(call, token or "".join(configured("token")))

    def status(self, **filters: Names) -> types.StatusResult:
        """List what needs attention, worst first. Filters: host, group."""
        return cast(types.StatusResult, as_plain(answers.status(self._ask, **filters)))

    def hosts(self, **filters: Names) -> types.HostsResult:
        """List the workstations. Filters: host, group, owner, status, presence, gpu, version."""
        return cast(types.HostsResult, as_plain(answers.hosts(self._ask, **filters)))

    def envs(self, **filters: Names) -> types.EnvsResult:
        """List the verdicts. Filters: host, group, owner, status, gpu, version."""
        return cast(types.EnvsResult, as_plain(answers.envs(self._ask, **filters)))

    def register(
        self, search: str = "", *, all: bool = False, **filters: Names
    ) -> types.RegisterResult:
        """List the computers and their cards, each with its history. Filters: host, group, gpu."""
        return cast(
            types.RegisterResult, as_plain(answers.register(self._ask, search, all, **filters))
        )

    def alerts(self, *, since: str | date | None = None, **filters: Names) -> types.AlertsResult:
        """List the open alerts, and those that ended `since`. Filters: host, group, owner."""
        return cast(types.AlertsResult, as_plain(answers.alerts(self._ask, since, **filters)))

    def history(
        self, *, since: str | date | None = None, limit: int = queries.LIMIT, **filters: Names
    ) -> types.HistoryResult:
        """List what changed, newest first. Filters: host, group."""
        return cast(
            types.HistoryResult, as_plain(answers.history(self._ask, since, limit, **filters))
        )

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
        texts = read_packages(as_list(packages), as_list(requirements))
        answer = answers.plan(self._ask, texts, environment, safe_drivers, **flags)
        return cast(types.PlanResult, as_plain(answer))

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
        texts = read_packages(as_list(packages), as_list(requirements))
        answer = answers.find(self._ask, texts, python, memory, count, limit, **filters)
        return cast(types.FindResult, answer)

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
        answer = answers.usage(self._ask, by, since, until, month, user, timeline, **filters)
        return cast(types.UsageResult, answer)

    def compare(
        self,
        host: str,
        *,
        start: str | date | None = None,
        end: str | date | None = None,
        against: str | None = None,
    ) -> types.CompareResult:
        """Give a host's differences, as `history` does with --from, --to or --against."""
        answer = answers.compare(self._ask, host, start, end, against)
        return cast(types.CompareResult, as_plain(answer))

    def export(self, **filters: Names) -> types.ExportResult:
        """List verdicts with their hosts. Filters: host, group, owner, status, gpu, version."""
        return cast(types.ExportResult, as_plain(answers.export(self._ask, **filters)))

    def silences(self) -> types.SilencesResult:
        """List the silences in force, and those that are scheduled."""
        return cast(types.SilencesResult, as_plain(answers.silences(self._ask)))

    def audit(
        self, *, since: str | date | None = None, limit: int = queries.AUDIT_LIMIT
    ) -> types.AuditResult:
        """List what admins have done, newest first. It takes an admin token."""
        return cast(types.AuditResult, as_plain(answers.audit(self._ask, since, limit)))
