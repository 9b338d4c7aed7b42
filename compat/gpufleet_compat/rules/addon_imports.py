"""Whether what a distribution imports unconditionally is installed."""

from collections.abc import Iterator

from gpufleet_compat.addon import Addon
from gpufleet_compat.catalogue.addon_fit import fitting_release
from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.reinstalling import install_again
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.requirements import lowest_allowed, parse_requirements
from gpufleet_compat.model.versions import is_older, minor_of, satisfies
from gpufleet_proto.facts_pb2 import MissingImport
from gpufleet_proto.variables import UNKNOWABLE
from gpufleet_proto.verdicts_pb2 import Finding

# Modules that packages took for granted, and that Python or its usual tools have dropped.
_ONCE_EVERYWHERE = {
    "pkg_resources": "setuptools<81",
    "distutils": "setuptools",
    "setuptools": "setuptools",
    "packaging": "packaging",
}


def imports_are_installed(addon: Addon) -> Iterator[Finding]:
    # `dependencies_fit` reports these.
    covered = addon.stack.framework.imports if addon.stack and addon.is_framework else ()
    absent = {"google" if n == "protobuf" else n for n in covered if not addon.imports.package(n)}
    missing = [m for m in addon.distribution.missing_imports if _top(m) not in absent]
    if not missing:
        return
    first = missing[0]
    if first.built_for_python:
        yield _for_another_python(addon, first)
        return
    evidence = [f"{one.path} imports {_wanted(one)}, with no condition." for one in missing]
    if UNKNOWABLE in addon.launch.variables.get("PYTHONPATH", ""):
        origin = addon.launch.last_to_set("PYTHONPATH")
        doubt = f"{origin} sets PYTHONPATH in a way that only running can tell."
        summary = f"Whether {addon.title} finds {_wanted(first)} is not known."
        yield unknown(summary, *evidence, doubt, cause="package-conflict", fix=TRY_IT)
        return
    provider = f"{first.provider.name} {first.provider.version}"
    lack = f"{provider} does not have" if first.HasField("provider") else "is not installed"
    yield finding(
        "broken",
        "package-conflict",
        f"{addon.title} imports {_wanted(first)}, which {lack}.",
        evidence=evidence,
        symptom=f"ImportError: cannot import name '{first.name}' from '{first.module}'"
        if first.name
        else f"ModuleNotFoundError: No module named '{first.module}'",
        fix=_fix(addon, missing),
        distribution=addon.name,
    )


def _for_another_python(addon: Addon, missing: MissingImport) -> Finding:
    python = minor_of(addon.environment.python_version)
    return finding(
        "broken",
        "package-conflict",
        f"{addon.title} was built for Python {missing.built_for_python}, and this is {python}.",
        evidence=[f"An import needs {missing.module}, and there is only {missing.path}."],
        symptom=f"ImportError or ModuleNotFoundError for {missing.module}",
        fix=install_again(addon, "Install it again, for this Python."),
        distribution=addon.name,
    )


def _top(missing: MissingImport) -> str:
    return missing.module.partition(".")[0]


def _wanted(missing: MissingImport) -> str:
    return f"{missing.name} from {missing.module}" if missing.name else missing.module


def _fix(addon: Addon, missing: list[MissingImport]) -> Fix:
    first = missing[0]
    is_own = _top(first) in addon.distribution.import_names
    if first.HasField("provider") and first.provider.name != addon.name:
        return _fix_release(addon, first)
    unmet = {r.name: f"{r.name}{r.specifier}" for r in parse_requirements(first.unmet_requirements)}
    wanted = []
    for top in dict.fromkeys(_top(one) for one in missing if not one.HasField("provider")):
        # A module's name need not be its distribution's, and a guess could fetch a stranger's.
        if requirement := unmet.get(top.lower().replace("_", "-")) or _ONCE_EVERYWHERE.get(top):
            wanted.append(requirement)
        else:
            wanted += unmet.values()
    if wanted := list(dict.fromkeys(wanted)):
        return steps.fix(addon, f"Install {' and '.join(wanted)}.", steps.install(*wanted))
    if is_own:
        return install_again(addon, "Install it again, for this Python.")
    return Fix(f"Install the package that has {first.module}. {addon.name} does not say which.")


def _fix_release(addon: Addon, missing: MissingImport) -> Fix:
    provider, stack = missing.provider, addon.stack
    if stack and not addon.is_framework and provider.name == stack.build.distribution:
        python, build = addon.environment.python_version, stack.build
        fitting = fitting_release(addon.name, build.framework, build.version, python, addon.os)
        if fitting and not satisfies(addon.package.version, fitting.removeprefix(addon.name)):
            step = steps.from_pip_arguments([fitting, *stack.framework.index_arguments(fitting)])
            return steps.fix(addon, f"Install the release that goes with {stack.title}.", step)
    else:
        for required in parse_requirements(missing.provider_requirements):
            if not satisfies(provider.version, str(required.specifier)):
                wanted = f"{required.name}{required.specifier}"
                return steps.fix(addon, f"Install {wanted}, as it asks.", steps.install(wanted))
    lowest = lowest_allowed(missing.provider_requirements, "")
    if lowest and is_older(lowest, provider.version) and not addon.is_framework:
        # It is new enough, so it has dropped what was there.
        later = f"{addon.name}>{addon.package.version.partition('+')[0] or 0}"
        advice = f"Install a later {addon.name}. If there is none, an earlier {provider.name}."
        return steps.fix(
            addon, advice, steps.install(later, f"{provider.name}=={provider.version}")
        )
    return Fix(
        f"Install a release of {addon.name} that is made for {provider.name} {provider.version}, "
        f"or a release of {provider.name} that has {_wanted(missing)}."
    )
