"""The table of known failures, as findings."""

from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement

from gpufleet_compat.catalogue import gpu_code
from gpufleet_compat.catalogue.data_files import Row
from gpufleet_compat.catalogue.known_failures import (
    avx_failures,
    concerns_gpu,
    how_known,
    known_failures,
)
from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.packages import replace_package
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.requirements import requirement
from gpufleet_compat.model.versions import satisfies
from gpufleet_compat.rules.gpu_support import no_build_for_gpu
from gpufleet_compat.rules.packages import where_from
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Probe
from gpufleet_proto.verdicts_pb2 import Finding


def cpu_has_its_instructions(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    """Report missing CPU instructions. AVX use read from the build's code overrides the table."""
    host, build = host_gpu.snapshot.host, stack.build
    if host.architecture not in ("x86_64", ""):
        return
    rows = [row for row in _rows(stack) if "cpu_lacks" in row]
    if build.HasField("uses_avx"):
        rows = [*avx_failures(build.framework), *(row for row in rows if row["cpu_lacks"] != "avx")]
        rows = rows if build.uses_avx else []
    if host.cpu_flags_probe.state != Probe.READ:
        was_tried = host.probe.state == Probe.READ or host.cpu_flags_probe.state == Probe.UNREADABLE
        if rows and was_tried and not host.simulated:
            summary = f"{stack.title} needs a CPU with {rows[0]['cpu_lacks']}."
            why = f"The CPU's flags were not read. {host.cpu_flags_probe.detail}".strip()
            yield unknown(summary, why, cause="cpu-instructions", fix=TRY_IT)
        return
    for row in rows:
        if row["cpu_lacks"] not in host.cpu_flags:
            needed = [steps.install(row["install"])] if "install" in row else []
            lacks = f"{host.cpu_model or 'The CPU'} has no {row['cpu_lacks']} flag."
            yield _finding(stack, row, lacks, steps.fix(stack, row["advice"], *needed))


def known_package_clashes(stack: Stack, _host_gpu: HostGpu) -> Iterator[Finding]:
    for row in _rows(stack):
        if "package" in row:
            clash = requirement(row["package"])
            copies = stack.install.imports.copies(clash.name)
            if row.get("conda_only"):
                yield from _conda_clash(stack, row, clash)
                continue
            name, _, value = row.get("unless_variable", "").partition("=")
            spared = name and stack.launch.variables.get(name) == value
            if copies and satisfies(copies[0][1].version, str(clash.specifier)) and not spared:
                fix = replace_package(stack, requirement(row["install"]))
                yield _finding(stack, row, where_from(stack, *copies[0]), fix)


def _conda_clash(stack: Stack, row: Row, clash: Requirement) -> Iterator[Finding]:
    listed = stack.install.imports.package(clash.name) if stack.is_described else None
    for package in [listed] if listed else stack.environment.conda_packages:
        if package.name == clash.name and satisfies(package.version, str(clash.specifier)):
            fix = steps.fix(
                stack, f"Install {row['install']}.", steps.conda_install(row["install"])
            )
            yield _finding(stack, row, f"It has {package.name} {package.version}.", fix)


def known_gpu_failures(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    # A known failure of its GPU code does not matter if it has no code for this GPU.
    needs, capability = stack.needs, host_gpu.capability or "0"
    if needs.sass and gpu_code.fit(capability, needs.sass, needs.ptx, needs.cuda) == "gpu-too-new":
        return
    for row in _rows(stack):
        if concerns_gpu(row, host_gpu.capability):
            card = f"{host_gpu.gpu_name} has compute capability {host_gpu.capability}."
            yield _finding(stack, row, card, no_build_for_gpu(stack, host_gpu))


def _rows(stack: Stack) -> Sequence[Row]:
    return known_failures(
        stack.framework.name,
        stack.build.version,
        os=stack.install.os,
        cuda=stack.needs.cuda,
        is_published=stack.framework.is_published(stack.install),
    )


def _finding(stack: Stack, row: Row, evidence: str, fix: Fix) -> Finding:
    return finding(
        row["status"],
        row["cause"],
        f"{stack.title}: {row['summary']}",
        evidence=[evidence, how_known(row)],
        symptom=row["symptom"],
        fix=fix,
    )
