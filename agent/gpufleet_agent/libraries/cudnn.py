"""Reads cuDNN's version from its machine code, which is right even if the file's name is not."""

import re
from collections.abc import Callable

from gpufleet_proto.facts_pb2 import Library

# cuDNN 8 and 9 keep the real functions in one of their parts.
_CORE = re.compile(r"(?:lib)?cudnn(?:_ops_infer|_graph)?(?:\.so\.|64_)(\d+)", re.IGNORECASE)
# x86's `mov eax, N` where a return or a function's epilogue follows.
_RETURNED = re.compile(rb"\xb8(...\x00)(?=[\xc3\xc9\x5b\x5d]|\x41[\x5c-\x5f]|\x48)", re.DOTALL)


def read_cudnn_version(library: Library, code_of: Callable[[str], bytes | None]) -> None:
    def returned_by(function: str) -> list[int]:
        operands = _RETURNED.findall(code_of(function) or b"")
        return [int.from_bytes(operand, "little") for operand in operands]

    if not (core := _CORE.match(library.name)):
        return
    for number in returned_by("cudnnGetVersion"):
        major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)
        if str(major) == core[1]:
            library.version = f"{major}.{rest // 100}.{rest % 100}"
            break
    else:
        return
    releases = map(cuda_release, returned_by("cudnnGetCudartVersion"))
    if cuda := next(filter(None, releases), None):
        library.built_for_cuda = cuda


def cuda_release(number: int) -> str | None:
    """Convert CUDA's version number to a release: 11020 is 11.2. None if it is implausible."""
    is_release = 7000 <= number < 30_000 and number % 10 == 0
    return f"{number // 1000}.{number % 1000 // 10}" if is_release else None
