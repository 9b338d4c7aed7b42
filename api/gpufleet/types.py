"""The dictionaries that the API returns. The .proto files say what each field means."""

import os
from collections.abc import Sequence
from typing import Any, TypedDict

Path = str | os.PathLike[str]
Names = str | Sequence[str]
# Raw facts and a plan's counts, as their messages define them.
Details = dict[str, Any]
Change = TypedDict(
    "Change", {"what": str, "from": str | None, "to": str | None, "environment": str | None}
)


class Step(TypedDict):
    action: str
    packages: list[str]
    conda: bool
    index: str | None
    name: str | None
    value: str | None
    path: str | None
    patterns: list[str]
    words: list[str]


class Finding(TypedDict):
    cause: str
    summary: str
    evidence: list[str]
    symptom: str
    fix: str
    status: str
    commands: list[str]
    docs: str
    role: str | None
    gpu_id: str | None
    component: str | None
    distribution: str | None
    steps: list[Step]


class Verdict(TypedDict):
    host: str
    environment: str | None
    owner: str | None
    framework: str | None
    version: str | None
    gpu: str | None
    status: str
    findings: list[Finding]
    gpu_id: str | None
    compute_capability: str | None
    driver_version: str | None
    cuda_version: str | None
    cudnn_version: str | None
    libraries: dict[str, str]
    assumed: list[str]
    would_work: dict[str, str]
    environment_name: str | None
    last_changed: int | None
    last_running: int | None
    was: str | None
    host_id: str | None
    now: str | None
    not_judged: list[str]
    checked: list[str]
    image: str | None
    users: list[str]


class Host(TypedDict):
    id: str
    name: str
    status: str
    presence: str
    last_seen: int
    groups: list[str]
    system: Details | None
    gpus: list[Details]
    driver_version: str | None
    driver: Details | None
    toolkits: list[Details]
    environments: dict[str, int]
    not_scanned: list[Details]
    readings: list[Details]
    next_boot: list[Finding]
    agent_version: str
    faults: list[Finding]
    driver_support: Details | None


class Alert(TypedDict):
    id: str
    kind: str
    state: str
    host: str
    changes: list[Change]
    verdicts: list[Verdict]
    summary: str
    host_id: str
    groups: list[str]
    started: int
    ended: int | None
    resolution: str | None
    transactions: list[Details]
    rollback: list[str]
    findings: list[Finding]
    silenced: bool
    simulated: bool
    users: list[str]
    verdicts_left_out: int
    changes_left_out: int
    process_id: int | None


class HistoryEntry(TypedDict):
    host: str
    time: int
    is_first_report: bool
    changes: list[Change]
    verdicts: list[Verdict]
    transactions: list[Details]


class FreeGpu(TypedDict):
    host: str
    gpu: str
    uuid: str
    compute_capability: str
    driver_version: str
    free_bytes: int
    memory_bytes: int
    asleep: bool
    status: str
    findings: list[Finding]


class FindResult(TypedDict):
    gpus: list[FreeGpu]
    total: int
    left_out: dict[str, int]
    judged: list[str]
    example: Verdict | None
    not_judged: list[str]
    assumed: list[str]
    doubts: list[str]
    most_memory_bytes: int


class RegisteredGpu(TypedDict):
    name: str
    uuid: str | None
    serial: str | None
    state: str
    facts: Details | None
    pcie_generation: int | None
    pcie_width: int | None
    columns: dict[str, str]
    history: list[Details]


class RegisteredHost(TypedDict):
    id: str
    name: str
    state: str
    last_seen: int
    system: Details | None
    columns: dict[str, str]
    gpus: list[RegisteredGpu]


class RegisterResult(TypedDict):
    hosts: list[RegisteredHost]


class EnvsResult(TypedDict):
    verdicts: list[Verdict]


class CheckResult(EnvsResult, total=False):
    # Absent for a described stack.
    not_scanned: list[Details]
    next_boot: list[Finding]
    host: Details
    gpus: list[Details]
    driver: Details
    toolkits: list[Details]


class UsageRow(TypedDict):
    user: str | None
    host: str | None
    group: str | None
    model: str | None
    date: str | None
    gpu_hours: float
    busy_hours: float
    held_hours: float
    free_hours: float | None
    unobserved_hours: float | None
    energy_kwh: float
    unmetered_hours: float
    simulated: bool
    retired: bool


class UsageResult(TypedDict):
    usage: list[UsageRow]
    total: UsageRow | None
    by: str
    since: str
    until: str
    time_zone: str
    counted_since: str | None
    timeline: list[UsageRow]


class ExplainResult(TypedDict):
    findings: list[Finding]


class HostsResult(TypedDict):
    hosts: list[Host]


class AlertsResult(TypedDict):
    alerts: list[Alert]


class HistoryResult(TypedDict):
    history: list[HistoryEntry]


class CompareResult(EnvsResult):
    changes: list[Change]


class ExportResult(HostsResult, EnvsResult):
    pass


class Silence(TypedDict):
    id: str
    host: str | None
    group: str | None
    kind: str | None
    owner: str | None
    environment: str | None
    reason: str
    started: int
    ends: int
    scheduled: bool
    hosts: list[str]


class SilencesResult(TypedDict):
    silences: list[Silence]


class Action(TypedDict):
    time: int
    actor: str
    action: str
    detail: str


class AuditResult(TypedDict):
    actions: list[Action]


class StatusItem(TypedDict):
    kind: str
    hosts: list[str]
    host_count: int
    summary: str
    next_step: str


class StatusResult(TypedDict):
    items: list[StatusItem]
    hosts_by_kind: dict[str, int]
    items_left_out: int
    hosts: int
    silenced_alerts: int
    catalogue_date: str


class _Rollout(TypedDict, total=False):
    rollout: Details


class _SafeDrivers(TypedDict, total=False):
    hosts: list[Details]
    best_branch: int | None
    best_branch_hosts: int


class PlanResult(EnvsResult, _SafeDrivers, _Rollout):
    summary: Details
    status: str
