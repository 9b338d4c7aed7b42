"""What is particular to the GPU packages that need no framework."""

import re
from collections.abc import Iterator

from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.libraries import for_missing, missing_names
from gpufleet_compat.frameworks import title_of
from gpufleet_compat.frameworks.generic import AFTER_IMPORT_OF
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.loader.glibc import LIBRARY_PATH
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_compat.rules.evidence import listed, where_it_looked
from gpufleet_compat.stack import Stack
from gpufleet_proto.verdicts_pb2 import Finding

_CUDA_PACKAGE = re.compile(r"nvidia-cu(?:blas|dnn).*|cudatoolkit|cudnn|cuda-cudart")


def left_on_the_cpu(stack: Stack, host_gpu: HostGpu) -> Finding | None:
    """Return the finding on a wheel for both CPU and GPU that nobody has set up for the GPU."""
    if not stack.framework.package.gpu_users or stack.is_described or not host_gpu.gpu:
        return None
    missing = [stack.load.process.missing[name] for name in missing_names(stack.load)]
    if not missing or any(lib.fails_import for lib in missing) or _is_meant_for_gpu(stack):
        return None
    return finding(
        "cpu-only",
        "cuda-missing",
        f"{stack.title} is installed without the CUDA libraries that a GPU would take.",
        evidence=where_it_looked(stack, missing),
        symptom="None on the CPU. If a GPU is asked for: "
        + stack.symptom("not-opened", name=missing[0].name),
        fix=for_missing(stack, host_gpu),
    )


def _is_meant_for_gpu(stack: Stack) -> bool:
    """Return whether there is a CUDA at hand, unless only users of the CPU depend on it."""
    sites, package = stack.install.imports.sites, stack.framework.package
    dependents = [
        other.package.name
        for site in sites
        for other in site.distributions
        if package.name in other.frameworks and other.package.name != stack.build.distribution
    ]
    if dependents and not any(re.fullmatch(package.gpu_users, name) for name in dependents):
        return False
    installed = [*(p for site in sites for p in site.packages), *stack.environment.conda_packages]
    finds_some = any(name in stack.load.process.loaded for name in stack.needs.opens)
    return finds_some or any(_CUDA_PACKAGE.fullmatch(p.name) for p in installed)


def loads_by_itself(stack: Stack, _host_gpu: HostGpu) -> Iterator[Finding]:
    """Report libraries that only another package's import brings, if its manual doesn't say so."""
    usual = AFTER_IMPORT_OF + stack.framework.package.used_after
    borrowed = {
        name: loaded
        for name, loaded in stack.load.process.loaded.items()
        if loaded.via.startswith(AFTER_IMPORT_OF) and loaded.via != usual
    }
    if not borrowed:
        return
    name, first = next(iter(borrowed.items()))
    other = first.via.removeprefix(AFTER_IMPORT_OF)
    fix = Fix(f"Import {other} first, or install CUDA {stack.needs.cuda}.")
    if stack.install.os == "linux" and not stack.is_described:
        folders = ":".join(dict.fromkeys(loaded.folder for loaded in borrowed.values()))
        advice = f"Import {other} first, or let the loader find these copies by itself."
        fix = steps.fix(stack, advice, steps.prepend(LIBRARY_PATH, folders))
    yield finding(
        "degraded",
        "cuda-missing",
        f"{stack.title} finds {listed(list(borrowed))} only after {title_of(other)} is imported.",
        evidence=[f"The loader does not look in {lib.folder}." for lib in borrowed.values()],
        symptom=stack.symptom("not-opened", name=name),
        fix=fix,
    )
