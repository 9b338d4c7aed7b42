"""Builds a Snapshot of this machine."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from gpufleet_agent.hardware.container_runtime import read_container_runtime
from gpufleet_agent.hardware.gpus import Hardware, read_gpus
from gpufleet_agent.hardware.host import read_host
from gpufleet_agent.hardware.next_boot import read_next_boot
from gpufleet_agent.scanning.scanner import Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_proto.facts_pb2 import ContainerRuntime, NextBoot, Snapshot
from gpufleet_proto.scan_pb2 import AgentMemory


def take_snapshot(
    scope: Scope,
    on_progress: Callable[[str], None] = lambda _subject: None,
    memory: AgentMemory | None = None,
) -> Snapshot:
    """Read this machine once. `memory` is what an agent remembers of it."""
    scanner = Scanner(scope, memory or AgentMemory(), on_progress)
    with ThreadPoolExecutor(1) as pool:
        hardware = pool.submit(read_gpus, scope.host_root)
        scanner.scan()
    next_boot = read_next_boot(scope.host_root) if hardware.result().gpus else None
    runtime = read_container_runtime(scope.host_root)
    snapshot = host_snapshot(scope, hardware.result(), next_boot, runtime)
    scanner.fill(snapshot)
    return snapshot


def host_snapshot(
    scope: Scope, hardware: Hardware, next_boot: NextBoot | None, runtime: ContainerRuntime
) -> Snapshot:
    """Return a Snapshot with all but what a Scanner reads."""
    return Snapshot(
        host=read_host(scope.host_root),
        gpus_probe=hardware.probe,
        gpus=hardware.gpus,
        driver=hardware.driver,
        next_boot=next_boot,
        container_runtime=runtime,
        reads_distributions=True,
    )
