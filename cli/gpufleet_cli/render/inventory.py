"""The inventory as flat tables: a row for each host, GPU or verdict."""

import time
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import TypeVar

from gpufleet_compat.host_gpu import capability_of, id_of
from gpufleet_compat.model.status import WORST_FIRST
from gpufleet_proto.facts_pb2 import Gpu
from gpufleet_proto.fleet_pb2 import HostSummary
from gpufleet_proto.verdicts_pb2 import Verdict

Subject = TypeVar("Subject")
Columns = Mapping[str, Callable[[Subject], object]]
Table = tuple[list[str], list[list[str]]]


def _utc(seconds: int) -> str:
    """Format a time so that spreadsheets recognise it."""
    bounded = min(max(seconds, 0), 1 << 34)
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(bounded)) if seconds else ""


def _mebibytes(size: int) -> int | None:
    return size >> 20 or None


def _count_with(status: str) -> Callable[[HostSummary], int]:
    return lambda host: host.environments.get(status, 0)


_HOST: Columns[HostSummary] = {
    "host": lambda host: host.name,
    "host_status": lambda host: host.status,
    "presence": lambda host: host.presence,
    "last_seen_utc": lambda host: _utc(host.last_seen),
    "groups": lambda host: ", ".join(host.groups),
    "os": lambda host: host.system.os,
    "os_version": lambda host: host.system.os_version,
    "driver_version": lambda host: host.driver_version,
}
_COMPUTER: Columns[HostSummary] = {
    "gpu_count": lambda host: len(host.gpus),
    "gpus": lambda host: ", ".join(dict.fromkeys(gpu.name for gpu in host.gpus)),
    "cuda_toolkits": lambda host: ", ".join(kit.version or kit.path for kit in host.toolkits),
    "kernel": lambda host: host.system.kernel,
    "cpu": lambda host: host.system.cpu_model,
    "cpu_count": lambda host: host.system.cpu_count or None,
    "memory_mib": lambda host: _mebibytes(host.system.memory_bytes),
    **{f"environments_{status.replace('-', '_')}": _count_with(status) for status in WORST_FIRST},
    "agent_version": lambda host: host.agent_version,
    "host_id": lambda host: host.id,
}
_GPU: Columns[Gpu] = {
    "gpu": lambda gpu: gpu.name,
    "compute_capability": capability_of,
    "gpu_memory_mib": lambda gpu: _mebibytes(gpu.memory_bytes),
    "gpu_uuid": lambda gpu: gpu.uuid,
    "pci_address": lambda gpu: gpu.pci_address,
}
_VERDICT: Columns[Verdict] = {
    "owner": lambda verdict: verdict.owner,
    "environment_name": lambda verdict: verdict.environment_name,
    "environment": lambda verdict: verdict.environment,
    "framework": lambda verdict: verdict.framework,
    "version": lambda verdict: verdict.version,
    "cuda_version": lambda verdict: verdict.cuda_version,
    "cudnn_version": lambda verdict: verdict.cudnn_version,
    "status": lambda verdict: verdict.status,
    "causes": lambda verdict: ", ".join(
        dict.fromkeys(finding.cause for finding in verdict.findings if finding.status != "ok")
    ),
    "summary": lambda verdict: next(
        (finding.summary for finding in verdict.findings if finding.status != "ok"), None
    ),
    "last_changed_utc": lambda verdict: _utc(verdict.last_changed),
    "last_running_utc": lambda verdict: _utc(verdict.last_running),
    "image": lambda verdict: verdict.image,
    "image_users": lambda verdict: ", ".join(verdict.users),
}


def _cells(columns: Columns[Subject], subject: Subject | None) -> list[str]:
    values = (None if subject is None else value_of(subject) for value_of in columns.values())
    return ["" if value is None else str(value) for value in values]


def _faults(host: HostSummary, gpu_id: str = "") -> str:
    """Summarise the faults of one GPU and its driver, or with no `gpu_id`, all the host's."""
    faults = [fault for fault in host.faults if not gpu_id or fault.gpu_id in ("", gpu_id)]
    return " ".join(dict.fromkeys(fault.summary for fault in faults))


def per_host(hosts: Sequence[HostSummary]) -> Table:
    columns = {**_HOST, **_COMPUTER, "faults": _faults}
    return list(columns), [_cells(columns, host) for host in hosts]


def per_gpu(hosts: Sequence[HostSummary]) -> Table:
    rows = [
        [*_cells(_HOST, host), *_cells(_GPU, gpu), _faults(host, id_of(gpu))]
        for host in hosts
        for gpu in host.gpus
    ]
    return [*_HOST, *_GPU, "faults"], rows


def per_verdict(
    hosts: Sequence[HostSummary], verdicts: Sequence[Verdict], *, with_every_gpu: bool
) -> Table:
    """Return a row for each verdict. `with_every_gpu` adds GPUs with none, such as a VM's."""
    by_host: dict[str, list[Verdict]] = {}
    for verdict in sorted(verdicts, key=attrgetter("environment", "framework", "gpu_id")):
        by_host.setdefault(verdict.host_id, []).append(verdict)

    rows = []
    for host in hosts:
        host_cells, gpus = _cells(_HOST, host), {id_of(gpu): gpu for gpu in host.gpus}
        pairs: list[tuple[str, Verdict | None]] = [(v.gpu_id, v) for v in by_host.get(host.id, [])]
        if with_every_gpu:
            pairs += [(gpu_id, None) for gpu_id in sorted(gpus.keys() - dict(pairs))]
        for gpu_id, judged in pairs:
            cells = [*host_cells, *_cells(_GPU, gpus.get(gpu_id)), *_cells(_VERDICT, judged)]
            rows.append([*cells, _faults(host, gpu_id)])
    return [*_HOST, *_GPU, *_VERDICT, "faults"], rows
