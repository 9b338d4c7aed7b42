"""Whether the framework can be imported at all.

A declared upper bound is not enforced, since many stacks that exceed one work. Those that fail are
rows in the table of known failures.
"""

import re
from collections.abc import Iterator

from packaging.requirements import Requirement

from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.packages import replace_package
from gpufleet_compat.frameworks.install import Conflict
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.requirements import lowest_allowed, parse_requirements
from gpufleet_compat.model.versions import dotted, is_older, minor_of, prefix_matches, release_tuple
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Environment, Package, Probe, Site
from gpufleet_proto.variables import UNKNOWABLE
from gpufleet_proto.verdicts_pb2 import Finding


def _conflict(summary: str, evidence: str, symptom: str, fix: Fix) -> Finding:
    return finding(
        "broken", "package-conflict", summary, evidence=[evidence], symptom=symptom, fix=fix
    )


def _finding_of(stack: Stack, conflict: Conflict) -> Finding:
    removal = [steps.uninstall(*conflict.uninstall)] if conflict.uninstall else []
    fix = steps.fix(stack, conflict.advice, *removal, steps.install(*conflict.install))
    if conflict.symptom is None:
        return unknown(conflict.summary, conflict.evidence, cause="package-conflict", fix=fix)
    return _conflict(conflict.summary, conflict.evidence, conflict.symptom, fix)


def files_are_missing(stack: Stack) -> Finding:
    if conflict := stack.framework.why_absent(stack.install):
        return _finding_of(stack, conflict)
    return _conflict(
        f"{stack.title} is only half installed.",
        f"Its record is there, but {stack.build.probe.detail}.",
        f"ModuleNotFoundError or AttributeError on import {stack.framework.name}",
        steps.fix(stack, "Install it again.", steps.reinstall_framework(stack)),
    )


def interpreter_is_there(stack: Stack, _host_gpu: HostGpu) -> Iterator[Finding]:
    return interpreter_findings(stack.environment, stack.install.os, stack.framework.name)


def interpreter_findings(environment: Environment, os: str, module: str) -> Iterator[Finding]:
    """Report a Python that is gone or replaced. `module` is one that it could then not import."""
    interpreter = environment.interpreter
    made_for = minor_of(environment.python_version)
    actual = re.search(r"/python(\d\.\d+)t?$", interpreter.real_path)
    link = f"{interpreter.path} leads to {interpreter.real_path}"
    recreate = Fix(f"Install Python {made_for} again, or make the environment anew.")
    if interpreter.probe.state == Probe.ABSENT:
        why = f"{link}, which is not there."
        yield _conflict("Its Python is gone.", why, "python: No such file or directory", recreate)
    elif interpreter.probe.state == Probe.UNREADABLE and os != "windows":
        yield unknown("Its Python could not be read.", f"{interpreter.probe.detail}.", fix=TRY_IT)
    elif actual and not made_for:
        yield unknown("Which Python it was made for is not known.", f"{link}.", fix=TRY_IT)
    elif actual and not prefix_matches(actual[1], made_for):
        yield _conflict(
            f"It was made for Python {made_for}, which has become {actual[1]}.",
            f"{link}.",
            f"ModuleNotFoundError: No module named '{module}'",
            recreate,
        )


def _imports_are_known(stack: Stack) -> Iterator[Finding]:
    """Report doubt about which copy of a package Python finds first, or about its version."""
    imports, build = stack.install.imports, stack.build
    if unread := _unread_imports(stack):
        summary = f"Which packages {stack.title} imports is not known."
        yield unknown(summary, *unread, cause="package-conflict", fix=TRY_IT)
    # A package from the catalogue has no version where pip would choose one that suits.
    needed = stack.framework.imports
    packages = filter(None, map(imports.package, (*needed, "ml-dtypes") if needed else ()))
    unstated = [p.name for p in packages if p.version and not release_tuple(p.version)]
    for name in unstated if release_tuple(build.version) else [build.distribution]:
        why = "Neither its record nor its code states one."
        summary = f"The version of {name} is not known."
        yield unknown(summary, why, cause="package-conflict", fix=Fix("Install it again."))


def _unread_imports(stack: Stack) -> list[str]:
    """Return what was not read of the import path, up to where all that it needs is found."""
    unread, sought = [], {*stack.framework.imports}
    if UNKNOWABLE in stack.launch.variables.get("PYTHONPATH", ""):
        origin = stack.launch.last_to_set("PYTHONPATH")
        unread.append(f"{origin} sets PYTHONPATH in a way that only running can tell.")
    has_build = False
    for site in stack.install.imports.sites:
        if site.probe.state != Probe.READ:
            unread.append(f"{site.path} was not read. {site.probe.detail}".strip())
        sought -= {package.name for package in site.packages if not package.files_missing}
        has_build = has_build or stack.build in site.builds
        if has_build and not sought:
            break
    return unread


def dependencies_fit(stack: Stack, _host_gpu: HostGpu) -> Iterator[Finding]:
    yield from _imports_are_known(stack)
    imports = stack.install.imports
    all_read = not _unread_imports(stack)
    for name in stack.framework.imports:
        if all_read and not imports.package(name):
            same_release = f"{name}=={dotted(release_tuple(stack.build.version))}"
            is_own = name == stack.framework.native_distribution
            wanted = same_release if is_own else _as_declared(stack, name)
            yield _conflict(
                f"{stack.title} needs {name}, which is not installed.",
                f"No folder on its import path holds {name}.",
                "ModuleNotFoundError on import",
                steps.fix(stack, f"Install {name}.", steps.install(wanted)),
            )
    # Generated code refuses a protobuf of an older series than the one that generated it.
    lowest = minor_of(lowest_allowed(stack.install.requirements, "protobuf"))
    copies = imports.copies("protobuf")
    if "protobuf" in stack.framework.imports and copies and is_older(copies[0][1].version, lowest):
        if not is_older(lowest, "3.20"):
            yield _conflict(
                f"{stack.title} needs protobuf {lowest} or later.",
                where_from(stack, *copies[0]),
                "ImportError from google.protobuf, or VersionError: Detected incompatible "
                "Protobuf Gencode/Runtime versions",
                replace_package(stack, Requirement(_as_declared(stack, "protobuf"))),
            )


def ml_dtypes_fits_numpy(stack: Stack, _host_gpu: HostGpu) -> Iterator[Finding]:
    """Report an ml-dtypes that is compiled for NumPy 2, after a downgrade to NumPy 1."""
    imports = stack.install.imports
    ml_dtypes, numpy = imports.package("ml-dtypes"), imports.package("numpy")
    is_required = any("dtypes" in text for text in stack.install.requirements)
    imported = stack.framework.imports_ml_dtypes or is_required
    if not (imported and ml_dtypes and numpy and is_older(numpy.version, "2")):
        return
    always = [text for text in ml_dtypes.requires if ";" not in text]
    if not is_older(lowest_allowed(always, "numpy") or "0", "2"):
        yield _conflict(
            f"ml-dtypes {ml_dtypes.version} cannot be imported with NumPy 1.",
            where_from(stack, *imports.copies("numpy")[0]),
            "ImportError: numpy._core.multiarray failed to import",
            steps.fix(stack, "Let pip pick an older one.", steps.install("ml-dtypes", "numpy<2")),
        )


def own_parts_match(stack: Stack, _host_gpu: HostGpu) -> Iterator[Finding]:
    return (_finding_of(stack, conflict) for conflict in stack.framework.conflicts(stack.install))


def _as_declared(stack: Stack, name: str) -> str:
    declared = [
        req.specifier for req in parse_requirements(stack.install.requirements) if req.name == name
    ]
    bounds = declared[-1] if declared else ()
    return name + ",".join(str(bound) for bound in bounds if bound.operator != "===")


def where_from(stack: Stack, site: Site, package: Package) -> str:
    if stack.is_described:
        return f"The stack has {package.name} {package.version}."
    is_ahead = site.role in (Site.USER, Site.PYTHONPATH)
    ahead = " It comes before the environment's own." if is_ahead else ""
    return f"Python imports {package.name} {package.version} from {site.path}.{ahead}"
