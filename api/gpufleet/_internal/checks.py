"""Judges this machine, or a described stack.

Each check imports lazily, since loading the other's modules would double its run time.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gpufleet_common.work import step
from gpufleet_proto.facts_pb2 import Probe, Snapshot
from gpufleet_proto.text import counted
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

if TYPE_CHECKING:
    from gpufleet_compat.described.text.stack_text import StackText

_HARDWARE_KEYS = {"gpu", "compute_capability", "driver", "kernel_module", "cpu_lacks"}


class MachineCheck(NamedTuple):
    snapshot: Snapshot
    verdicts: list[Verdict]
    next_boot: list[Finding]

    def content(self) -> dict[str, object]:
        """Return what --json prints."""
        return {
            "verdicts": self.verdicts,
            "not_scanned": self.snapshot.not_scanned,
            "next_boot": self.next_boot,
            "host": self.snapshot.host,
            "gpus": self.snapshot.gpus,
            "driver": self.snapshot.driver,
            "toolkits": self.snapshot.system.toolkits,
        }


class StackCheck(NamedTuple):
    verdicts: list[Verdict]
    # This machine, if its GPUs and driver were used.
    machine: Snapshot | None
    read_this_machine: bool

    def content(self) -> dict[str, object]:
        """Return what --json prints."""
        return {"verdicts": self.verdicts}


def check_machine(
    paths: Sequence[str],
    exclude: Sequence[str],
    host_root: str,
) -> MachineCheck:
    from gpufleet._internal.local_scan import read_this_machine, scope_of
    from gpufleet_compat.judge.snapshot import judge

    snapshot = read_this_machine(paths, exclude, host_root, with_images=True)
    if paths and not snapshot.image_environments:
        # It has no bearing on the environments that were asked about.
        snapshot.ClearField("container_runtime")
    named = scope_of(paths, (), "").paths if snapshot.not_scanned else ()
    gap = next((gap for gap in snapshot.not_scanned if gap.path in named), None)
    if gap and not (snapshot.environments or snapshot.image_environments):
        # Otherwise the GPU's own `ok` would be the whole answer.
        detail = f"{gap.path} was not scanned: {gap.reason}."
        snapshot.environments_probe.CopyFrom(Probe(state=Probe.UNREADABLE, detail=detail))
    step(f"Judging {counted(len(snapshot.environments), 'environment')}")
    verdicts = judge(snapshot)
    if any(finding.steps for verdict in verdicts for finding in verdict.findings):
        from gpufleet_compat.what_if.whole_fix import give_whole_fixes

        give_whole_fixes(snapshot, verdicts)
    if not snapshot.next_boot.kernel:
        return MachineCheck(snapshot, verdicts, [])
    from gpufleet_compat.what_if.next_boot import next_boot_risks

    return MachineCheck(snapshot, verdicts, next_boot_risks(snapshot))


def check_paths(
    paths: Sequence[str],
    exclude: Sequence[str],
    host_root: str,
) -> MachineCheck | StackCheck:
    """Judge the environments at and under the paths, or else the project that they name."""
    if paths and all(map(_is_projects_file, paths)):
        return check_stack(None, paths, host_root=host_root)
    machine = check_machine(paths, exclude, host_root)
    if len(paths) == 1 and not machine.snapshot.environments:
        from gpufleet._internal.inputs.stack_files import project_files

        if project_files(paths[0]) and not machine.snapshot.image_environments:
            return check_stack(None, paths, host_root=host_root)
    return machine


def _is_projects_file(path: str) -> bool:
    if not os.path.exists(path):
        return path == "-" or (path.endswith("]") and os.path.exists(path.rpartition("[")[0]))
    from gpufleet_agent.layouts import is_interpreter
    from gpufleet_agent.locators.image_places import kind_of_file

    return not (os.path.isdir(path) or is_interpreter(path) or kind_of_file(path))


def check_stack(
    stack: "StackText | None",
    requirements: Sequence[str] = (),
    flags: Mapping[str, Any] = {},
    host_root: str = "",
) -> StackCheck:
    """Judge a described stack. Packages alone are judged on this machine's hardware."""
    from gpufleet._internal.inputs.stack_files import LIST_PACKAGES, read_packages, read_stack_file
    from gpufleet_compat.described.description import describe
    from gpufleet_compat.described.stack_verdicts import judge_stack
    from gpufleet_compat.what_if.smallest_edit import judge_with_edit

    flags = dict(flags)
    texts = read_packages(flags.pop("packages", ()), ())
    texts += [] if stack is None else [stack]
    texts += [read_stack_file(path, LIST_PACKAGES) for path in requirements]
    if "cpu_lacks" in flags:
        flags["cpu_lacks"] = "\n".join(flags["cpu_lacks"])
    layers = [*(text.keys for text in texts), flags]
    names_hardware = any(_HARDWARE_KEYS & layer.keys() for layer in layers)
    names_hardware |= any(text.gpus or text.unknown_gpus for text in texts)
    reads_machine = stack is None and any(text.lines for text in texts) and not names_hardware
    machine = _this_machine(host_root) if reads_machine else None
    system = describe(layers).os or (machine.host.os if machine else "linux")
    machine = machine if machine and machine.host.os == system else None
    verdicts = judge_with_edit(texts, system, lambda edited: judge_stack(edited, flags, machine))
    return StackCheck(verdicts, machine, reads_machine)


def _this_machine(host_root: str) -> Snapshot | None:
    """Return this machine's system, GPUs and driver, or None if it has no NVIDIA GPU."""
    from gpufleet_agent import system

    if not system.IS_SUPPORTED:
        return None
    from gpufleet._internal.local_scan import scope_of
    from gpufleet_agent.hardware.gpus import read_gpus
    from gpufleet_agent.hardware.host import read_host
    from gpufleet_compat.host_gpu import HostGpu

    root = scope_of([], [], host_root).host_root
    hardware = read_gpus(root)
    snapshot = Snapshot(
        host=read_host(root), gpus_probe=hardware.probe, gpus=hardware.gpus, driver=hardware.driver
    )
    # A driver that fails can hide the GPUs. An unreadable bus alone does not imply a GPU.
    has_driver = hardware.driver.library_version or hardware.driver.module_version
    is_hidden = has_driver and not HostGpu(snapshot, None).has_no_gpu
    return snapshot if hardware.gpus or is_hidden else None
