"""Replacing a package that a framework cannot work with."""

from packaging.requirements import Requirement

from gpufleet_compat.fixes import commands
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import satisfies
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Site


def replace_package(stack: Stack, wanted: Requirement) -> Fix:
    """Return a fix that installs `wanted`. A user-site copy is shared, so it is only hidden."""
    (site, winner), *others = stack.install.imports.copies(wanted.name)
    next_copy_fits = others and satisfies(others[0][1].version, str(wanted.specifier))
    install = [] if next_copy_fits else [commands.pip_install(stack, str(wanted))]
    if site.role == Site.USER:
        hide = commands.export_on_activation(stack, "PYTHONNOUSERSITE", "1")
        # pip would otherwise remove the user's copy to make way.
        alone = [commands.pip_install_without_user_site(stack, str(wanted))] if install else []
        how = "" if hide else ", by setting PYTHONNOUSERSITE=1 before it starts"
        return commands.fix(f"Keep {site.path} out of this environment{how}.", *hide, *alone)
    if site.role == Site.PYTHONPATH:
        return commands.fix(f"Take {site.path} off PYTHONPATH.", *install)
    # Named, so that pip moves it to a release that takes the older NumPy.
    has_ml_dtypes = wanted.name == "numpy" and stack.install.imports.package("ml-dtypes")
    along = ["ml-dtypes"] if has_ml_dtypes else []
    conda_packages = stack.environment.conda_packages
    if any((p.name, p.version) == (winner.name, winner.version) for p in conda_packages):
        step = commands.conda_install(stack.environment, [str(wanted)], os=stack.install.os)
    else:
        step = commands.pip_install(stack, str(wanted), *along)
    return commands.fix(f"Install {wanted}.", step)
