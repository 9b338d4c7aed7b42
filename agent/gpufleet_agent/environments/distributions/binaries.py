"""A first look at each compiled file. One that is shared by hard links is read once."""

from collections.abc import Callable
from typing import BinaryIO, Generic, NamedTuple, TypeVar

from gpufleet_agent.environments.distributions.numpy_abi import NumpyAbi, numpy_abi
from gpufleet_agent.libraries.elf import Elf
from gpufleet_agent.libraries.fatbin import has_gpu_code, read_gpu_code
from gpufleet_agent.libraries.pe import Pe
from gpufleet_agent.system import files

_T = TypeVar("_T")
_MAX_REMEMBERED = 20_000


class ReadOnce(Generic[_T]):
    """A reader that remembers its answer for each file, for as long as the worker lives."""

    def __init__(self, read: Callable[[BinaryIO], _T]) -> None:
        self._read = read
        self._known: dict[tuple[object, ...], _T] = {}

    def __call__(self, path: str) -> _T:
        found = files.status(path)
        key = found.st_dev, found.st_ino or path, found.st_size, found.st_mtime_ns
        if key not in self._known:
            if len(self._known) >= _MAX_REMEMBERED:
                self._known.clear()
            with files.open_regular(path) as file:
                self._known[key] = self._read(file)
        return self._known[key]


class Outline(NamedTuple):
    needed: tuple[str, ...] = ()
    has_gpu_code: bool = False
    # It ends before what the loader maps.
    is_cut_short: bool = False


def _outline(file: BinaryIO) -> Outline:
    try:
        needed = Pe(file).imports() if file.read(2) == b"MZ" else Elf(file).needed()
    except OSError as error:
        return Outline(is_cut_short="cut short" in str(error))
    return Outline(tuple(needed), has_gpu_code(file))


def _numpy_abi(file: BinaryIO) -> NumpyAbi | None:
    try:
        return numpy_abi(file)
    except OSError:
        return None


outline_of = ReadOnce(_outline)
gpu_code_of = ReadOnce(read_gpu_code)
numpy_abi_of = ReadOnce(_numpy_abi)
