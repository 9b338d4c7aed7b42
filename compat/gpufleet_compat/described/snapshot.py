"""A Snapshot of a machine that matches a description, and the verdicts on it."""

from dataclasses import replace

from gpufleet_compat.described.choice import Choice
from gpufleet_compat.described.description import CPU_FLAGS, NONE, Description
from gpufleet_compat.described.environment import install
from gpufleet_compat.described.files import READ
from gpufleet_compat.described.readings import across_chips, across_releases
from gpufleet_compat.described.resolve import Resolver
from gpufleet_compat.described.system import STATED, system_of
from gpufleet_compat.findings import Fix, finding, fix_of
from gpufleet_compat.judge import judge
from gpufleet_compat.loader import LIBRARY_PATH
from gpufleet_compat.machine import Machine
from gpufleet_compat.versions import agree, older
from gpufleet_compat.vocabulary import WORKING
from gpufleet_proto.facts_pb2 import Driver, Gpu, Probe, Site, Snapshot, VariableSource
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

_ASSUMED = Probe(state=Probe.ASSUMED)
_SITE = "/site-packages"


def judge_description(description: Description) -> list[Verdict]:
    capabilities = description.gpu.capabilities if description.gpu else ("",)
    by_chip = [_judge_on_chip(description, capability) for capability in capabilities]
    verdicts = [across_chips(readings) for readings in zip(*by_chip, strict=True)]
    for verdict in verdicts:
        verdict.findings.extend(_no_wheel_for_python(verdict, description.python))
        if verdict.framework == "tensorflow" and verdict.status in WORKING:
            verdict.findings.extend(_relies_on_system_cuda(description, capabilities[-1]))
    return verdicts


def _judge_on_chip(description: Description, capability: str) -> list[Verdict]:
    verdicts = judge(snapshot_of(description, capability))
    if not any(one.is_nightly for one in description.packages):
        return verdicts
    earlier = judge(snapshot_of(description, capability, nightly_is_early=True))
    return list(map(across_releases, earlier, verdicts))


def _no_wheel_for_python(verdict: Verdict, python: str | None) -> list[Finding]:
    """Only a notice: whoever describes it may have it from conda, or from source."""
    supported = verdict.would_work.get("python", "")
    oldest, _, newest = supported.partition(" to ")
    if not python or not (older(python, oldest) or older(newest, python)):
        return []
    return [
        finding(
            "ok",
            "package-conflict",
            f"pip has no wheel of it for Python {python}. The verdict assumes that you have one.",
            evidence=[f"Its wheels are for Python {supported}."],
            symptom="No matching distribution found",
            fix=Fix(f"Use Python {newest}."),
        )
    ]


def _relies_on_system_cuda(description: Description, capability: str) -> list[Finding]:
    """Whoever asks for [and-cuda] expects to need no other CUDA, yet one is assumed for them."""
    if description.cuda or not any("and-cuda" in one.extras for one in description.packages):
        return []
    alone = judge(snapshot_of(replace(description, cuda=NONE), capability))
    return [
        finding(
            "ok",
            "cuda-missing",
            "It does not find all that [and-cuda] should give it. It works only with a CUDA on "
            "the library path, which is assumed here.",
            evidence=found.evidence,
            symptom=found.symptom,
            fix=fix_of(found),
        )
        for verdict in alone
        for found in verdict.findings
        if (verdict.framework, found.cause) == ("tensorflow", "cuda-missing")
    ]


def snapshot_of(
    description: Description, capability: str, *, nightly_is_early: bool = False
) -> Snapshot:
    snapshot = Snapshot(
        environments_probe=READ, driver=driver_of(description.driver, description.kernel_module)
    )
    host = snapshot.host
    host.name, host.os, host.architecture = "described", description.os or "linux", "x86_64"
    if description.cpu_lacks is not None:
        lacks = {*description.cpu_lacks, *(CPU_FLAGS[2:] if "avx" in description.cpu_lacks else ())}
        host.cpu_flags.extend(flag for flag in CPU_FLAGS if flag not in lacks)
        host.cpu_flags_probe.CopyFrom(READ)
    snapshot.gpus_probe.state = Probe.READ if description.has_gpu else Probe.ABSENT
    if description.gpu:
        snapshot.gpus.add(
            probe=READ,
            name=description.gpu.name,
            compute_capability=capability,
            listed_by_nvml=True,
        )
    elif description.has_gpu:
        snapshot.gpus.append(Gpu(probe=_ASSUMED, listed_by_nvml=True))

    os = Machine(snapshot, None).os
    wanted = {one.name: one for one in description.packages}
    choices = Resolver(wanted, os, description.python, nightly_is_early).choices()
    if choices:
        environment = snapshot.environments.add(path="described", kind="described", probe=READ)
        environment.python_version = description.python or ""
        install(environment, environment.sites.add(path=_SITE, role=Site.OWN), choices, wanted, os)
        environment.variable_sources.add(
            kind=VariableSource.LOGIN, variables={LIBRARY_PATH: STATED}
        )
    builds = [choice.row for choice in choices if choice.row and choice.row.cuda]
    snapshot.system.CopyFrom(system_of(description.cuda, description.cudnn, builds, os))
    snapshot.assumed.extend(_left_out(description, choices))
    return snapshot


def driver_of(version: str | None, kernel_module: str | None) -> Driver:
    version = version or (kernel_module if kernel_module != NONE else None)
    if version == NONE:
        return Driver(probe=Probe(state=Probe.ABSENT), nvml=Driver.LIBRARY_NOT_FOUND)
    driver = Driver(probe=READ, nvml=Driver.ANSWERED, library_version=version, libcuda_probe=READ)
    if kernel_module == NONE:
        driver.nvml = Driver.DRIVER_NOT_LOADED
    elif not version:
        driver.probe.CopyFrom(_ASSUMED)
    elif kernel_module and not agree(version, kernel_module):
        driver.nvml, driver.module_version = Driver.VERSION_MISMATCH, kernel_module
    return driver


def _left_out(description: Description, choices: list[Choice]) -> list[str]:
    keys = ["os", "gpu", "driver", *(["cuda", "cudnn", "python"] if choices else [])]
    left_out = [key for key in keys if getattr(description, key) is None]
    versions = [f"{one.framework} version" for one in choices if one.version_is_assumed]
    builds = [f"{one.framework} build" for one in choices if one.build_is_assumed]
    return [key for key in left_out if key != "gpu" or description.has_gpu] + versions + builds
