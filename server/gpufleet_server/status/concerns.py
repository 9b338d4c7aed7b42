"""What needs attention on one host. Whatever an alert or a fault explains is not said again."""

import shlex
import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gpufleet_compat.catalogue import driver_support
from gpufleet_compat.model.findings import advice_of
from gpufleet_compat.model.versions import is_older
from gpufleet_compat.what_if.next_boot import next_boot_risks
from gpufleet_proto import __version__
from gpufleet_proto.facts_pb2 import Probe
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.verdicts_pb2 import Finding
from gpufleet_server.fleet.host import HostView
from gpufleet_server.notify.alert_kinds import (
    GPU_FAULT,
    GPU_MISSING,
    JOB_ON_CPU,
    NEXT_BOOT,
    SILENT,
    UPGRADE,
)

# An environment is in use if it has run within this time.
IN_USE_SECONDS = 7 * 86400
# In a next step, where the flags go that select its hosts.
HOSTS = "\0"

_KIND_OF_ALERT = {GPU_FAULT: "gpu", GPU_MISSING: "gpu", NEXT_BOOT: "reboot"}
_NEEDS_A_RESTART = "driver-mismatch"


class Concern(NamedTuple):
    kind: str
    summary: str
    next_step: str
    # Within a kind, lower is worse.
    rank: int = 0


class _Facts(NamedTuple):
    faults: list[Finding]
    waiting_kernel: str


# A HostView is replaced when its facts change.
_facts: WeakKeyDictionary[HostView, _Facts] = WeakKeyDictionary()


class Concerns:
    """Finds hosts' concerns at one moment."""

    def __init__(self) -> None:
        self._recently = time.time() - IN_USE_SECONDS
        self._of_driver = cache(_of_driver)

    def of(self, host: HostView, alerts: Sequence[Alert], is_silent: bool) -> Iterator[Concern]:
        """Yield a host's concerns. `alerts` are its open ones, silenced or not."""
        if not (facts := _facts.get(host)):
            facts = _facts[host] = _Facts(host.faults(()), _waiting_kernel(host))
        yield from _of_alerts(alerts)
        on_cards = [f for alert in alerts if alert.kind != NEXT_BOOT for f in _findings(alert)]
        for fault in facts.faults:
            if not any(f.cause == fault.cause and f.gpu_id in ("", fault.gpu_id) for f in on_cards):
                kind = "reboot" if fault.cause == _NEEDS_A_RESTART else "gpu"
                yield Concern(kind, fault.summary, advice_of(fault))
        yield from self._of_environments(host, alerts, {fault.cause for fault in facts.faults})
        if facts.waiting_kernel and not any(f.cause == _NEEDS_A_RESTART for f in facts.faults):
            summary = f"Kernel {facts.waiting_kernel} is installed, and waits for a restart."
            yield Concern("reboot", summary, "Restart when no job is running.", 2)
        if is_silent and not any(alert.kind == SILENT and alert.silenced for alert in alerts):
            step = "Check its power, network and agent. If it is gone: `gpufleet retire HOST`"
            yield Concern("silent", "It stopped reporting, with no shutdown or sleep.", step)
        if host.driver_version:
            yield from self._of_driver(host.driver_version, host.os)
        if is_older(version := host.row.agent_version or "0", __version__):
            summary = f"Agent {version} is older than the server, so it may check less."
            yield Concern("agent", summary, f"Upgrade to {__version__}: `gpufleet docs install`")

    def _of_environments(
        self, host: HostView, alerts: Sequence[Alert], host_causes: set[str]
    ) -> Iterator[Concern]:
        alerted = {verdict.environment for alert in alerts for verdict in alert.verdicts}
        for path, name, owner, judged in host.environments:
            if host.row.last_running.get(judged.path, 0) < self._recently or path in alerted:
                continue
            own = [summary for summary in judged.stack.worst if summary.cause not in host_causes]
            # `worst` has the worst first.
            if own and own[0].status in ("broken", "unknown"):
                why = host.shown_text(judged.identity.restore_text(own[0].summary))
                kind = "environment" if own[0].status == "broken" else "unknown"
                listing = f"gpufleet envs{HOSTS} --owner {quoted(owner)} --status {own[0].status}"
                yield Concern(kind, f"{name} ({owner}): {why}", f"For the fix: `{listing}`")
        if any(summary.status == "unknown" for summary in host.verdicts.bare.stack.worst):
            why = host.shown_text(host.verdicts.bare.stack.worst[0].summary)
            yield Concern("unknown", why, f"For the fix: `gpufleet envs{HOSTS} --status unknown`")


def quoted(word: str) -> str:
    """Quote a word for a shell. One that would end the backticks around it is left to be typed."""
    return "NAME" if "`" in word or not word.isprintable() else shlex.quote(word)


def _of_alerts(alerts: Sequence[Alert]) -> Iterator[Concern]:
    upgraded = {v.environment for a in alerts if a.kind == UPGRADE for v in a.verdicts}
    for alert in alerts:
        is_explained = alert.kind == JOB_ON_CPU and any(
            verdict.environment in upgraded for verdict in alert.verdicts
        )
        if alert.silenced or alert.kind == SILENT or is_explained:
            continue
        kind, findings = _KIND_OF_ALERT.get(alert.kind, "alert"), _findings(alert)
        if {finding.cause for finding in findings} == {_NEEDS_A_RESTART} and kind == "alert":
            yield Concern("reboot", findings[0].summary, advice_of(findings[0]))
        elif kind != "alert" and findings and findings[0].fix:
            yield Concern(kind, alert.summary, advice_of(findings[0]), alert.kind == NEXT_BOOT)
        else:
            what = "the fix, or the way back" if alert.rollback else "the fix"
            step = f"For {what}: `gpufleet alerts{HOSTS}`"
            yield Concern(kind, alert.summary, step, alert.kind != UPGRADE)


def _findings(alert: Alert) -> list[Finding]:
    return [*alert.findings, *(f for verdict in alert.verdicts for f in verdict.findings[:1])]


def _waiting_kernel(host: HostView) -> str:
    """Return the kernel that a restart would start, if it is another and is not known to fail."""
    facts = host.host_facts()
    boot, running = facts.next_boot, facts.host.kernel
    is_other = boot.probe.state == Probe.READ and running and boot.kernel != running
    return boot.kernel if is_other and not next_boot_risks(facts) else ""


def _of_driver(version: str, os: str) -> list[Concern]:
    support = driver_support.support_of(version, os)
    if support.state == "supported":
        return []
    rank = driver_support.WORST_FIRST.index(support.state)
    if support.state == "unknown":
        step = "Look it up in NVIDIA's bulletins, or upgrade gpufleet for a newer catalogue."
        return [Concern("unknown", support.summary, step, rank)]
    is_insecure = support.state == "insecure"
    target = support.fixed_in if is_insecure else driver_support.longest_supported(os)
    step = f"Plan the upgrade: `gpufleet plan{f' --driver {target}' if target else ''}{HOSTS}`"
    # The date differs for each branch, and one line should hold them all.
    summary = support.summary if is_insecure else "The driver's branch is past its end of life."
    return [Concern("driver", summary, step, rank)]
