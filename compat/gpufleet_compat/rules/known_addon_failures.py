"""The table of add-ons' failures that only their Python code shows, as findings."""

from collections.abc import Iterator

from gpufleet_compat.addon import Addon
from gpufleet_compat.catalogue.addon_fit import (
    cuda_of,
    cuda_of_variant,
    fitting_release,
    release_of,
)
from gpufleet_compat.catalogue.data_files import Row
from gpufleet_compat.catalogue.known_failures import addon_failures, concerns_gpu, how_known
from gpufleet_compat.fixes import steps
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_compat.model.requirements import parse_requirements, requirement
from gpufleet_compat.model.versions import release_tuple, satisfies
from gpufleet_proto.facts_pb2 import Probe
from gpufleet_proto.verdicts_pb2 import Finding


def known_package_clashes(addon: Addon) -> Iterator[Finding]:
    for row in _rows(addon):
        if "package" in row and _has(addon, row["package"]):
            name = requirement(row["package"]).name
            yield _finding(addon, row, _stated(addon, name), _install(addon, row["install"]))
        elif "without" in row and _lacks(addon, row["without"]):
            why = f"{row['without']} is not {'listed' if addon.is_described else 'installed'}."
            yield _finding(addon, row, why, _install(addon, _fitting(addon, row["without"])))
        elif "enforces" in row:
            yield from _enforced_bounds(addon, row)
        elif "same_cuda" in row:
            yield from _same_cuda(addon, row)


def known_gpu_failures(addon: Addon, host_gpu: HostGpu) -> Iterator[Finding]:
    for row in _rows(addon):
        if concerns_gpu(row, host_gpu.capability):
            card = f"{host_gpu.gpu_name} has compute capability {host_gpu.capability}."
            yield _finding(addon, row, card, Fix(row["advice"]))


def _rows(addon: Addon) -> Iterator[Row]:
    for row in addon_failures(addon.name, addon.package.version):
        name, _, value = row.get("unless_variable", "").partition("=")
        is_spared = name and addon.launch.variables.get(name) == value
        if not is_spared and all(_has(addon, other) for other in row.get("beside", ())):
            yield row


def _enforced_bounds(addon: Addon, row: Row) -> Iterator[Finding]:
    """Report the declared requirements that the package checks when it is imported."""
    for required in parse_requirements(addon.package.requires):
        if required.name in row["enforces"] and not required.marker:
            version = _version(addon, required.name)
            if release_tuple(version) and not satisfies(version, str(required.specifier)):
                wanted = f"{required.name}{required.specifier}"
                why = f"{_stated(addon, required.name)} {addon.title} requires {wanted}."
                yield _finding(addon, row, why, _install(addon, wanted))


def _same_cuda(addon: Addon, row: Row) -> Iterator[Finding]:
    """Report a companion whose CUDA differs in its first `same_cuda` numbers. 0 is for none."""
    stack, (version, _, variant) = addon.stack, addon.package.version.partition("+")
    if not (stack and stack.build.uses_cuda) or stack.install.conda_package:
        return
    on_pypi = None
    if not variant and addon.os == "linux" and not steps.is_condas(addon.environment, addon.name):
        is_from_source = addon.package.build.startswith("linux_") or "aarch" in addon.package.build
        on_pypi = None if is_from_source else release_of(addon.name, version, addon.os)
    own, parts = cuda_of(on_pypi) if on_pypi else cuda_of_variant(variant), row["same_cuda"]
    theirs = release_tuple(stack.needs.cuda or "")
    differs = own and len(theirs) >= parts and release_tuple(own)[:parts] != theirs[:parts]
    if differs if parts else variant == "cpu":
        built_for = f"CUDA {own}" if own else "the CPU"
        why = f"It is built for {built_for}, and {stack.title} for CUDA {stack.needs.cuda}."
        wanted = _fitting(addon, addon.name)
        index = stack.framework.index_arguments(wanted)[-1:]
        step = steps.install(wanted, index="".join(index))
        yield _finding(addon, row, why, steps.fix(addon.environment, f"Install {wanted}.", step))


def _version(addon: Addon, name: str) -> str:
    """Return a package's version, or "" if it is absent or assumed to suit."""
    builds = (build for build in addon.imports.builds() if build.framework == name)
    found = next(builds, None) or addon.imports.package(name)
    return found.version if found else ""


def _has(addon: Addon, text: str) -> bool:
    required = requirement(text)
    return satisfies(_version(addon, required.name), str(required.specifier))


def _lacks(addon: Addon, name: str) -> bool:
    all_read = all(site.probe.state == Probe.READ for site in addon.imports.sites)
    return all_read and not addon.imports.package(name)


def _stated(addon: Addon, name: str) -> str:
    verb = "The stack has" if addon.is_described else "Python imports"
    return f"{verb} {name} {_version(addon, name)}."


def _fitting(addon: Addon, name: str) -> str:
    """Return a requirement for the release of `name` that suits the framework, or else the name."""
    python = addon.environment.python_version or None
    for build in addon.imports.builds():
        version = build.version.partition("+")[0]
        version += f"+cu{build.cuda_version.replace('.', '')}" if build.cuda_version else ""
        if wanted := fitting_release(name, build.framework, version, python, addon.os):
            return wanted
    return name


def _install(addon: Addon, wanted: str) -> Fix:
    return steps.fix(addon.environment, f"Install {wanted}.", steps.install(wanted))


def _finding(addon: Addon, row: Row, evidence: str, fix: Fix) -> Finding:
    return finding(
        row.get("status", "broken"),
        row.get("cause", "package-conflict"),
        f"{addon.title}: {row['summary']}",
        evidence=[evidence, how_known(row)],
        symptom=row["symptom"],
        fix=fix,
    )
