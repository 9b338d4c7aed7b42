"""Whether the cuDNN that gets loaded suits the build, the CUDA and the GPU.

None of this shows when devices are listed. It fails at the first convolution.
"""

import re
from collections.abc import Iterator

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.fixes.version_ranges import cudnn_wanted
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.loader.glibc import LoadedLibrary
from gpufleet_compat.model.findings import TRY_IT, finding, unknown
from gpufleet_compat.model.status import rank
from gpufleet_compat.model.versions import dotted, is_older, minor_of, prefix_matches, release_tuple
from gpufleet_compat.rules.evidence import wrong_copy
from gpufleet_compat.rules.gpu_support import no_build_for_gpu
from gpufleet_compat.stack import Stack
from gpufleet_proto import paths
from gpufleet_proto.verdicts_pb2 import Finding

# No build can have been made against a later one.
_LAST_OF_MAJOR = ("5.1", "6.0", "7.6", "8.9")
_NOT_INITIALISED = "Could not create cudnn handle, or CUDNN_STATUS_NOT_INITIALIZED"


def cudnn_fits(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    cudnn = stack.load.cudnn
    if cudnn and cudnn.was_read:
        checks = (_is_one_release, _is_for_this_cuda, _is_new_enough, _supports_gpu)
        findings = [f for check in checks for f in check(stack, host_gpu)]
        # One is enough, since another cuDNN is the remedy for each.
        yield from sorted(findings, key=lambda f: rank(f.status))[:1]


def _is_one_release(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    """Report parts of another release, which the main file can get as it opens them by name."""
    main, core = stack.load.chosen("cudnn"), stack.load.cudnn
    if main and core and _real_folder(main) != _real_folder(core):
        ours, theirs = (dotted(release_tuple(lib.library.version)[:3]) for lib in (main, core))
        if not ours:
            summary = "cuDNN's parts come from two folders, and may be of two releases."
            evidence = map(stack.explain_choice, (main, core))
            yield unknown(summary, *evidence, cause="cudnn-mismatch", fix=TRY_IT)
        elif not prefix_matches(ours, theirs):
            summary = f"cuDNN {ours} would load the parts of cuDNN {theirs}."
            symptom = (
                "Could not load library libcudnn_cnn: undefined symbol, "
                "or CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH"
            )
            why = stack.explain_choice(main)
            yield wrong_copy(stack, host_gpu, core, "cudnn-mismatch", summary, symptom, why)


def _real_folder(loaded: LoadedLibrary) -> str:
    return paths.key(paths.parent(loaded.library.real_path) or loaded.folder)


def _is_for_this_cuda(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    cudnn, cuda = stack.load.cudnn, stack.needs.cuda
    if not (cudnn and cuda):
        return
    by_name = "".join(re.findall(r"-cu(\d\d)$", cudnn.library.package.name))
    theirs = cudnn.library.built_for_cuda or by_name
    if not theirs:
        # Before version 7, cuDNN does not record its CUDA.
        if not (_came_with_it(stack, cudnn) or is_older(stack.load.cudnn_version or "0", "7")):
            summary = "The CUDA that its cuDNN is for is not known."
            yield unknown(summary, stack.explain_choice(cudnn), cause="cudnn-mismatch", fix=TRY_IT)
        return
    # It carries a CUDA runtime of its own, which the driver must be able to run.
    driver = nvidia.minimum_driver(theirs, host_gpu.driver_os) or "0"
    needs_more = is_older(cuda, theirs) and is_older(cuda, "11")
    other_major = release_tuple(theirs)[:1] != release_tuple(cuda)[:1]
    version = host_gpu.driver_version or "9999"
    if other_major or (needs_more and host_gpu.ask(is_older, version, driver)):
        summary = (
            f"{stack.title} is built for CUDA {minor_of(cuda)}, and its cuDNN for CUDA {theirs}."
        )
        yield wrong_copy(stack, host_gpu, cudnn, "cudnn-mismatch", summary, _NOT_INITIALISED)


def _came_with_it(stack: Stack, cudnn: LoadedLibrary) -> bool:
    """Return True if the build's maker, conda's solver or a description chose this cuDNN."""
    by_conda = any("cudnn" in package.name for package in stack.environment.conda_packages)
    home = stack.environment.path if by_conda else stack.build.path
    is_a_file = bool(paths.parent(cudnn.library.path))
    return stack.is_described or not is_a_file or paths.is_under(cudnn.folder, home)


def _is_new_enough(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    cudnn, needs = stack.load.cudnn, stack.needs
    loaded, built = stack.load.cudnn_version or "", dotted(release_tuple(needs.cudnn or "")[:3])
    loaded_minor, built_minor = minor_of(loaded), minor_of(built)
    if not cudnn or stack.launch.variables.get(stack.framework.skip_cudnn_check) == "1":
        return
    if "." not in loaded_minor or "." not in built_minor:
        is_last = loaded_minor in _LAST_OF_MAJOR and not needs.needs_exact_cudnn_minor
        # PyTorch's wheels that name no cuDNN bring their own.
        in_package = paths.is_under(cudnn.library.path, stack.build.path)
        is_own = in_package and not cudnn.library.real_path
        if not (is_last or is_own or stack.is_described):
            summary = "The cuDNN that it was built with is not known."
            if "." not in loaded_minor:
                summary = "The version of its cuDNN is not known."
            yield unknown(summary, stack.explain_choice(cudnn), cause="cudnn-too-old", fix=TRY_IT)
        return
    too_old = is_older(loaded_minor, built_minor)
    if too_old or (needs.needs_exact_cudnn_minor and loaded_minor != built_minor):
        yield wrong_copy(
            stack,
            host_gpu,
            cudnn,
            "cudnn-too-old" if too_old else "cudnn-mismatch",
            f"{stack.title} needs cuDNN {cudnn_wanted(stack, host_gpu)}, and gets {loaded}.",
            stack.symptom("cudnn-version", found=loaded, needed=built),
            f"It was built with cuDNN {built}.",
        )


def _supports_gpu(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    cudnn, version, cuda = stack.load.cudnn, stack.load.cudnn_version or "", stack.needs.cuda or ""
    floor = nvidia.cudnn_floor(version, cuda)
    if not (cudnn and floor and host_gpu.capability and is_older(host_gpu.capability, floor)):
        return
    summary = f"cuDNN {version} no longer supports {host_gpu.gpu_name}."
    symptom = "CUDNN_STATUS_ARCH_MISMATCH or CUDNN_STATUS_EXECUTION_FAILED at the first convolution"
    card = f"It needs compute capability {floor}, and the GPU has {host_gpu.capability}."
    if is_older(host_gpu.capability, nvidia.cudnn_floor(stack.needs.cudnn or "", cuda) or "0"):
        fix = no_build_for_gpu(stack, host_gpu)
        yield finding("broken", "gpu-too-old", summary, evidence=[card], symptom=symptom, fix=fix)
    else:
        yield wrong_copy(stack, host_gpu, cudnn, "gpu-too-old", summary, symptom, card)
