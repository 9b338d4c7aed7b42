"""Diagnoses an exception whose message matches no signature."""

import re
from dataclasses import dataclass

from gpufleet_compat.logs.crashes import Crash
from gpufleet_compat.logs.signature import FAILS_ON_GPU, HIDES_GPU, Diagnosis, not_stack
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.status import Cause

# Exceptions of these types are about the program, whatever their message mentions.
_ORDINARY_TYPE = re.compile(
    r".{0,20}(?:key|index|type|value|name|attribute|syntax|notfound|permission|invalidargument"
    r"|decode|division|outofrange|dataloss|notimplemented)error"
)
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
_NO_FRAMEWORK = re.compile(r".{0,20}error:nomodulenamed'?(?:tensorflow|torch|jax)(?:'|$)")

_NOT_INSTALLED = not_stack(
    "The Python that ran this has no such framework.",
    "Activate the environment that has it, or install it. `gpufleet check` lists those that do.",
)
_OWN_ERROR = not_stack(
    "The program ended with an error of its own, not one of the GPU stack.",
    "Look at the code and the data that the traceback points to. Reinstalling CUDA will not help.",
)
_UNKNOWN_ERROR = Diagnosis(
    "undetermined",
    "The program ended with an error that may come from the GPU stack; the log does not show why.",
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
    # A data loader's workers run the program's own code, on the CPU.
    if crash.indirect and "dataloaderworker" not in crash.text:
        return _UNKNOWN_ERROR, FAILS_ON_GPU
    if _NO_FRAMEWORK.match(crash.text):
        return _NOT_INSTALLED, ()
    if _MISSING_SYMBOL.search(crash.text) or _packages_clash(crash):
        return _CLASH, ("package-conflict",)
    if _ABOUT_THE_STACK.search(crash.text[:300]) and not _ORDINARY_TYPE.match(crash.text):
        return _UNKNOWN_ERROR, FAILS_ON_GPU + HIDES_GPU
    return _OWN_ERROR, ()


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


def _frames_in(text: str) -> list[_Frame]:
    """Return the frames of a squeezed, lower-case traceback, outermost first."""
    frames, start = [], 0
    for match in _FRAME.finditer(text):
        path, start = text[start : match.start()], match.end()
        # IPython names no function at a module's top level.
        top_level = bool(match["module"]) or not match["function"]
        installed = match[0].startswith(".py") and "-packages" in path
        frames.append(_Frame(installed, top_level and not path.endswith(_RUNNERS)))
    return frames


def _importing_a_package(frames: list[_Frame]) -> bool:
    """Return True if the failure came while an installed package was being imported."""
    for frame in reversed(frames[-_IMPORT_DEPTH:]):
        if not frame.installed or frame.top_level:
            return frame.installed
    return False
