"""Whether the unversioned library names exist, without which some releases of cuDNN 8 abort."""

from collections.abc import Iterator

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.fixes import steps
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.loader.glibc import LIBRARY_PATH, LoadedLibrary
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.status import Cause
from gpufleet_compat.model.versions import is_older, minor_of
from gpufleet_compat.rules.evidence import may_be_missing
from gpufleet_compat.stack import Stack
from gpufleet_proto import paths
from gpufleet_proto.verdicts_pb2 import Finding

# Found by running 8.4.1, 8.5.0, 8.6.0, 8.7.0 and 8.9.0 with glibc 2.28 and 2.36.
_ASKS_FOR = {"8.4": "libcuda.so", "8.5": "libcuda.so", "8.6": "libcuda.so", "8.7": "libnvrtc.so"}


def unversioned_names_are_there(stack: Stack, _host_gpu: HostGpu) -> Iterator[Finding]:
    load, glibc = stack.load, stack.files.system.glibc_version
    part = load.chosen("cudnn_cnn_infer")
    name = _ASKS_FOR.get(minor_of(load.cudnn_version))
    # A description does not say which links there are.
    if not (part and part.was_read and name) or stack.is_described:
        return
    # It could do without NVRTC, but takes what newer glibcs leave in `dlerror` for a failure.
    if name == "libnvrtc.so" and (is_older(glibc, "2.34") or stack.needs.opens_cudnn_parts):
        return
    if stack.install.os == "windows" or not (missing := load.process.would_miss(name, part)):
        return
    library = nvidia.library_of(name)
    real = load.chosen(library)
    # A driver on no search path counts as loadable by everyone, under any of its names.
    if library == "cuda" and not (real or missing.doubts):
        return
    cause: Cause = "driver-missing" if library == "cuda" else "cuda-missing"
    if not glibc:
        summary = f"cuDNN {load.cudnn_version} needs {name}, which was not looked for."
        why = "This host's agent reports neither glibc's version nor such links."
        yield unknown(summary, why, cause=cause, fix=TRY_IT)
        return
    if missing.doubts:
        yield may_be_missing(stack, [missing], cause)
        return
    copies = (lib for (_, n), lib in stack.files.libraries.items() if n.startswith(f"{name}."))
    source = real.library if real else next(copies, None)
    yield finding(
        "broken",
        cause,
        f"cuDNN {load.cudnn_version} cannot load its convolutions without {name}.",
        evidence=[f"{part.library.path} asks for that exact name, with no version."],
        symptom=f"Could not load library {part.library.name}. Error: {name}: cannot open shared "
        "object file, at the first convolution",
        fix=_link(stack, part, name, source.path if source else ""),
    )


def _link(stack: Stack, part: LoadedLibrary, name: str, source: str) -> Fix:
    searched = (folder for folder, _ in stack.load.process.search_path(part))
    own = next((path for path in searched if paths.key(path) == paths.key(part.folder)), "")
    if source and paths.is_under(own, stack.environment.path):
        step = steps.link(source, f"{own}/{name}")
        return steps.fix(stack, "Give the library that name beside cuDNN.", step)
    if (wheel := part.library.package.name).startswith("nvidia-cudnn-"):
        advice = "Install cuDNN 8.9, which needs no such name."
        return steps.fix(stack, advice, steps.install(f"{wheel}>=8.9,<9"))
    return Fix(
        f"Make a link called {name} to {source or f'{name}.11.2'} in a folder on {LIBRARY_PATH}, "
        "or install cuDNN 8.9."
    )
