"""Diagnoses an exception whose message matches no signature."""

import re
from dataclasses import dataclass, replace

from gpufleet_compat.logs.addons import addon_in
from gpufleet_compat.logs.crashes import Crash
from gpufleet_compat.logs.signature import FAILS_ON_GPU, HIDES_GPU, Diagnosis, not_stack
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.status import Cause

# Python itself raises these, for a mistake in the line that it is running.
_MISTAKE = re.compile(
    r".{0,20}(?:key|index|type|name|attribute|syntax|indentation|unboundlocal|zerodivision"
    r"|filenotfound)error"
)
# Such a line may fail only because the framework lists no GPU.
_ASKS_FOR_GPU = re.compile(r"gpu|cuda|device")
# The word CUDA alone says little: every complaint about a tensor on the GPU has it.
_ABOUT_THE_STACK = re.compile(
    r"cuda(?:_?error|runtime|driver|init|version|setup|call|fail|toolkit|librar)"
    r"|(?:cudnn|cublas|cufft|cusolver|cusparse|curand|nccl)"
    r"(?:_status|error|fail|runtime|version|librar)"
    r"|nvml|nvidia|nvrtc|ptx|\.so[.:]|\.dll|dllload|internalerror|error:internal"
)
_MISSING_SYMBOL = re.compile(r"\.so[.\d]*:undefinedsymbol|notdefinedinfile")
_WRONG_INTERFACE = re.compile(
    r".{0,20}(?:(?:attribute|type|notimplemented)error|importerror:cannotimport"
    r"|error:nomodulenamed'?(?:\w+\.|protobuf|google))"
)
# TensorFlow's top level is left out: what it lacks is nearly always the program's use of 1.x.
_FRAMEWORK_LACKS = re.compile(
    r".{0,60}error:(?:module|cannotimportname'\w+'from|nomodulenamed(?='\w+[._]))"
    r"'(?:(?:jax|jaxlib|flax|torch|torchvision|triton|keras|numpy|scipy|google\.protobuf)[.']"
    r"|tensorflow(?:\.|_estimator|_core))"
)
_NO_PACKAGE = re.compile(r".{0,20}error:nomodulenamed(?:'[a-z]\w*(?<!_cuda)'|[a-z]+$)")

_NOT_INSTALLED = not_stack(
    "The Python that ran this has no such package.",
    "Activate the environment that has it, or install it. `gpufleet check` lists environments.",
)
_OWN_ERROR = not_stack(
    "Python stopped at a line of the program itself, and not in an installed package.",
    "Look at the code and the data that the traceback points to. Reinstalling CUDA will not help.",
)
_LACKS_REQUIREMENT = Diagnosis(
    "package-conflict",
    "An installed package imports another that is not installed.",
    Fix("Install the package that provides that module.", ("python -m pip check",)),
)
_INTERRUPTED = not_stack("The program was interrupted, as by Ctrl+C.")
_UNKNOWN_ERROR = Diagnosis(
    "undetermined",
    "The program ended with an error that gpufleet does not know. Its cause is open.",
    Fix("Check the environment itself.", ("gpufleet check",)),
    "unknown",
)
_CLASH = Diagnosis(
    "package-conflict",
    "One installed package expects something that another lacks, so their versions likely clash.",
    Fix("Bring the last two packages in the traceback into step.", ("pip check",)),
    "unknown",
)
_FRAME = re.compile(
    r"(?:\.py|<stdin|<string|<ipython-input[-\w]{0,40}?|cellin\[\d+\])"
    r"(?:\"?,line\d+|:\d+(?![\d:\]])|\]\([^)]{0,200}\)|(?=in))"
    r"(?P<function>,?in(?P<module><module|<cell)?)?"
)
# These run a program from inside site-packages, and import nothing.
_RUNNERS = ("__main__", "launcher", "launch", "run")
# Further below a module's top level than this, the module is running a program.
_IMPORT_DEPTH = 4


def diagnosis_of(crash: Crash) -> tuple[Diagnosis, tuple[Cause, ...]]:
    """Return the diagnosis, and the causes that explain it better if the log shows one."""
    if crash.indirect:
        return _UNKNOWN_ERROR, (*FAILS_ON_GPU, "build-tools")
    if "keyboardinterrupt" in crash.text[:40]:
        return _INTERRUPTED, ()
    addon = addon_in(crash.traceback + crash.text)
    if _MISSING_SYMBOL.search(crash.text) or _packages_clash(crash):
        return replace(_CLASH, distribution=addon), ("package-conflict",)
    if _NO_PACKAGE.match(crash.text):
        is_needed = _importing_a_package(_frames_in(crash.traceback))
        return replace(_LACKS_REQUIREMENT, distribution=addon) if is_needed else _NOT_INSTALLED, ()
    if _ABOUT_THE_STACK.search(crash.text[:300]):
        return replace(_UNKNOWN_ERROR, distribution=addon), FAILS_ON_GPU + HIDES_GPU
    if _is_programs_mistake(crash):
        return _OWN_ERROR, ()
    return replace(_UNKNOWN_ERROR, distribution=addon), ()


def _is_programs_mistake(crash: Crash) -> bool:
    frames = _frames_in(crash.traceback)
    if not frames or frames[-1].installed or not _MISTAKE.match(crash.text):
        return False
    return not _ASKS_FOR_GPU.search(crash.traceback[frames[-1].end :])


def _packages_clash(crash: Crash) -> bool:
    frames = _frames_in(crash.traceback)
    if _importing_a_package(frames) and _WRONG_INTERFACE.match(crash.text):
        return True
    in_the_program = bool(frames) and not frames[-1].installed
    return bool(_FRAMEWORK_LACKS.match(crash.text)) and not in_the_program


@dataclass(frozen=True)
class _Frame:
    installed: bool
    top_level: bool
    end: int


def _frames_in(text: str) -> list[_Frame]:
    """Return the frames of a squeezed, lower-case traceback, outermost first."""
    frames, start = [], 0
    for match in _FRAME.finditer(text):
        path, start = text[start : match.start()], match.end()
        # IPython names no function at a module's top level.
        top_level = bool(match["module"]) or not match["function"]
        installed = match[0].startswith(".py") and "-packages" in path
        frames.append(_Frame(installed, top_level and not path.endswith(_RUNNERS), start))
    return frames


def _importing_a_package(frames: list[_Frame]) -> bool:
    """Return True if the failure came while an installed package was being imported."""
    for frame in reversed(frames[-_IMPORT_DEPTH:]):
        if not frame.installed or frame.top_level:
            return frame.installed
    return False
