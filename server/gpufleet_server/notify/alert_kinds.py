"""The kinds of alert, as the webhook, the metrics and the settings spell them."""

from collections.abc import Iterable

from gpufleet_proto.errors import InputError

UPGRADE = "incompatible-upgrade"
GPU_MISSING = "gpu-missing"
GPU_FAULT = "gpu-fault"
SILENT = "agent-silent"
NEXT_BOOT = "next-boot-risk"
JOB_ON_CPU = "job-on-cpu"
MEMORY_MISSING = "memory-missing"
KINDS = (UPGRADE, GPU_MISSING, GPU_FAULT, SILENT, NEXT_BOOT, JOB_ON_CPU, MEMORY_MISSING)


def require_kinds(kinds: Iterable[str]) -> None:
    for kind in kinds:
        if kind not in KINDS:
            raise InputError(
                f"There is no kind of alert '{kind}'. The kinds are: {', '.join(KINDS)}."
            )
