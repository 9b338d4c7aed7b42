"""Whether a distribution's compiled modules accept the NumPy that is installed."""

from collections.abc import Iterator

from gpufleet_compat.addon import Addon
from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.installers import project_of
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.requirements import lowest_allowed, parse_requirements
from gpufleet_compat.model.versions import is_older, release_tuple, satisfies
from gpufleet_proto.facts_pb2 import CompiledModule
from gpufleet_proto.verdicts_pb2 import Finding


def modules_fit_numpy(addon: Addon) -> Iterator[Finding]:
    modules = [module for module in addon.modules if module.numpy_major]
    copies = addon.imports.copies("numpy")
    if not (modules and copies):
        return
    site, numpy = copies[0]
    if not release_tuple(numpy.version):
        summary = f"Whether {addon.title} fits the NumPy in {site.path} is not known."
        yield unknown(summary, "That states no version.", cause="package-conflict", fix=TRY_IT)
        return
    misfits = [
        module
        for module in modules
        if module.numpy_major < release_tuple(numpy.version)[0]
        or (module.oldest_numpy and is_older(numpy.version, module.oldest_numpy))
    ]
    if not misfits:
        return
    required = [module for module in misfits if module.use == CompiledModule.REQUIRED]
    module = (required or misfits)[0]
    # It is of some use if it goes on without the module, or has others that do load.
    has_others = any(other.use == CompiledModule.REQUIRED for other in addon.modules)
    is_of_use = not required and (module.use == CompiledModule.GUARDED or has_others)
    if module.numpy_major < release_tuple(numpy.version)[0]:
        built_for, fix = f"NumPy {module.numpy_major}", _fix_older_build(addon, numpy.version)
        symptom = (
            "ImportError: numpy.core.multiarray failed to import, AttributeError: _ARRAY_API not "
            "found, or ValueError: numpy.dtype size changed"
        )
    else:
        built_for, fix = f"NumPy {module.oldest_numpy} or later", _fix_newer_build(addon, module)
        symptom = "ImportError: numpy._core.multiarray failed to import"
    yield finding(
        "degraded" if is_of_use else "broken",
        "package-conflict",
        f"{addon.title} was built for {built_for}, and NumPy is {numpy.version}.",
        evidence=[
            f"{module.library.path} was built for {built_for}.",
            f"Python imports numpy {numpy.version} from {site.path}.",
        ],
        symptom=symptom,
        fix=fix,
        distribution=addon.name,
    )


def _fix_older_build(addon: Addon, numpy: str) -> Fix:
    """Go back to NumPy 1 where a newer release may not suit, and nothing else needs NumPy 2."""
    bounds = [r.specifier for r in parse_requirements(addon.package.requires) if r.name == "numpy"]
    is_tied = addon.distribution.frameworks or not all(satisfies(numpy, str(b)) for b in bounds)
    if (is_tied or addon.is_framework) and _can_have_numpy_1(addon):
        return steps.fix(addon, "Install NumPy 1.", steps.install("numpy<2"))
    advice = f"Install a later release of {addon.name}, built for NumPy 2."
    later = f"{addon.name}>{addon.package.version.partition('+')[0] or 0}"
    # A project's lock holds NumPy where it is. A pin would replace the range in its file.
    held = [] if project_of(addon.environment) else [f"numpy=={numpy}"]
    return steps.fix(addon, advice, steps.install(later, *held))


def _can_have_numpy_1(addon: Addon) -> bool:
    if not is_older(addon.environment.python_version or "3", "3.13"):
        return False
    distributions = [one for site in addon.imports.sites for one in site.distributions]
    packages = [one for site in addon.imports.sites for one in site.packages]
    packages += [one.package for one in distributions]
    oldest = [module.oldest_numpy for one in distributions for module in one.modules]
    for package in packages:
        oldest.append(lowest_allowed([r for r in package.requires if ";" not in r], "numpy") or "")
    return all(is_older(version, "2") for version in oldest if version)


def _fix_newer_build(addon: Addon, module: CompiledModule) -> Fix:
    # Staying with NumPy 1 keeps whatever was built for it working.
    wanted = f"numpy>={module.oldest_numpy}" + (",<2" if is_older(module.oldest_numpy, "2") else "")
    return steps.fix(addon, f"Install {wanted}.", steps.install(wanted))
