"""Versions that a wheel states only as constants in its x86-64 code."""

import re
from collections.abc import Iterator
from itertools import pairwise

import capstone  # type: ignore[import-untyped]

from gpufleet_compat.catalogue.nvidia import parse_cudnn_version
from gpufleet_compat.model.versions import dotted
from tools.catalogue.binaries import Library
from tools.catalogue.wheel import Unreadable

_MISMATCH_MESSAGE = b"Loaded runtime CuDNN library"
_LEA_RELATIVE = re.compile(rb"[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]")  # + distance
_CALL_WITH_CONSTANT = re.compile(rb"\xbf(...\0)[\xe8\xe9]", re.DOTALL)  # mov edi, N; call or jmp
_WIDE = re.compile(r"qword |r[a-z]{2}$|r\d+$")

# Bytes around the message that hold the constants in the wheels of TensorFlow 1.0 to 2.15.
_BEFORE, _NEAR = 1500, 250


def tensorflow_cudnn(library: Library, majors: set[int]) -> str:
    """Return the cuDNN that `CudnnSupport::Init` compares the loaded one with.

    Windows builds have no symbols, so the function is found by the message that it logs.
    """
    versions = set()
    for code, position in _uses_of(library, _MISMATCH_MESSAGE):
        # Up to 1.7 it is one number, such as 7005, beside its rounded form, 7000.
        near = _constants(code[max(0, position - _NEAR) : position + _NEAR])
        if packed := [number for number in near if number // 1000 in majors]:
            versions.add(dotted(parse_cudnn_version(max(packed))))
            continue
        numbers = list(_constants(code[max(0, position - _BEFORE) : position]))
        for major, minor, patch in zip(numbers, numbers[1:], numbers[2:], strict=False):
            if major in majors and minor < 10 and patch < 10:
                versions.add(f"{major}.{minor}.{patch}")
                break  # later runs are the arguments that format the message
    if len(versions) != 1:
        raise Unreadable(f"the code suggests cuDNN {sorted(versions)}, not one version")
    return versions.pop()


def jax_cuda_and_cudnn(library: Library, cuda_major: int) -> tuple[str, str]:
    """Return the CUDA and cuDNN versions, from their adjacent getters in `_versions.so`."""
    _, code = library.section(".text")
    numbers = (int.from_bytes(raw, "little") for raw in _CALL_WITH_CONSTANT.findall(code))
    for cuda, cudnn in pairwise(numbers):
        plausible = 8000 <= cudnn < 9000 or 90000 <= cudnn < 120000
        if cuda // 1000 == cuda_major and cuda % 10 == 0 and plausible:
            return f"{cuda_major}.{cuda % 1000 // 10}", dotted(parse_cudnn_version(cudnn))
    raise Unreadable("_versions.so holds no CUDA and cuDNN versions")


def _uses_of(library: Library, text: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield the code, with each position in it that takes the address of `text`."""
    data_address, data = library.section(".rodata", ".rdata")
    code_address, code = library.section(".text")
    for match in re.finditer(re.escape(text), data):
        for position in _references(code, data_address + match.start() - code_address):
            yield code, position


def _references(code: bytes, target: int) -> Iterator[int]:
    """Yield each 7-byte `lea` whose last four bytes give the distance from its end to `target`.

    The upper half of that distance is the same for 64 KB of code at a time. Searching for it is
    far quicker than decoding each of several million `lea`.
    """
    for upper in range((target - len(code)) >> 16, (target >> 16) + 1):
        needle, last_end = upper.to_bytes(2, "little", signed=True), target - (upper << 16)
        at = code.find(needle, max(0, last_end - 0x10001), last_end)
        while at >= 0:
            end = at + 2
            distance = int.from_bytes(code[end - 4 : end], "little", signed=True)
            if end + distance == target and _LEA_RELATIVE.match(code, end - 7):
                yield end - 7
            at = code.find(needle, at + 1, last_end)


def _constants(code: bytes) -> Iterator[int]:
    """Yield the 32-bit constants that the code moves. Compilers may pack two into 64 bits."""
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.skipdata = True  # the slice may start inside an instruction
    for _, _, mnemonic, operands in decoder.disasm_lite(code, 0):
        target, _, source = operands.partition(", ")
        if mnemonic == "xor" and target == source:
            yield 0
        elif mnemonic in ("mov", "movabs") and re.fullmatch(r"\d|0x[0-9a-f]+", source):
            high, low = divmod(int(source, 0), 1 << 32)
            yield low
            if _WIDE.match(target):
                yield high
