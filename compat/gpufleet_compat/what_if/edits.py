"""Applies edits to a Snapshot, and predicts which verdicts change."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from gpufleet_compat.described.installation import resolve
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.diff.snapshots import JudgedSnapshot, changed_verdicts, key_of, with_was
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.environment_names import environment_name
from gpufleet_compat.model.status import WORKING
from gpufleet_compat.what_if.cuda_edits import change_cudnn, change_toolkit
from gpufleet_compat.what_if.driver_edits import change_driver, replace_gpus
from gpufleet_compat.what_if.edit_parser import SINGLE_FIELDS, ParsedEdit, parse_edit
from gpufleet_compat.what_if.linked_addons import add_missing_symbols, linked_to_replaced
from gpufleet_compat.what_if.module_edits import change_module
from gpufleet_proto import paths
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, Probe, Site, Snapshot
from gpufleet_proto.fleet_pb2 import Edit
from gpufleet_proto.images import image_in
from gpufleet_proto.text import abridged
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

# In place of an environment's path: the host itself.
HOST = ""
UNSUITABLE_DRIVER = frozenset({"driver-too-old", "driver-drops-gpu"})


@dataclass
class Edited:
    """A Snapshot with the edits applied."""

    snapshot: Snapshot
    # The environments that the packages are meant for.
    targets: set[str] = field(default_factory=set)
    # By environment, why the packages' effect there is unknown.
    doubts: dict[str, str] = field(default_factory=dict)
    # The releases that were put in, such as "torch 2.7.1".
    releases: set[str] = field(default_factory=set)
    # By environment, the add-ons that link a library that was replaced.
    linked_addons: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Prediction:
    """What the change does to one Snapshot."""

    applies: bool
    # The verdicts that change, each with `was`.
    verdicts: list[Verdict]
    # By environment or HOST, why it could not be judged.
    not_judged: dict[str, str]
    releases: set[str]


class WhatIf:
    """A sequence of edits, applied in order. Raises FieldError for an invalid one."""

    def __init__(self, edits: Sequence[Edit]) -> None:
        self.edits = [parse_edit(edit) for edit in edits]

    def predict(
        self,
        before: JudgedSnapshot,
        *,
        is_named: bool | None = None,
        judge: Callable[[Snapshot], JudgedSnapshot] = JudgedSnapshot,
    ) -> Prediction:
        """Return the edits' effect. `is_named` replaces the matching of environments by path."""
        edited = self.edited(before.snapshot, is_named=is_named)
        applies = edited.snapshot != before.snapshot
        after = judge(edited.snapshot) if applies else before
        is_host_wide = any(
            getattr(parsed.edit, name) for parsed in self.edits for name in SINGLE_FIELDS
        )
        unjudged = not_judged(after, None if is_host_wide else edited.targets) | edited.doubts
        # Of the host, only the GPUs and their driver reach into an image.
        if not any(one.edit.gpu or one.edit.driver or one.edit.module for one in self.edits):
            unjudged = {place: why for place, why in unjudged.items() if not image_in(place)}
        verdicts = differences(before, after)
        verdicts += left_broken(before, after, verdicts)
        for path, names in edited.linked_addons.items():
            judged = (verdict for verdict in after.verdicts if verdict.environment == path)
            broken = {f.distribution for v in judged for f in v.findings if _fails_to_load(f)}
            if in_doubt := [name for name in names if name not in broken]:
                unjudged.setdefault(path, _linked_addons_text(in_doubt))
                verdicts = [v for v in verdicts if v.environment != path or not _heals(v)]
        return Prediction(applies, verdicts, unjudged, edited.releases)

    def applied_to(self, original: Snapshot) -> Snapshot:
        return self.edited(original).snapshot

    def edited(self, original: Snapshot, *, is_named: bool | None = None) -> Edited:
        edited = Edited(Snapshot())
        snapshot = edited.snapshot
        snapshot.CopyFrom(original)
        for parsed in self.edits:
            edit = parsed.edit
            if edit.gpu:
                replace_gpus(snapshot, edit.gpu)
            if edit.driver or edit.module:
                change_driver(snapshot, edit.driver, edit.module)
            if edit.default_module:
                edited.doubts |= change_module(snapshot, "default", edit.default_module)
            if edit.remove_module:
                edited.doubts |= change_module(snapshot, "remove", edit.remove_module)
            if edit.remove_cuda or edit.cuda:
                change_toolkit(snapshot, edit.remove_cuda, edit.cuda)
            if edit.remove_cudnn or edit.cudnn:
                change_cudnn(snapshot, edit.remove_cudnn, edit.cudnn)
            if edit.packages or edit.conda_packages:
                for environment in snapshot.environments:
                    _install(environment, parsed, is_named, edited)
        return edited


def _heals(verdict: Verdict) -> bool:
    return verdict.status in WORKING and verdict.was != "ok"


def _fails_to_load(finding: Finding) -> bool:
    return finding.status in ("broken", "degraded") and finding.component != "gpu"


def _linked_addons_text(names: list[str]) -> str:
    return f"Whether {abridged(names)} would load with the new libraries is not known."


def matches_environment(patterns: Iterable[str], path: str, label: str = "") -> bool:
    """Return True if a pattern fits the path, its short name, or the name that the fleet shows."""
    names = [paths.key(path), environment_name(path), *filter(None, [label])]
    if paths.is_windows(path):
        names = [name.lower() for name in names]
        patterns = (pattern.replace("\\", "/").lower() for pattern in patterns)
    return any(
        name == pattern.rstrip("/") or fnmatchcase(name, pattern.rstrip("/"))
        for pattern in patterns
        for name in names
    )


def differences(before: JudgedSnapshot, after: JudgedSnapshot) -> list[Verdict]:
    """Return the verdicts that change, and those of new frameworks that arrive broken."""
    changed = changed_verdicts(before, after)
    listed = set(map(key_of, changed))
    return changed + [
        with_was(verdict, "none")
        for verdict in after.verdicts
        if verdict.status == "broken"
        and verdict.framework
        and key_of(verdict) not in listed
        and not before.successors(key_of(verdict))
    ]


def left_broken(
    before: JudgedSnapshot, after: JudgedSnapshot, changed: Iterable[Verdict]
) -> list[Verdict]:
    """Return the other verdicts whose faults are gone, but which the driver does not suit.

    A host that waits for a restart has nothing that works, and yet not every driver is safe for it.
    """
    listed, found = set(map(key_of, changed)), []
    for verdict in after.verdicts:
        if (causes := _broken_by(verdict)) & UNSUITABLE_DRIVER and key_of(verdict) not in listed:
            earlier = list(map(_broken_by, before.successors(key_of(verdict))))
            if earlier and all(gone and gone.isdisjoint(causes) for gone in earlier):
                found.append(with_was(verdict, "broken"))
    return found


def _broken_by(verdict: Verdict) -> set[str]:
    return {finding.cause for finding in verdict.findings if finding.status == "broken"}


def not_judged(judged: JudgedSnapshot, only: set[str] | None = None) -> dict[str, str]:
    """Return, by environment or HOST, why its verdict is not known. `only` holds paths."""
    reasons = {
        verdict.environment: verdict.findings[0].summary
        for verdict in judged.verdicts
        if verdict.status == "unknown" and (only is None or verdict.environment in only)
    }
    if judged.snapshot.environments_probe.state not in (Probe.READ, Probe.ABSENT):
        reasons[HOST] = "The host's environments could not all be listed."
    return reasons


def _install(
    environment: Environment, parsed: ParsedEdit, is_named: bool | None, edited: Edited
) -> None:
    """Install the edit's packages, if they are meant for this environment."""
    path, patterns = environment.path, parsed.edit.environments
    if patterns and not (matches_environment(patterns, path) if is_named is None else is_named):
        return
    site = next((site for site in environment.sites if site.role == Site.OWN), None)
    # An unreadable environment may have any framework.
    if Probe.UNREADABLE in (environment.probe.state, site and site.probe.state):
        edited.doubts[path] = "It could not be read."
        return
    installed = {build.framework for site in environment.sites for build in site.builds}

    def is_meant(frameworks: set[str]) -> bool:
        return bool(patterns or not frameworks or installed & frameworks)

    os, python = HostGpu(edited.snapshot, None).os, environment.python_version
    try:
        if not site or not python:
            raise InputError("Its Python, or where packages would go in it, is not known.")
        installation = resolve(PackageLines.of(parsed.edit), os, python, environment)
        installation.require_installable()
    except InputError as error:
        if is_meant(parsed.frameworks):
            edited.doubts[path] = str(error)
        return
    # A line's condition may name a framework for this system or Python alone.
    if not is_meant(installation.frameworks | parsed.frameworks):
        return
    edited.targets.add(path)
    doubts = [doubt for doubt in installation.doubts if doubt not in parsed.doubts]
    if names := [n for n in installation.not_judged if n not in parsed.packages_not_judged]:
        doubts.append(f"What {abridged(names)} would do in it was not judged.")
    if doubts:
        edited.doubts[path] = doubts[0]
    earlier = deepcopy(environment)
    installation.apply_to(environment, site)
    if linked := linked_to_replaced(earlier, environment):
        edited.linked_addons[path] = linked
        add_missing_symbols(environment, linked)
    versions = {
        **installation.libraries,
        **{name: package.release for name, package in installation.packages.items()},
        **{build.framework: build.version for build in installation.builds},
    }
    edited.releases.update(f"{name} {version}" for name, version in versions.items() if version)
