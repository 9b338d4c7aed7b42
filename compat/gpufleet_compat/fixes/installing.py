"""Installing NVIDIA's libraries into one environment, with pip or conda."""

from collections.abc import Sequence

from packaging.specifiers import SpecifierSet

from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.library_paths import put_on_search_path
from gpufleet_compat.fixes.version_ranges import cudnn_bounds, libraries_of, titles
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.loader.glibc import LIBRARY_PATH, LoadedLibrary
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.versions import is_older, minor_of, release_tuple, satisfies
from gpufleet_compat.stack import Stack
from gpufleet_proto import paths
from gpufleet_proto.verdicts_pb2 import Step

# The folder under site-packages/nvidia, which also names the package.
PIP_COMPONENTS = {
    **{name: name for name in ("cublas", "cufft", "curand", "cusolver", "cusparse", "cudnn")},
    "cudart": "cuda_runtime",
    "cublasLt": "cublas",
    "nvJitLink": "nvjitlink",
    "nccl": "nccl",
    "nvrtc": "cuda_nvrtc",
    "cupti": "cuda_cupti",
    "cufile": "cufile",
    "nvToolsExt": "nvtx",
    "cusparseLt": "cusparselt",
    "nvshmem_host": "nvshmem",
}
_NAMED_BY_MAJOR = ("cudnn", "nccl", "cusparselt", "nvshmem")


def install_libraries(
    stack: Stack, host_gpu: HostGpu, names: Sequence[str], shadowed_by: LoadedLibrary | None = None
) -> Fix:
    environment, cuda = stack.environment, stack.needs.cuda or "0"
    libraries = libraries_of(names)
    if not libraries <= PIP_COMPONENTS.keys():
        advice = "Some of its own files are gone. Install it again."
        return steps.fix(stack, advice, steps.reinstall_framework(stack))
    if not release_tuple(stack.needs.cuda or ""):
        return Fix("Install the CUDA and cuDNN that it was built for. Its files do not say which.")
    conda_owns = stack.install.conda_package or (
        environment.kind == "conda"
        and any(package.name in ("cudatoolkit", "cudnn") for package in environment.conda_packages)
        and is_older(cuda, "12")
        and not (shadowed_by and shadowed_by.library.package.name)
    )
    # pip's CUDA 11 is 11.8, whose cuSOLVER has another name than that of 11.0.
    if conda_owns or is_older(cuda, "11.1"):
        step, sources = _from_conda(stack, host_gpu, libraries)
    else:
        step, sources = from_pip(stack, host_gpu, libraries)
    what = " and ".join(titles(stack, host_gpu, libraries))
    if shadowed_by and shadowed_by.via == LIBRARY_PATH and shadowed_by.folder not in sources:
        advice = f"Install {what} here, and put it ahead of the copy in {shadowed_by.folder}."
        return steps.fix(stack, advice, step, steps.prepend(LIBRARY_PATH, ":".join(sources)))
    reached = {folder for folder, _ in stack.load.process.search_path(stack.load.caller)}
    preloaded = stack.build.preloads and not conda_owns
    unreached = {} if preloaded else {f: p for f, p in sources.items() if f not in reached}
    # Opened in their own folders, pip's libraries find nvJitLink by themselves.
    if "nvJitLink" not in libraries and all(f.endswith("/nvjitlink/lib") for f in unreached):
        unreached = {}
    reaching = put_on_search_path(stack, unreached)
    return steps.fix(stack, f"Install {what} in this environment.", step, *reaching)


def from_pip(
    stack: Stack, host_gpu: HostGpu, libraries: set[str]
) -> tuple[Step, dict[str, list[str]]]:
    major = release_tuple(stack.needs.cuda or "")[0]
    components = sorted({PIP_COMPONENTS[library] for library in libraries})
    requirements = [pip_requirement(stack, host_gpu, component) for component in components]
    # pip would call it satisfied, although another package has written over its files.
    overwritten = any(
        (package := stack.install.imports.package(name)) and satisfies(package.version, bounds)
        for name, bounds in requirements
    )
    action = steps.reinstall if overwritten else steps.install
    if major == 12 and {"cusolver", "cusparse"} & {*components}:
        # A symlink's $ORIGIN is its own folder, so their dependencies must be linked too.
        components += [dep for dep in ("cublas", "cusparse", "nvjitlink") if dep not in components]
    site = paths.parent(stack.build.path)
    folders = [c if major < 13 or c in _NAMED_BY_MAJOR else f"cu{major}" for c in components]
    step = action(*(name + bounds for name, bounds in requirements))
    return step, {f"{site}/nvidia/{folder}/lib": ["*.so*"] for folder in folders}


def pip_requirement(stack: Stack, host_gpu: HostGpu, component: str) -> tuple[str, str]:
    """Return a component's pip name and bounds, preferring those that the build declares."""
    major = release_tuple(stack.needs.cuda or "")[0]
    suffix = f"-cu{major}" if major < 13 or component in _NAMED_BY_MAJOR else ""
    name = f"nvidia-{component.replace('_', '-')}{suffix}"
    declared = [
        req.specifier for req in parse_requirements(stack.install.requirements) if req.name == name
    ]
    bounds = declared[0] if declared else SpecifierSet()
    # Newer builds pin most of CUDA through the extras of one package that holds no files.
    extra = "cudart" if component == "cuda_runtime" else component.removeprefix("cuda_")
    if not declared and not stack.install.imports.package(name):
        for req in parse_requirements(stack.install.requirements):
            if req.name == "cuda-toolkit" and extra in req.extras:
                name, bounds = f"{req.name}[{extra}]", req.specifier
    is_pinned = any(bound.operator == "==" for bound in bounds)
    if component == "cudnn" and stack.needs.cudnn and not is_pinned:
        bounds = SpecifierSet(cudnn_bounds(stack, host_gpu))
    return name, ",".join(sorted((str(b) for b in bounds if b.operator != "==="), reverse=True))


def conda_specs(stack: Stack, host_gpu: HostGpu, libraries: set[str]) -> list[str]:
    cuda = minor_of(stack.needs.cuda)
    if libraries == {"cudnn"} and stack.environment.kind == "conda" and not is_older(cuda, "11.1"):
        specs = []
    elif is_older(cuda, "12"):
        specs = [f"cudatoolkit={cuda}"]
    else:
        specs = [f"cuda-version={cuda}", "cuda-libraries"]
    if stack.needs.cudnn:
        specs.append(f"cudnn{cudnn_bounds(stack, host_gpu)}")
    return specs


def _from_conda(
    stack: Stack, host_gpu: HostGpu, libraries: set[str]
) -> tuple[Step, dict[str, list[str]]]:
    cuda, specs = minor_of(stack.needs.cuda), conda_specs(stack, host_gpu, libraries)
    is_conda = stack.environment.kind == "conda"
    prefix = stack.environment.path if is_conda else f"{paths.parent(stack.build.path)}/cuda{cuda}"
    step = steps.conda_install(*specs, new_prefix="" if is_conda else prefix)
    return step, {f"{prefix}/lib": ["libcu[dbfs]*.so.*", "libcurand.so.*"]}
