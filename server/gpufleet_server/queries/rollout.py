"""Sorts the hosts of a plan for a driver by when each can take it."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from gpufleet_compat.catalogue import driver_support
from gpufleet_compat.described.description import NONE
from gpufleet_compat.host_gpu import host_gpus
from gpufleet_compat.judge.stack import host_findings
from gpufleet_compat.model.environment_names import environment_name
from gpufleet_compat.model.findings import advice_of
from gpufleet_compat.model.versions import release_tuple
from gpufleet_compat.what_if import stack_plans
from gpufleet_compat.what_if.edits import UNSUITABLE_DRIVER, WhatIf
from gpufleet_compat.what_if.next_boot import next_boot_risks
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.rollout_text import LISTS
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.host import HostView
from gpufleet_server.queries.plan import Plan
from gpufleet_server.queries.plan_results import Effect, HostResult
from gpufleet_server.runtime.pacing import paced


def is_rollout(request: pb.PlanRequest) -> bool:
    """Return True if a plan installs a driver. One owner's environments cannot clear a host."""
    edit = WhatIf([request.edit]).edits[0].edit
    has_owner = any(owner.strip(" ") for owner in request.selection.owners)
    return edit.driver not in ("", NONE) and edit.module != NONE and not has_owner


class Sorter:
    def __init__(self, fleet: Fleet, plan: Plan) -> None:
        self._fleet, self._plan, self._edit = fleet, plan, plan.what_if.edits[0].edit
        self._namesakes = Counter(host.row.name.casefold() for host in fleet.hosts())
        self._rollout = pb.Rollout(driver=self._edit.driver)
        # By list, what would break. Each is a host's entry and an effect that needs a fix.
        self._breaks: dict[str, list[tuple[pb.RolloutHost, Effect]]] = {name: [] for name in LISTS}
        # A host with no GPU takes no driver. One whose GPUs could not be listed may.
        for result in paced(plan.hosts, "Sorted {} hosts"):
            if result.host.cards or _lacks_its_cards(result.host):
                self._add(result)

    def rollout(self, max_fixes: int = 0) -> pb.Rollout:
        """Return the lists, once. With `max_fixes`, only the first so many breaks get a fix."""
        rollout = self._rollout
        hosts = (host for name in LISTS if name != "never" for host in getattr(rollout, name))
        # Of equally bad states, that of the commonest system is given.
        systems = Counter(host.os for host in hosts).most_common()
        if supports := [driver_support.support_of(self._edit.driver, os) for os, _ in systems]:
            worst = min(supports, key=lambda s: driver_support.WORST_FIRST.index(s.state))
            rollout.support.CopyFrom(worst)
        breaks = [one for listed in self._breaks.values() for one in listed]
        shown = breaks[: max_fixes or None]
        for entry, _ in breaks[len(shown) :]:
            entry.fixes_left_out += 1
        jobs = [(effect.target, effect.changes[0]) for _, effect in shown]
        fixes = self._plan.map(partial(stack_plans.fix_after, self._plan.what_if), jobs)
        for entry, effect in paced(shown, "Worked out {} fixes"):
            entry.fixes.append(_fix(effect, next(fixes)))
        return rollout

    def _add(self, result: HostResult) -> None:
        host = result.host
        name, reasons, fixes = self._place(result)
        entry = getattr(self._rollout, name).add(
            host=host.label,
            host_id=host.row.id,
            hostname=host.row.name if self._namesakes[host.row.name.casefold()] == 1 else None,
            os=host.os,
            driver_version=host.driver_version or None,
            is_downgrade=_is_downgrade(host.driver_version, self._edit.driver),
            reasons=dict.fromkeys(reasons),
            fixes=fixes,
        )
        if name in ("not_judged", "safe_after_fixes"):
            self._breaks[name] += [(entry, e) for e in result.effects if e.outcome == "break"]

    def _place(self, result: HostResult) -> tuple[str, list[str], list[pb.RolloutFix]]:
        """Return a host's list, the reasons for that, and what its next kernel needs first."""
        host, driver = result.host, self._edit.driver
        if host.os == "wsl":
            return "never", ["WSL uses Windows' driver. Install none inside it."], []
        if host.os == "windows" and len(release_tuple(driver)) > 2:
            return "never", [f"{driver} is a Linux driver, and this host runs Windows."], []
        facts = host.host_facts()
        if unfit := list(_unfit(self._plan.what_if.applied_to(facts))):
            return "never", unfit, []
        is_only_change = len(self._edit.ListFields()) == 1
        if is_only_change and release_tuple(host.driver_version) == release_tuple(driver):
            return "already_installed", [host_fault.summary for host_fault in host.faults(())], []
        fixes = list(_boot_fixes(facts))
        if doubts := [*self._plan.doubts, *result.not_judged, *_lacks_its_cards(host)]:
            return "not_judged", doubts, fixes
        costs = []
        if _is_downgrade(host.driver_version, driver):
            costs.append(f"It has {host.driver_version}, so this is a downgrade.")
        if fixes or any(effect.outcome == "break" for effect in result.effects):
            return "safe_after_fixes", costs, fixes
        costs += [
            f"{_name(effect)} would be degraded."
            for effect in result.effects
            if effect.outcome == "change" and any(c.status == "degraded" for c in effect.changes)
        ]
        if obstacle := self._not_idle(host):
            return "safe_once_idle", [obstacle, *costs], []
        return "safe_now", costs, []

    def _not_idle(self, host: HostView) -> str:
        row, uses = host.row, host.entry.uses
        if self._fleet.presence(row) == "off":
            return "It is off."
        if not self._fleet.has_fresh_readings(row):
            return "It is silent, so it is not known to be idle."
        if any(use.is_busy for use in uses.values()):
            users = sorted({user for r in host.readings() for user in r.memory_bytes_by_user})
            return f"In use by {', '.join(users)}." if users else "In use."
        if any(card.uuid not in uses for card in host.cards):
            return "A GPU gives no readings, so it is not known to be idle."
        return ""


def _fix(effect: Effect, tried: list[str]) -> pb.RolloutFix:
    identity = effect.judged.identity
    problem, advice, *commands = map(identity.restore_text, [effect.changes[0].reason, *tried])
    fix = pb.RolloutFix(
        environment=identity.path or None,
        owner=identity.owner or None,
        problem=problem,
        advice=advice,
        commands=commands,
        users=identity.users,
    )
    return effect.host.hidden(fix)


def _name(effect: Effect) -> str:
    path, label, owner = effect.host.shown(effect.judged)
    return f"{label or environment_name(path)} ({owner})" if path else "A GPU"


def _is_downgrade(installed: str, planned: str) -> bool:
    """Return True if the planned driver is older. A branch stands for its latest release."""
    wanted = release_tuple(planned)
    return wanted < release_tuple(installed)[: len(wanted)]


def _unfit(facts: Snapshot) -> Iterator[str]:
    """Yield why the driver cannot run the host's GPUs."""
    for finding in (finding for gpu in host_gpus(facts) for finding in host_findings(gpu)):
        if finding.cause in UNSUITABLE_DRIVER:
            yield finding.summary


def _lacks_its_cards(host: HostView) -> list[str]:
    """Return why the verdicts on a host's GPUs are missing, if it lists none but may have some."""
    summaries = () if host.cards else host.verdicts.bare.stack.worst
    return [host.shown_text(s.summary) for s in summaries if s.status != "cpu-only"]


def _boot_fixes(facts: Snapshot) -> Iterator[pb.RolloutFix]:
    """Yield what would stop a new module from loading as well: no headers, or no signature."""
    for risk in next_boot_risks(facts):
        if risk.cause == "driver-missing":
            yield pb.RolloutFix(
                problem=risk.summary, advice=advice_of(risk), commands=risk.commands
            )
