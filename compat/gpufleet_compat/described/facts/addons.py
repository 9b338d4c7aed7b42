"""The facts that an agent would read from a published add-on."""

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.addon_fit import (
    FROM_CATALOGUE,
    cuda_of,
    cuda_of_variant,
    is_made_for,
    missing_symbol,
    tag_of,
)
from gpufleet_compat.catalogue.published_addons import PublishedAddon, PublishedModule
from gpufleet_compat.described.builds.addons import ResolvedAddon
from gpufleet_compat.described.facts.synthetic import READ
from gpufleet_compat.model.versions import tagged
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Build, CompiledModule, Distribution, Package, Probe, Site


def distribution_of(
    addon: ResolvedAddon, site: Site, frameworks: list[str], os: str
) -> Distribution:
    """Return an add-on as installed in `site`. `frameworks` are those that it may import."""
    row = addon.row
    build = next((b for b in site.builds if row and b.framework == row.framework), None)
    version = addon.version
    if addon.follows_framework and build and build.distribution:
        version = tagged(version, _variant_of(build) if build.uses_cuda else "cpu")
    distribution = Distribution(
        package=Package(name=addon.name, version=version, requires=row.requires if row else []),
        probe=Probe(state=Probe.READ, detail=FROM_CATALOGUE),
        frameworks=[build.framework] if build else frameworks,
    )
    if row and build:
        variant = tag_of(version.partition("+")[2]).variant
        is_pypis = not (row.was_read and variant) or cuda_of_variant(variant) == cuda_of(row)
        modules = row.modules or [PublishedModule(path=f"{addon.name.replace('-', '_')}/_C.so")]
        for module in modules if row.modules or row.missing_symbols else []:
            facts = _module(module if is_pypis else _rebuilt(module, variant), site.path)
            if distribution.modules:
                # A further module has kernels for some GPUs only, or is chosen by name.
                facts.use = CompiledModule.ON_DEMAND
            if os != "linux":
                # The row is of the Linux wheel, whose libraries have other names.
                facts.library.ClearField("needed")
            if is_pypis and row.cuda and facts.gpu_code.sass:
                facts.gpu_code.cuda_version = row.cuda
            _add_missing_symbol(facts, row, build)
            distribution.modules.append(facts)
    return distribution


def _module(module: PublishedModule, site: str) -> CompiledModule:
    facts = CompiledModule(use=CompiledModule.REQUIRED)
    library = facts.library
    library.name, library.path = module.path.rpartition("/")[2], paths.join(site, module.path)
    library.probe.CopyFrom(READ)
    library.symbols_probe.CopyFrom(READ)
    # The runtime stands for the rest of CUDA, which a framework of that major brings as well.
    library.needed.extend(name for name in module.links if nvidia.library_of(name) == "cudart")
    facts.gpu_code.probe.state = Probe.READ if module.sass or module.ptx else Probe.ABSENT
    facts.gpu_code.sass.extend(module.sass)
    facts.gpu_code.ptx.extend(module.ptx)
    return facts


def _rebuilt(module: PublishedModule, variant: str) -> PublishedModule:
    """Return a module as built for another variant, which serves the GPUs of that framework."""
    runtime = nvidia.toolkit_files(cuda_of_variant(variant) or "0", "linux").get("cudart")
    return PublishedModule(path=module.path, links=[runtime] if runtime else [])


def symbol_lacking(row: PublishedAddon, build: Build) -> str | None:
    """Return a symbol that the add-on needs, and that the catalogue knows this build to lack."""
    version = tagged(build.version.partition("+")[0], _variant_of(build))
    return None if is_made_for(row, version) else missing_symbol(row, version)


def _variant_of(build: Build) -> str:
    return "cu" + build.cuda_version.replace(".", "")


def _add_missing_symbol(facts: CompiledModule, row: PublishedAddon, build: Build) -> None:
    if symbol := symbol_lacking(row, build):
        facts.library.doubtful_symbols.add(name=symbol)
        # The release is what is wrong, whether or not its CUDA is there.
        facts.library.ClearField("needed")
