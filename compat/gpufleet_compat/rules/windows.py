"""The DLLs that neither the framework nor NVIDIA ships, and that Windows does not come with."""

from collections.abc import Iterator

from gpufleet_compat.fixes import dlls, steps
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.loader.glibc import LoadedLibrary, Missing
from gpufleet_compat.loader.windows import ZLIB, is_visual_cpp
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_compat.model.status import Cause
from gpufleet_compat.rules.evidence import may_be_missing, where_it_looked
from gpufleet_compat.stack import Stack
from gpufleet_proto.verdicts_pb2 import Finding

_REDISTRIBUTABLE = 'winget install --exact --id "Microsoft.VCRedist.2015+.x64"'


def visual_cpp_is_there(stack: Stack, _host_gpu: HostGpu) -> Iterator[Finding]:
    if not stack.loads_dlls:
        return
    missing = [dll for name, dll in stack.load.process.missing.items() if is_visual_cpp(name)]
    runtime = [dll for dll in missing if not dll.name.startswith("libomp")]
    if runtime:
        advice = "Install the Visual C++ Redistributable (x64); that takes an administrator."
        fix = Fix(advice, (_REDISTRIBUTABLE,))
        if stack.environment.kind == "conda":
            step = steps.conda_install("vc14_runtime")
            fix = steps.fix(stack, f"{advice} Or install it in this environment.", step)
        summary = f"{stack.title} needs the Visual C++ runtime, and cannot find {runtime[0].name}."
        symptom = f"ImportError: Could not find '{runtime[0].name}', or DLL load failed"
        yield _missing_dlls(stack, runtime, "package-conflict", summary, symptom, fix)
    elif missing:
        yield _missing_dlls(
            stack,
            missing,
            "package-conflict",
            f"{stack.title} needs {missing[0].name}, which only Visual Studio ships.",
            "OSError: [WinError 126] Error loading fbgemm.dll or one of its dependencies",
            Fix("Install its next release, or Visual Studio's C++ build tools."),
        )


def zlib_is_there(stack: Stack, _host_gpu: HostGpu) -> Iterator[Finding]:
    missing = stack.load.process.missing.get(ZLIB)
    if not missing:
        return
    newer = "cuDNN needs none from 8.9.4."
    fix = Fix(f"Put a 64-bit {ZLIB} beside cuDNN's DLLs. {newer}")
    if copies := stack.files.copies(ZLIB):
        fix = dlls.put_on_search_path(stack, [LoadedLibrary(copies[0][1], copies[0][0])])
    elif stack.environment.kind == "conda":
        step = steps.conda_install("libzlib-wapi")
        fix = steps.fix(stack, f"Install it in this environment. {newer}", step)
    cudnn = f"cuDNN {stack.load.cudnn_version or ''}".strip()
    symptom = f"Could not locate {ZLIB}, or Could not load library cudnn_cnn_infer64_8.dll"
    summary = f"{cudnn} needs a 64-bit {ZLIB}, and cannot find one."
    yield _missing_dlls(stack, [missing], "cudnn-missing", summary, symptom, fix)


def _missing_dlls(
    stack: Stack, missing: list[Missing], cause: Cause, summary: str, symptom: str, fix: Fix
) -> Finding:
    if all(dll.doubts for dll in missing):
        return may_be_missing(stack, missing, cause)
    evidence = where_it_looked(stack, missing)
    return finding("broken", cause, summary, evidence=evidence, symptom=symptom, fix=fix)
