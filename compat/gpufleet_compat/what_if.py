"""A change that has not been made: edit a Snapshot, judge it, compare."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from packaging.specifiers import SpecifierSet

from gpufleet_compat import nvidia
from gpufleet_compat.changes import Judged, changed_verdicts
from gpufleet_compat.described import files
from gpufleet_compat.described.description import NONE, version_of
from gpufleet_compat.described.environment import install
from gpufleet_compat.described.packages import Wanted, parse_packages
from gpufleet_compat.described.resolve import Resolver
from gpufleet_compat.described.snapshot import driver_of
from gpufleet_compat.gpu_names import model_named
from gpufleet_compat.host_library_edits import change_cudnn, change_toolkit
from gpufleet_compat.machine import Machine, all_folders, machines
from gpufleet_compat.naming import environment_name
from gpufleet_compat.verdicts import host_findings
from gpufleet_compat.versions import agree, dotted, numbers, satisfies
from gpufleet_compat.vocabulary import WORKING, newly_fails
from gpufleet_proto import paths
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, Site, Snapshot
from gpufleet_proto.fleet_pb2 import Edit
from gpufleet_proto.verdicts_pb2 import Verdict

_VERSION_FIELDS = {
    "driver": "driver",
    "cuda": "cuda",
    "remove_cuda": "cuda",
    "cudnn": "cudnn",
    "remove_cudnn": "cudnn",
}


class WhatIf:
    """Raises InputError for an edit that makes no sense."""

    def __init__(self, edits: Sequence[Edit]) -> None:
        self._edits = [Edit.FromString(edit.SerializeToString()) for edit in edits]
        for edit in self._edits:
            for field, kind in _VERSION_FIELDS.items():
                if getattr(edit, field):
                    setattr(edit, field, version_of(kind, getattr(edit, field)))
            if NONE in (edit.cuda, edit.cudnn, edit.remove_cuda, edit.remove_cudnn):
                raise InputError(
                    "To take one away, name its version with --remove-cuda or --remove-cudnn."
                )
            model = model_named(edit.gpu) if edit.gpu else None
            if model and len(model.capabilities) > 1:
                raise InputError(
                    f"{model.name} was sold with different chips. Name a model with just one."
                )
            if edit.environments and not edit.packages:
                raise InputError("--environment says where packages would go. Give --packages too.")
            for choice in _resolver(edit, "linux", None).choices():
                if not choice.row:
                    raise InputError(f"{choice.doubt}, so its effect cannot be told.")

    def effect_on(self, judged: Judged) -> list[Verdict]:
        return changed_verdicts(judged, Judged(self.applied_to(judged.snapshot)))

    def applied_to(self, original: Snapshot) -> Snapshot:
        snapshot = Snapshot()
        snapshot.CopyFrom(original)
        for edit in self._edits:
            if edit.gpu:
                _set_gpus(snapshot, edit.gpu)
            if edit.driver and snapshot.gpus:
                _set_driver(snapshot, edit.driver)
            if edit.remove_cuda or edit.cuda:
                change_toolkit(snapshot, edit.remove_cuda, edit.cuda)
            if edit.remove_cudnn or edit.cudnn:
                change_cudnn(snapshot, edit.remove_cudnn, edit.cudnn)
            for environment in snapshot.environments if edit.packages else ():
                _install_packages(environment, edit, Machine(snapshot, None).os)
        return snapshot


def safe_branches(judged: Judged) -> list[int]:
    """The driver branches under which every GPU runs, and all that works now still would.

    Where the driver itself has failed nothing works now, so the branches that mend most are given.
    """
    snapshot = judged.snapshot
    outcomes = {}
    for branch in nvidia.branches(verified_only=True):
        after = Judged(WhatIf([Edit(driver=str(branch))]).applied_to(snapshot))
        breaks = any(map(newly_fails, changed_verdicts(judged, after)))
        if not breaks and not _driver_fails(after.snapshot):
            outcomes[branch] = sum(verdict.status in WORKING for verdict in after.verdicts)
    enough = max(outcomes.values(), default=0) if _driver_fails(snapshot) else 0
    return [branch for branch, working in outcomes.items() if working >= enough]


def _driver_fails(snapshot: Snapshot) -> bool:
    findings = (found for machine in machines(snapshot) for found in host_findings(machine))
    return any(found.cause.startswith("driver-") for found in findings)


def _set_gpus(snapshot: Snapshot, name: str) -> None:
    model = model_named(name)
    for gpu in snapshot.gpus:
        gpu.name, gpu.compute_capability = model.name, model.capabilities[0]
        gpu.listed_by_nvml, gpu.lost = True, False
        gpu.probe.CopyFrom(files.READ)


def _set_driver(snapshot: Snapshot, version: str) -> None:
    """As it would be after the restart that loads it."""
    old = snapshot.driver.library_version
    snapshot.driver.CopyFrom(driver_of(version, None))
    for gpu in snapshot.gpus:
        if gpu.bound_to != "vfio-pci" and not gpu.lost:
            gpu.listed_by_nvml, gpu.bound_to = True, "nvidia"
    for library in [
        *snapshot.system.cache,
        *(one for folder in all_folders(snapshot) for one in folder.libraries),
    ]:
        if nvidia.library_of(library.name) == "cuda" and agree(library.version, old):
            library.version = version


def _resolver(edit: Edit, os: str, python: str | None) -> Resolver:
    return Resolver(
        {one.name: one for one in parse_packages(list(edit.packages), os, python)}, os, python
    )


def _install_packages(environment: Environment, edit: Edit, os: str) -> None:
    site = next((one for one in environment.sites if one.role == Site.OWN), None)
    if not site or not environment.python_version:
        return
    resolver = _resolver(edit, os, environment.python_version)
    has = {build.framework for one in environment.sites for build in one.builds}
    # PyTorch always brings NVIDIA's packages, over those that a neighbour relies on.
    choices = [
        replace(one, with_cuda=one.with_cuda or one.framework == "torch")
        for one in resolver.choices()
    ]
    if edit.environments:
        names = (environment.path, environment_name(environment.path))
        patterns = list(edit.environments)
        if os == "windows":
            names = (paths.key(names[0]), names[1].lower())
            patterns = [one.replace("\\", "/").lower() for one in patterns]
        is_meant = any(fnmatchcase(name, one) for name in names for one in patterns)
    else:
        is_meant = not choices or any(choice.framework in has for choice in choices)
    if is_meant:
        installed = {package.name: package.version for package in site.packages}
        wanted = {name: _pinned(one, installed.get(name)) for name, one in resolver.wanted.items()}
        install(environment, site, choices, wanted, os)


def _pinned(wanted: Wanted, installed: str | None) -> Wanted:
    """pip keeps what suits a range. Otherwise the range's upper end stands for its choice, or
    else its lower one."""
    if wanted.version or not wanted.bounds:
        return wanted
    if installed and satisfies(installed, wanted.bounds):
        return replace(wanted, bounds="")
    ends = {one.operator: numbers(one.version) for one in SpecifierSet(wanted.bounds)}
    if below := ends.get("<"):
        *major, last = below[: max(i for i, part in enumerate(below) if part or not i) + 1]
        version = (*major, max(last - 1, 0), 99)
    else:
        version = next((ends[one] for one in ("<=", "==", "~=", ">=", ">") if one in ends), ())
    return replace(wanted, version=dotted(version), bounds="")
