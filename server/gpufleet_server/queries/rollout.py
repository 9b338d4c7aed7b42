"""Sorts the hosts of a plan for a driver by when each can take it."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from gpufleet_compat.catalogue import driver_support
from gpufleet_compat.described.description import NONE
from gpufleet_compat.host_gpu import host_gpus
from gpufleet_compat.judge.stack import host_findings
from gpufleet_compat.model.findings import advice_and_dockerfile_lines, advice_of
from gpufleet_compat.model.versions import release_tuple
from gpufleet_compat.what_if.edits import WhatIf
from gpufleet_compat.what_if.next_boot import next_boot_risks
from gpufleet_compat.what_if.whole_fix import whole_fix
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.verdicts_pb2 import Finding
from gpufleet_server.fleet.cache import MISSED_HEARTBEATS, Fleet
from gpufleet_server.fleet.host import HostView
from gpufleet_server.queries.plan_results import Effect, HostResult
from gpufleet_server.verdict_cache.cache import CachedVerdicts, EnvironmentVerdicts

# A reading this young is trusted, however often its agent usually calls.
_FRESH_SECONDS = 30
# How the rules offer another driver, which is no fix for this one.
_OTHER_DRIVER = " Or keep it:"
_NO_FIX = "No fix was found. Move to a release that suits this driver, or remove it."


def is_rollout(request: pb.PlanRequest) -> bool:
    """Return True if a plan installs a driver. One owner's environments cannot clear a host."""
    edit = WhatIf([request.edit]).edits[0].edit
    has_owner = any(owner.strip(" ") for owner in request.selection.owners)
    return edit.driver not in ("", NONE) and edit.module != NONE and not has_owner


class Sorter:
    def __init__(
        self,
        fleet: Fleet,
        what_if: WhatIf,
        in_edit: Callable[[HostView, EnvironmentVerdicts], bool],
    ) -> None:
        self._fleet, self._what_if, self._in_edit = fleet, what_if, in_edit
        self._edit, self._doubts = what_if.edits[0].edit, what_if.edits[0].doubts
        self._namesakes = Counter(host.row.name.casefold() for host in fleet.hosts())
        self._host_findings, self._fix = cache(self._findings_after), cache(self._tried_fix)
        self._systems: set[str] = set()
        self._rollout = pb.Rollout(driver=self._edit.driver)

    def adding(self, results: Iterable[HostResult]) -> Iterator[HostResult]:
        """Yield each result, once its host has been sorted."""
        for result in results:
            # A host with no GPU takes no driver. One whose GPUs could not be listed may.
            if result.host.cards or _lacks_its_cards(result.host):
                self._add(result)
            yield result

    def rollout(self) -> pb.Rollout:
        supports = [driver_support.support_of(self._edit.driver, os) for os in self._systems]
        if supports:
            worst = min(
                supports, key=lambda s: (driver_support.WORST_FIRST.index(s.state), s.summary)
            )
            self._rollout.support.CopyFrom(worst)
        return self._rollout

    def _add(self, result: HostResult) -> None:
        host = result.host
        name, reasons, fixes = self._place(result)
        if name != "never":
            self._systems.add(host.os)
        getattr(self._rollout, name).add(
            host=host.label,
            host_id=host.row.id,
            hostname=host.row.name if self._namesakes[host.row.name.casefold()] == 1 else None,
            os=host.os,
            driver_version=host.driver_version or None,
            reasons=dict.fromkeys(reasons),
            fixes=fixes,
        )

    def _place(self, result: HostResult) -> tuple[str, list[str], list[pb.RolloutFix]]:
        """Return a host's list, the reasons for that, and what must be done first."""
        host, driver = result.host, self._edit.driver
        if host.os == "wsl":
            return "never", ["WSL uses Windows' driver. Install none inside it."], []
        if host.os == "windows" and len(release_tuple(driver)) > 2:
            return "never", [f"{driver} is a Linux driver, and this host runs Windows."], []
        after = self._host_findings(host.verdicts.bare.stack)
        if unfit := [f for f in after if f.cause in ("driver-drops-gpu", "driver-too-old")]:
            return "never", [host.shown_text(finding.summary) for finding in unfit], []
        is_only_change = len(self._edit.ListFields()) == 1
        if is_only_change and release_tuple(host.driver_version) == release_tuple(driver):
            return "already_installed", [host_fault.summary for host_fault in host.faults(())], []
        breaks = [effect for effect in result.effects if effect.outcome == "break"]
        fixes = [*_boot_fixes(host), *map(self._fix_for, breaks)]
        if doubts := [*self._doubts, *result.not_judged, *_lacks_its_cards(host)]:
            return "not_judged", doubts, fixes
        costs = _downgrade(host.driver_version, driver)
        if fixes:
            return "safe_after_fixes", costs, fixes
        changed = (v for e in result.effects if e.outcome == "change" for v in e.verdicts())
        costs += [
            f"{verdict.environment_name} ({verdict.owner}) would be degraded."
            for verdict in changed
            if verdict.status == "degraded"
        ]
        if obstacle := self._not_idle(host):
            return "safe_once_idle", [obstacle, *costs], []
        return "safe_now", costs, []

    def _not_idle(self, host: HostView) -> str:
        row, uses = host.row, host.entry.uses
        if (presence := self._fleet.presence(row)) == "off":
            return "It is off."
        allowed = MISSED_HEARTBEATS * (row.heartbeat_interval or 0)
        if presence == "silent" or time.time() - row.last_seen > max(allowed, _FRESH_SECONDS):
            return "It is silent, so it is not known to be idle."
        if any(use.is_busy for use in uses.values()):
            users = sorted({user for r in host.readings() for user in r.memory_bytes_by_user})
            return f"In use by {', '.join(users)}." if users else "In use."
        if any(card.uuid not in uses for card in host.cards):
            return "A GPU gives no readings, so it is not known to be idle."
        return ""

    def _fix_for(self, effect: Effect) -> pb.RolloutFix:
        host, judged, verdict = effect.host, effect.judged, effect.verdicts()[0]
        advice, *commands = advice_and_dockerfile_lines(verdict.findings[0])
        if judged.path and not verdict.image:
            tried = self._fix(judged.stack, self._in_edit(host, judged))
            advice, *commands = (host.shown_text(judged.identity.restore_text(t)) for t in tried)
        return pb.RolloutFix(
            environment=verdict.environment or None,
            owner=verdict.owner or None,
            problem=verdict.findings[0].summary,
            advice=advice.partition(_OTHER_DRIVER)[0],
            commands=commands,
            users=verdict.users,
        )

    def _findings_after(self, bare: CachedVerdicts) -> list[Finding]:
        snapshot = self._what_if.applied_to(bare.snapshot())
        return [finding for gpu in host_gpus(snapshot) for finding in host_findings(gpu)]

    def _tried_fix(self, stack: CachedVerdicts, is_named: bool) -> list[str]:
        """Return the advice and the commands after which a stack is judged to work."""
        snapshot = self._what_if.edited(stack.snapshot(), is_named=is_named).snapshot
        for environment in snapshot.environments:
            whole = whole_fix(snapshot, environment)
            if whole.fix.commands and all(fault.status != "broken" for fault in whole.left):
                return [whole.fix.advice, *whole.fix.commands]
        return [_NO_FIX]


def _downgrade(installed: str, planned: str) -> list[str]:
    """Return a remark if the planned driver is older. A branch stands for its latest release."""
    wanted = release_tuple(planned)
    is_older = wanted < release_tuple(installed)[: len(wanted)]
    return [f"It has {installed}, so this is a downgrade."] if is_older else []


def _lacks_its_cards(host: HostView) -> list[str]:
    """Return why the verdicts on a host's GPUs are missing, if it lists none but may have some."""
    summaries = () if host.cards else host.verdicts.bare.stack.worst
    return [host.shown_text(s.summary) for s in summaries if s.status != "cpu-only"]


def _boot_fixes(host: HostView) -> Iterator[pb.RolloutFix]:
    """Yield what would stop a new module from loading as well: no headers, or no signature."""
    for risk in next_boot_risks(host.host_facts()):
        if risk.cause == "driver-missing":
            yield pb.RolloutFix(
                problem=risk.summary, advice=advice_of(risk), commands=risk.commands
            )
