"""A Snapshot of a machine that matches a description, and the verdicts on it."""

from collections.abc import Iterator
from dataclasses import replace

from gpufleet_compat.described.ambiguity import across_chips, across_releases
from gpufleet_compat.described.description import CPU_FLAGS, NONE, Description
from gpufleet_compat.described.installation import Installation, resolve
from gpufleet_compat.described.known_releases import is_far_beyond_catalogue
from gpufleet_compat.described.notices import add_findings, findings_on_list, findings_on_python
from gpufleet_compat.described.synthetic_facts import READ
from gpufleet_compat.described.system import STATED, system_of
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.loader.glibc import LIBRARY_PATH
from gpufleet_compat.model.findings import Fix, finding, fix_of, unknown
from gpufleet_compat.model.status import WORKING
from gpufleet_compat.model.versions import prefix_matches
from gpufleet_proto.facts_pb2 import Driver, Gpu, Probe, Site, Snapshot, VariableSource
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

DESCRIBED = "described"

_ASSUMED = Probe(state=Probe.ASSUMED)
_SITE = "/site-packages"


def judge_description(description: Description) -> list[Verdict]:
    installation = _installation(description)
    capabilities = description.gpu.capabilities if description.gpu else ("",)
    by_chip = [_judge_on_chip(description, installation, chip) for chip in capabilities]
    verdicts = [across_chips(readings) for readings in zip(*by_chip, strict=True)]
    not_judged = _not_judged(description, installation)
    on_all = [
        *findings_on_list(installation),
        *_beyond_the_catalogue(description),
        *_beyond_the_rules(description, installation),
    ]
    for verdict in verdicts:
        if verdict.framework == "tensorflow" and verdict.status in WORKING:
            verdict.findings.extend(
                _relies_on_system_cuda(description, installation, capabilities[-1])
            )
        verdict.not_judged.extend(not_judged)
        add_findings(verdict, [*on_all, *findings_on_python(installation, verdict.framework)])
    return verdicts


def _installation(description: Description, *, nightly_is_early: bool = False) -> Installation:
    os = "windows" if description.os == "windows" else "linux"
    found = resolve(description.lines, os, description.python, nightly_is_early=nightly_is_early)
    # conda's CUDA and cuDNN have become the keys of those names, which a flag may have replaced.
    return replace(found, libraries={})


def _judge_on_chip(
    description: Description, installation: Installation, capability: str
) -> list[Verdict]:
    verdicts = judge(snapshot_of(description, installation, capability))
    if not any(choice.build_is_assumed for choice in installation.choices):
        return verdicts
    early = _installation(description, nightly_is_early=True)
    if early.choices == installation.choices:
        return verdicts
    return list(map(across_releases, judge(snapshot_of(description, early, capability)), verdicts))


def _not_judged(description: Description, installation: Installation) -> list[str]:
    """With no framework, no rule reads the other packages or the keys on software."""
    if installation.choices:
        return installation.not_judged
    keys = [key for key in ("cuda", "cudnn", "python", "cpu_lacks") if getattr(description, key)]
    return list(dict.fromkeys([*keys, *installation.packages, *installation.not_judged]))


def _beyond_the_catalogue(description: Description) -> Iterator[Finding]:
    for key in ("driver", "kernel_module", "cuda", "cudnn"):
        if (version := getattr(description, key)) and is_far_beyond_catalogue(key, version):
            yield unknown(
                f"'{key}' is {version}, which is far newer than any in the catalogue.",
                fix=Fix("Check that version. If it is right, upgrade gpufleet."),
            )


def _beyond_the_rules(description: Description, installation: Installation) -> Iterator[Finding]:
    if installation.choices:
        architecture = description.machine.host.architecture if description.machine else ""
        if architecture not in ("", "x86_64"):
            yield unknown(
                f"The catalogue's builds are for x86_64, and this machine is {architecture}.",
                fix=Fix("Install the packages, and run gpufleet check on that environment."),
            )
        return
    names_cuda = any(
        version not in (None, NONE) for version in (description.cuda, description.cudnn)
    )
    names_hardware = bool(
        description.gpu or description.driver or description.kernel_module or description.machine
    )
    if installation.gaps:
        return
    if description.lines or names_cuda:
        summary = "Packages, CUDA and cuDNN are judged only with a framework, and none is named."
        yield unknown(summary, fix=Fix("Name TensorFlow, PyTorch or JAX too."))
    elif description.has_gpu and not names_hardware:
        yield unknown("Nothing was judged.", fix=Fix("Name a GPU, a driver or a framework."))


def _relies_on_system_cuda(
    description: Description, installation: Installation, capability: str
) -> list[Finding]:
    """Whoever asks for [and-cuda] expects to need no other CUDA, yet one is assumed for them."""
    asks = any(c.framework == "tensorflow" and c.with_cuda for c in installation.choices)
    if description.cuda or not asks:
        return []
    alone = judge(snapshot_of(replace(description, cuda=NONE), installation, capability))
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


def snapshot_of(description: Description, installation: Installation, capability: str) -> Snapshot:
    snapshot = Snapshot(environments_probe=READ)
    snapshot.MergeFrom(description.machine or _described_machine(description, capability))
    choices = installation.choices
    if choices:
        environment = snapshot.environments.add(path=DESCRIBED, kind=DESCRIBED, probe=READ)
        environment.python_version = description.python or ""
        installation.apply_to(environment, environment.sites.add(path=_SITE, role=Site.OWN))
        environment.variable_sources.add(
            kind=VariableSource.LOGIN, variables={LIBRARY_PATH: STATED}
        )
    builds = [choice.row for choice in choices if choice.row and choice.row.cuda]
    # A list that names the wrong cuDNN has not left it out, so no suitable one is assumed.
    cudnn = description.cudnn or (NONE if installation.without_their_cudnn else None)
    snapshot.system.CopyFrom(system_of(description.cuda, cudnn, builds, installation.os))
    snapshot.assumed.extend(_left_out(description, installation))
    return snapshot


def _described_machine(description: Description, capability: str) -> Snapshot:
    snapshot = Snapshot(driver=driver_of(description.driver, description.kernel_module))
    host = snapshot.host
    host.name, host.os, host.architecture = DESCRIBED, description.os or "linux", "x86_64"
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
    elif kernel_module and not prefix_matches(version, kernel_module):
        driver.nvml, driver.module_version = Driver.VERSION_MISMATCH, kernel_module
    return driver


def _left_out(description: Description, installation: Installation) -> list[str]:
    keys = [] if description.machine else ["os", *["gpu"] * description.has_gpu, "driver"]
    keys += ["cuda", "cudnn", "python"] if installation.choices else []
    return [key for key in keys if getattr(description, key) is None] + installation.assumed
