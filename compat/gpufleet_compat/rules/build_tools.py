"""Whether an add-on that compiles at run time finds its compilers and Python's headers."""

import re
from collections.abc import Iterator

from gpufleet_compat.addon import Addon, has_gpu_code
from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.addon_fit import FROM_CATALOGUE
from gpufleet_compat.fixes import steps
from gpufleet_compat.frameworks.run_time_builds import RUN_TIME_BUILDS, RunTimeBuild
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.versions import is_older, minor_of, release_tuple
from gpufleet_compat.rules.evidence import RUN_IT
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import CompilerPart, Probe
from gpufleet_proto.variables import UNKNOWABLE, program_paths, toolkit_named
from gpufleet_proto.verdicts_pb2 import Finding

_USUAL_TOOLKIT = "/usr/local/cuda"


def build_tools_are_there(addon: Addon, host_gpu: HostGpu) -> Iterator[Finding]:
    row, cuda = _row_of(addon), minor_of(addon.stack.needs.cuda if addon.stack else "")
    if not (row and cuda) or addon.os != "linux":
        return
    # `find` puts the catalogue's add-on in a new environment, where nothing was looked for.
    is_new = addon.distribution.probe.detail == FROM_CATALOGUE
    if addon.is_described or (is_new and not addon.environment.HasField("build_tools_probe")):
        if row.builds_with == "nvcc" and "cuda" not in host_gpu.snapshot.assumed:
            yield from _nvcc_fits(addon, host_gpu, row, cuda, _described_nvcc(addon))
        return
    if addon.environment.build_tools_probe.state != Probe.READ:
        summary = f"{addon.title} compiles at run time, and its compilers were not looked for."
        detail = addon.environment.build_tools_probe.detail or "Its agent does not report them."
        yield unknown(summary, detail, cause="build-tools", fix=TRY_IT)
        return
    if row.builds_with == "nvcc":
        yield from _nvcc_fits(addon, host_gpu, row, cuda, _chosen_nvcc(addon))
        symptom = "CalledProcessError: Command '['which', 'c++']', or ninja: build stopped"
        yield from _compiler_is_there(addon, "C++", "CXX", ["c++"], symptom)
    else:
        symptom = "RuntimeError: Failed to find C compiler. Please specify via CC"
        yield from _compiler_is_there(addon, "C", "CC", ["gcc", "clang"], symptom)
    yield from _headers_are_there(addon)


def _row_of(addon: Addon) -> RunTimeBuild | None:
    row = next((r for r in RUN_TIME_BUILDS if re.fullmatch(r.distribution, addon.name)), None)
    if not row or is_older(addon.package.version or row.since, row.since):
        return None
    beside = (other.package.name for site in addon.imports.sites for other in site.distributions)
    is_prebuilt = row.builds_with == "nvcc" and any(map(has_gpu_code, addon.modules))
    return None if is_prebuilt or any(re.fullmatch(row.unless_beside, n) for n in beside) else row


def _first_of(addon: Addon, candidates: list[str]) -> CompilerPart | None:
    tools = {tool.path: tool for tool in addon.environment.build_tools}
    return next((tools[path] for path in candidates if path in tools), None)


def _chosen_nvcc(addon: Addon) -> CompilerPart | None:
    """Return the nvcc that torch.utils.cpp_extension picks. A named toolkit is the only one."""
    variables = addon.launch.variables
    if named := toolkit_named(variables):
        return _first_of(addon, [f"{named}/bin/nvcc"])
    return _first_of(addon, [*program_paths("nvcc", variables), f"{_USUAL_TOOLKIT}/bin/nvcc"])


def _described_nvcc(addon: Addon) -> CompilerPart | None:
    """Return the compiler of the described toolkit, of which the facts have only ptxas."""
    parts = (part for folder in addon.files.system.folders for part in folder.compiler_parts)
    ptxas = next((part for part in parts if part.name == "ptxas"), None)
    return ptxas and CompilerPart(name="nvcc", path="The toolkit's nvcc", version=ptxas.version)


def _nvcc_fits(
    addon: Addon, host_gpu: HostGpu, row: RunTimeBuild, cuda: str, nvcc: CompilerPart | None
) -> Iterator[Finding]:
    variables, title = addon.launch.variables, addon.title
    named = toolkit_named(variables)
    deciding = ["CUDA_HOME", "CUDA_PATH", *([] if named else ["PATH"])]
    first, last = nvidia.ptxas_range(host_gpu.capability or "") or ("0", None)
    checks_major = bool(row.other_major) and variables.get(row.skip_check) != "1"

    def fits(version: str) -> bool:
        same_major = release_tuple(version)[:1] == release_tuple(cuda)[:1]
        knows_gpu = not is_older(version, first) and not (last and is_older(last, version))
        return knows_gpu and (same_major or not checks_major)

    if nvcc and not nvcc.version:
        summary = f"The version of the nvcc that {title} compiles with is not known."
        why = f"No version.json, cuda.h, package or folder name gives that of {nvcc.path}."
        yield unknown(summary, why, cause="build-tools", fix=TRY_IT)
        return
    if nvcc and fits(nvcc.version):
        return
    if not nvcc:
        summary, symptom = f"{title} compiles its kernels with nvcc, and finds none.", row.no_nvcc
        why = f"There is none on PATH or in {_USUAL_TOOLKIT}, and CUDA_HOME is not set."
        why = f"It takes {named} for the toolkit, and that has no bin/nvcc." if named else why
    else:
        why = f"{nvcc.path} is of CUDA {nvcc.version}."
        summary = f"{title} compiles with an nvcc that does not know {host_gpu.gpu_name}."
        symptom = "nvcc fatal: Unsupported gpu architecture"
        if checks_major and release_tuple(nvcc.version)[:1] != release_tuple(cuda)[:1]:
            summary = f"{title} needs the nvcc of CUDA {cuda}, and gets that of {nvcc.version}."
            symptom = row.other_major
    wanted = max(cuda, first, key=release_tuple)
    others = (t for t in addon.environment.build_tools if t.name == "nvcc" and t.version)
    other = next((tool for tool in others if fits(tool.version)), None)
    yield _missing(addon, deciding, summary, why, symptom, _nvcc_fix(addon, wanted, other))


def _nvcc_fix(addon: Addon, cuda: str, other: CompilerPart | None) -> Fix:
    environment = addon.environment
    if other:
        root = paths.parent(paths.parent(other.path))
        step = steps.set_variable("CUDA_HOME", root)
        return steps.fix(environment, f"Point it at the toolkit in {root}.", step)
    if environment.kind == "conda":
        return steps.fix(
            environment,
            f"Install the toolkit of CUDA {cuda} in this environment.",
            steps.conda_install(f"cuda-toolkit={cuda}"),
            steps.set_variable("CUDA_HOME", environment.path),
        )
    return Fix(f"Install the toolkit of CUDA {cuda}, and set CUDA_HOME to its folder.")


def _compiler_is_there(
    addon: Addon, language: str, variable: str, defaults: list[str], symptom: str
) -> Iterator[Finding]:
    variables = addon.launch.variables
    named = variables.get(variable, "").split()[:1]
    candidates = [path for name in named or defaults for path in program_paths(name, variables)]
    if _first_of(addon, candidates):
        return
    if named:
        origin = addon.launch.last_to_set(variable)
        why = f"{origin} sets {variable} to {named[0]}, which is not there."
        symptom = f"No such file or directory: '{named[0]}'"
        fix = Fix(f"Correct {variable} in {origin}, or remove it.")
    else:
        why = f"PATH has no {' or '.join(defaults)}, and {variable} is not set."
        step = steps.for_admin("apt", "install", "build-essential")
        if addon.environment.kind == "conda":
            step = steps.conda_install("gcc", "gxx")
        fix = steps.fix(addon.environment, f"Install a {language} compiler.", step)
    summary = f"{addon.title} compiles at run time, and finds no {language} compiler."
    yield _missing(addon, [variable, "PATH"], summary, why, symptom, fix)


def _headers_are_there(addon: Addon) -> Iterator[Finding]:
    environment = addon.environment
    has_headers = any(tool.name == "Python.h" for tool in environment.build_tools)
    # A user's site folder serves whichever Python is started.
    if has_headers or environment.interpreter.probe.state != Probe.READ:
        return
    python = minor_of(environment.python_version)
    step = steps.for_admin("apt", "install", f"python{python}-dev")
    yield _missing(
        addon,
        [],
        f"{addon.title} compiles at run time, and Python's headers are not installed.",
        f"{environment.interpreter.real_path or environment.interpreter.path} has no Python.h.",
        "fatal error: Python.h: No such file or directory",
        steps.fix(environment, f"Install the headers of Python {python}.", step),
    )


def _missing(
    addon: Addon, deciding: list[str], summary: str, why: str, symptom: str, fix: Fix
) -> Finding:
    """Return a broken finding, or an unknown one if a deciding variable could not be read."""
    launch = addon.launch
    if unread := [name for name in deciding if UNKNOWABLE in launch.variables.get(name, "")]:
        doubt = f"A script sets {unread[0]} in a way that only running can tell."
        summary = f"Which compiler {addon.title} gets is not known."
        return unknown(summary, doubt, *launch.doubts, cause="build-tools", fix=RUN_IT)
    return finding("broken", "build-tools", summary, evidence=[why], symptom=symptom, fix=fix)
