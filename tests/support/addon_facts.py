"""Facts on distributions, as a present agent reports them, for snapshots from the catalogue."""

from gpufleet_proto.facts_pb2 import CompiledModule, Distribution, MissingImport
from tests.support.snapshots import READ, environment, snapshot

TORCH = "torch==2.6.0"


def module(name="_C.so", sass="", ptx="", cuda=None, use=CompiledModule.REQUIRED, **library):
    return CompiledModule(
        library={"name": name, "path": f"/site/{name}", "probe": READ, **library},
        use=use,
        gpu_code={"probe": READ, "sass": sass.split(), "ptx": ptx.split(), "cuda_version": cuda},
    )


def addon(name="kernels", version="1.0", *modules, on="torch", lacks=None, **facts):
    return Distribution(
        package={"name": name, "version": version},
        **{"probe": READ, **facts},
        import_names=[name],
        frameworks=[on] if on else [],
        modules=modules,
        missing_imports=[MissingImport(module=lacks, path="/site/a.py")] if lacks else [],
    )


def with_addons(*distributions, packages=(TORCH,), name="vision", owner="user1"):
    """Return an environment. With no `packages`, it has no framework."""
    built = environment(name, *packages, owner=owner)
    site = built.sites[0]
    if not packages:
        site.ClearField("builds")
        site.ClearField("packages")
        built.ClearField("folders")
    site.distributions_probe.CopyFrom(READ)
    site.distributions.extend(distributions)
    return built


def reported(*environments, **facts):
    return snapshot(*environments, reads_distributions=True, **facts)
