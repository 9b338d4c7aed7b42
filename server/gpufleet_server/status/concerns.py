"""What needs attention on one host. Whatever an alert or a fault explains is not said again."""

import math
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gpufleet_compat.catalogue import driver_support
from gpufleet_compat.model.findings import advice_of
from gpufleet_compat.model.versions import is_older
from gpufleet_proto import __version__
from gpufleet_server.alerts.outlines import Outline, Outlines
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.host import HostView
from gpufleet_server.notify.alert_kinds import (
    GPU_FAULT,
    GPU_MISSING,
    JOB_ON_CPU,
    NEXT_BOOT,
    SILENT,
    UPGRADE,
)
from gpufleet_server.runtime.pacing import paced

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


class _Circumstances(NamedTuple):
    """What a host's concerns depend on, apart from its Snapshot."""

    alerts: Sequence[Outline]
    # The paths of its failing environments that have run lately.
    in_use: list[str]
    is_silent: bool
    agent_version: str | None
    today: date


class _Known(NamedTuple):
    concerns: list[Concern]
    circumstances: _Circumstances
    # The times that gave `in_use`, and the oldest of those in it.
    last_running: Mapping[str, int]
    oldest_run: float


# A HostView is replaced when its facts change.
_known: WeakKeyDictionary[HostView, _Known] = WeakKeyDictionary()


def of_hosts(
    fleet: Fleet, hosts: Iterable[HostView], outlines: Outlines
) -> Iterator[tuple[HostView, list[Concern]]]:
    """Yield each host's concerns. They are worked out again only if its circumstances differ."""
    recently, today = time.time() - IN_USE_SECONDS, date.today()
    for host in paced(hosts, "Looked at {} hosts"):
        row, known = host.entry.row, _known.get(host)
        runs = row.last_running
        if known and known.last_running is runs and known.oldest_run >= recently:
            in_use = known.circumstances.in_use
        else:
            in_use = [path for path in host.failing if runs.get(path, 0) >= recently]
        is_silent = fleet.presence(row) == "silent"
        now = outlines.get(host, ()), in_use, is_silent, row.agent_version, today
        is_same = known and known.circumstances == now
        if not (known and is_same and known.last_running is runs):
            new = _Circumstances(*now)
            own = known.concerns if known and is_same else [*dict.fromkeys(_of_host(host, new))]
            oldest = min(map(runs.__getitem__, in_use), default=math.inf)
            known = _known[host] = _Known(own, new, runs, oldest)
        yield host, known.concerns


def _of_host(host: HostView, now: _Circumstances) -> Iterator[Concern]:
    alerts, faults = now.alerts, host.faults(())
    causes = {fault.cause for fault in faults}
    yield from _of_alerts(alerts)
    on_cards = {pair for alert in alerts if alert.kind != NEXT_BOOT for pair in alert.causes}
    for fault in faults:
        if on_cards.isdisjoint([(fault.cause, ""), (fault.cause, fault.gpu_id)]):
            kind = "reboot" if fault.cause == _NEEDS_A_RESTART else "gpu"
            yield Concern(kind, fault.summary, advice_of(fault))
    yield from _of_environments(host, now, causes)
    if host.waiting_kernel and _NEEDS_A_RESTART not in causes:
        summary = f"Kernel {host.waiting_kernel} is installed, and waits for a restart."
        yield Concern("reboot", summary, "Restart when no job is running.", 2)
    if now.is_silent and not any(alert.kind == SILENT and alert.silenced for alert in alerts):
        step = "Check its power, network and agent. If it is gone: `gpufleet retire HOST`"
        yield Concern("silent", "It stopped reporting, with no shutdown or sleep.", step)
    if host.is_outdated:
        summary = "It is still to be judged by this server's rules, so its verdicts may change."
        yield Concern("unknown", summary, "Wait: the server is judging each host in turn.", -1)
    if host.driver_version:
        yield from _of_driver(host.driver_version, host.os, now.today)
    yield from _of_agent(now.agent_version or "0")


def _of_environments(
    host: HostView, now: _Circumstances, host_causes: set[str]
) -> Iterator[Concern]:
    alerted = {path for alert in now.alerts for path in alert.environments}
    for path, name, owner, judged in map(host.failing.__getitem__, now.in_use):
        own = [summary for summary in judged.stack.worst if summary.cause not in host_causes]
        # `worst` has the worst first.
        if path not in alerted and own and own[0].status in ("broken", "unknown"):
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


def _of_alerts(alerts: Sequence[Outline]) -> Iterator[Concern]:
    upgraded = {path for alert in alerts if alert.kind == UPGRADE for path in alert.environments}
    for alert in alerts:
        is_explained = alert.kind == JOB_ON_CPU and not upgraded.isdisjoint(alert.environments)
        if alert.silenced or alert.kind == SILENT or is_explained:
            continue
        kind = _KIND_OF_ALERT.get(alert.kind, "alert")
        if {cause for cause, _ in alert.causes} == {_NEEDS_A_RESTART} and kind == "alert":
            yield Concern("reboot", alert.finding, alert.advice)
        elif kind != "alert" and alert.advice:
            yield Concern(kind, alert.summary, alert.advice, alert.kind == NEXT_BOOT)
        else:
            what = "the fix, or the way back" if alert.has_rollback else "the fix"
            step = f"For {what}: `gpufleet alerts{HOSTS}`"
            yield Concern(kind, alert.summary, step, alert.kind != UPGRADE)


@lru_cache(maxsize=256)
def _of_agent(version: str) -> list[Concern]:
    if not is_older(version, __version__):
        return []
    summary = f"Agent {version} is older than the server, so it may check less."
    return [Concern("agent", summary, f"Upgrade to {__version__}: `gpufleet docs install`")]


@lru_cache(maxsize=1024)
def _of_driver(version: str, os: str, today: date) -> list[Concern]:
    support = driver_support.support_of(version, os, today)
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
