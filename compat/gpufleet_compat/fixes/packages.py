"""Replacing a package that a framework cannot work with."""

from packaging.requirements import Requirement

from gpufleet_compat.fixes import shell, steps
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import satisfies
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Site


def replace_package(stack: Stack, wanted: Requirement) -> Fix:
    """Return a fix that installs `wanted`. A user-site copy is shared, so it is only hidden."""
    (site, _), *others = stack.install.imports.copies(wanted.name)
    next_copy_fits = others and satisfies(others[0][1].version, str(wanted.specifier))
    install = [] if next_copy_fits else [steps.install(str(wanted))]
    if site.role == Site.USER:
        hide = steps.set_variable("PYTHONNOUSERSITE", "1")
        can_hide = shell.lines(stack.environment, stack.install.os, hide)
        how = "" if can_hide else ", by setting PYTHONNOUSERSITE=1 before it starts"
        return steps.fix(stack, f"Keep {site.path} out of this environment{how}.", hide, *install)
    if site.role == Site.PYTHONPATH:
        return steps.fix(stack, f"Take {site.path} off PYTHONPATH.", *install)
    # Named, so that pip moves it to a release that takes the older NumPy.
    has_ml_dtypes = wanted.name == "numpy" and stack.install.imports.package("ml-dtypes")
    along = (
        ["ml-dtypes"] if has_ml_dtypes and not steps.is_condas(stack.environment, "numpy") else []
    )
    return steps.fix(stack, f"Install {wanted}.", steps.install(str(wanted), *along))
