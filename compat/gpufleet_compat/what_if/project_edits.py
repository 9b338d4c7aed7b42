"""The edits to a project's requirements that are worth judging, smallest first."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpufleet_compat.catalogue import gpu_code, nvidia
from gpufleet_compat.catalogue.addon_fit import companions, fitting_release
from gpufleet_compat.catalogue.published_builds import PublishedBuild, published, releases, series
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.described.builds.declared import declared_ranges
from gpufleet_compat.described.facts.environment import has_rules
from gpufleet_compat.described.requirements.merging import merge
from gpufleet_compat.described.requirements.ranges import can_be_met
from gpufleet_compat.described.text.drafts import Draft
from gpufleet_compat.described.text.mentions import Project
from gpufleet_compat.described.text.pyproject import name_in
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.frameworks.images import image_named, with_build, with_older_cuda
from gpufleet_compat.model.package_spec import CONDA_CUDAS, PackageSpec
from gpufleet_compat.model.versions import (
    dotted,
    intersect_ranges,
    is_older,
    minor_of,
    release_tuple,
    tagged,
)
from gpufleet_proto.verdicts_pb2 import Finding

MAX_BUILDS_TRIED = 12
# What `pip freeze` lists with a framework, and its next release wants in another version.
_PINNED_WITH_IT = re.compile(
    r"cuda-(?:toolkit|bindings)|triton|sympy|tensorboard|tensorflow-estimator"
)


class Machine(NamedTuple):
    """A GPU on which the project should run. What is empty is assumed to suit."""

    os: str
    capability: str
    driver: str


def candidate_drafts(
    project: Project,
    builds: Sequence[ResolvedBuild],
    faults: Sequence[Finding],
    machines: Collection[Machine],
    os: str,
) -> Iterator[Draft]:
    """Yield changes, smallest first: those that keep the frameworks, then the nearest builds."""
    wanted = merge(project.lines, os, None).wanted
    if not builds:
        return
    anchors = {
        build.framework: next(filter(FRAMEWORKS[build.framework].owns, wanted), build.framework)
        for build in builds
    }
    kept = Draft(project, anchors[builds[0].framework])
    image = image_named(project.lines.base_image)
    drivers = {machine.driver for machine in machines if machine.driver}
    newest = max(filter(None, map(nvidia.newest_cuda, drivers)), key=release_tuple, default="")
    if newest and is_older(newest, image.demands_cuda or "0"):
        if older := with_older_cuda(image.name, newest):
            kept = replace(kept, replacements={image.name: older})
            yield kept
    yield with_fixes_of(kept, faults)
    for name in wanted:
        if has_rules(name) and wanted[name].specifier:
            yield kept.requiring({name: name})
    options = [(build, _to_try(_other_builds(build, project, machines, os))) for build in builds]
    for rank in range(max(len(rows) for _, rows in options)):
        every = kept
        for build, rows in options:
            if rank < len(rows):
                alone = replace(kept, anchor=anchors[build.framework])
                yield _switched(alone, build, rows[rank], wanted, os)
                every = _switched(every, build, rows[rank], wanted, os)
        if len(options) > 1:
            yield every


def with_fixes_of(draft: Draft, findings: Sequence[Finding]) -> Draft:
    """Return the draft with the other packages that these findings' own fixes would install."""
    asked = {
        name_in(text): text
        for finding in findings
        for step in finding.steps
        if step.action == "install" and not step.index
        for text in step.packages
        if not step.conda or draft.project.mentions(name_in(text))
    }
    # A framework's build is chosen with its companions, and brings NVIDIA's wheels by itself.
    if any(framework.owns(name) for framework in FRAMEWORKS.values() for name in asked):
        return draft
    is_known = draft.project.mentions
    return draft.requiring({k: v for k, v in asked.items() if "nvidia-" not in k or is_known(k)})


def _other_builds(
    build: ResolvedBuild, project: Project, machines: Collection[Machine], os: str
) -> list[PublishedBuild]:
    """Return a build of each series and CUDA that some machine could run, nearest first."""
    framework = FRAMEWORKS[build.framework]
    now = (*release_tuple(build.version), 0, 0, 0)[:3]
    rows = {}
    for distribution in framework.gpu_distributions:
        for row in releases(distribution, os):
            if not row.was_read and series(row.version) == series(dotted(now)):
                # One documented row stands for every patch of its release.
                row = replace(row, version=dotted(now))
            if row.cuda and framework.is_worth_suggesting(row):
                if any(_could_run(row, machine) for machine in machines):
                    is_same = release_tuple(row.version) == now
                    rows[series(row.version), minor_of(row.cuda), is_same] = row

    def distance(row: PublishedBuild) -> tuple[object, ...]:
        major, minor, patch = (*release_tuple(row.version), 0, 0)[:3]
        apart = abs((major - now[0]) * 100 + minor - now[1])
        is_other = (major, minor, patch) != now
        needs_python = bool(_other_python(row, project.python, os))
        return (
            needs_python,
            is_other,
            apart,
            not row.was_read,
            -patch,
            minor < now[1],
            -float(minor_of(row.cuda)),
        )

    return sorted(rows.values(), key=distance)


def _to_try(rows: Sequence[PublishedBuild]) -> list[PublishedBuild]:
    """Return the nearest builds, then the nearest for each other CUDA, which a host may have."""
    tried = list(rows[:MAX_BUILDS_TRIED])
    for row in rows[MAX_BUILDS_TRIED:]:
        if all(minor_of(row.cuda) != minor_of(earlier.cuda) for earlier in tried):
            tried.append(row)
    return tried


def _could_run(row: PublishedBuild, machine: Machine) -> bool:
    """Rule a build out cheaply, so that the few that are judged are likely ones."""
    minimum = nvidia.minimum_driver(row.cuda, "linux" if machine.os == "linux" else "windows")
    if machine.driver and (not minimum or is_older(machine.driver, minimum)):
        return False
    capability = machine.capability
    return not capability or gpu_code.fit(capability, row.sass, row.ptx, row.cuda) == "machine-code"


def _other_python(row: PublishedBuild, python: str | None, os: str) -> str:
    """Return the nearest Python that a build has a wheel for, or "" if `python` will do."""
    pythons = row.pythons or (published(row.distribution, row.version, os) or row).pythons
    if not python or not pythons or minor_of(python) in pythons:
        return ""
    return pythons[0] if is_older(python, pythons[0]) else pythons[-1]


def _switched(
    draft: Draft, build: ResolvedBuild, row: PublishedBuild, wanted: dict[str, PackageSpec], os: str
) -> Draft:
    """Return the draft with this build, and with all that must move together with it."""
    project, framework = draft.project, FRAMEWORKS[build.framework]
    if not project.mentions(draft.anchor):
        image = project.lines.base_image
        other = with_build(image, row)
        return replace(draft, replacements={image: other}) if other else draft
    requirement, *options = framework.pip_arguments(row)
    index = options[-1] if options else ""
    if not index and any(spec.indexes for spec in wanted.values()) and framework.states_variant:
        # The project's index would be asked for it, and must have it.
        index = "".join(framework.index_arguments(f"+{row.variant}")[-1:])
    parts = [name for name in wanted if framework.owns(name)]
    changes = dict.fromkeys(parts, "")
    # The new requirement takes the place of the old one, even under another name.
    changes[name_in(requirement) if name_in(requirement) in parts else parts[0]] = requirement
    version = tagged(row.version, row.variant if index else None)
    for name in companions(framework.name, [name for name in wanted if name not in parts]):
        is_from_index = bool(index) and name in framework.companions
        if wanted[name].specifier or is_from_index or wanted[name].conda_build is not None:
            changes[name] = fitting_release(name, framework.name, version, None, os) or name
    by_pip = frozenset(changes)
    declared = declared_ranges(row, os, project.python, ())
    old = build.row and published(build.row.distribution, build.row.version, "linux")
    wheels = {
        _any_cuda(name_in(text)) for text in (old.requires if old else ()) if "nvidia-" in text
    }
    for name, spec in wanted.items():
        is_condas_cuda = name in (*CONDA_CUDAS, "cudnn", framework.conda_cpu_package)
        if is_condas_cuda or _any_cuda(name) in wheels:
            changes[name] = ""
        elif name not in changes and spec.specifier:
            is_excluded = not can_be_met(intersect_ranges(spec.specifier, declared.get(name, "")))
            if is_excluded or (spec.is_pinned and _PINNED_WITH_IT.fullmatch(name)):
                changes[name] = name
    if (python := _other_python(row, project.python, os)) and project.mentions("python"):
        changes["python"] = f"python=={python}.*"
    return replace(
        draft.requiring(changes), by_pip=draft.by_pip | by_pip, index=index or draft.index
    )


def _any_cuda(name: str) -> str:
    return re.sub(r"-cu\d+$", "", name)
