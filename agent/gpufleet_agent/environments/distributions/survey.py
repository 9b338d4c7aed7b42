"""What can be learnt of a distribution without reading its Python code."""

import os
import re
from contextlib import suppress
from functools import cached_property

from packaging.requirements import Requirement

from gpufleet_agent.environments.distributions.altered_files import (
    altered_binaries,
    altered_sources,
)
from gpufleet_agent.environments.distributions.binaries import Outline, numpy_abi_of, outline_of
from gpufleet_agent.environments.distributions.inventory import Inventory
from gpufleet_agent.environments.distributions.records import Record
from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_proto.facts_pb2 import AlteredFile

_CUDA = re.compile(
    r"(?:lib)?(?:cuda|nvcuda|cudart|cublas|cufft|curand|cusolver|cusparse|cudnn|nccl|nvrtc|nvjitlink)"
    r"(?:lt)?(?:64_|[-_.])",
    re.IGNORECASE,
)
_LIBRARIES = {
    package.name: re.compile(
        rf"lib(?:{package.libraries or '(?!)'})\.so.*|(?:{package.dlls or '(?!)'})\.dll"
    )
    for package in GPU_PACKAGES
}
_DISTRIBUTIONS = [(re.compile(package.distributions), package) for package in GPU_PACKAGES]
_TAGGED = re.compile(r"([\w/]+)\.(?:cpython-|cp)(\d)(\d+)[a-z]*-[\w-]+(\.so|\.pyd)")
_MAX_BINARIES = 5000


def declared_name(distribution: str) -> str | None:
    """Return the name of the declared GPU package that a distribution is, or is a part of."""
    return next((p.name for pattern, p in _DISTRIBUTIONS if pattern.fullmatch(distribution)), None)


class Survey:
    """Each property may raise OSError."""

    def __init__(self, record: Record, inventory: Inventory) -> None:
        self.record, self._inventory = record, inventory
        self.declared = declared_name(record.name)
        self.is_framework = any(p.name == self.declared and not p.standalone for p in GPU_PACKAGES)
        self.is_nvidia_library = (
            record.name.startswith("nvidia-")
            and not self.declared
            and (not record.rows or set(record.import_names) <= {"nvidia", "cusparselt"})
            and not any(size and size > 4096 for size in record.sources.values())
        )

    @property
    def is_read_elsewhere(self) -> bool:
        """Whether a Build or Environment.folders has its libraries."""
        return self.is_framework or self.is_nvidia_library

    @cached_property
    def altered(self) -> dict[str, AlteredFile]:
        if len(self.record.binaries) > _MAX_BINARIES:
            raise OSError(f"it has more than {_MAX_BINARIES:,} compiled files")
        return {file.path: file for file in altered_binaries(self.record, self._inventory)}

    def add_altered_sources(self) -> None:
        self.altered.update({f.path: f for f in altered_sources(self.record, self._inventory)})

    @cached_property
    def outlines(self) -> dict[str, Outline]:
        """Its compiled files that are whole, its own, and for this Python."""
        outlines = {}
        for path in self.record.binaries:
            if path not in self.altered and not self._inventory.finder.is_for_another_python(path):
                with suppress(OSError if self.is_read_elsewhere else FileNotFoundError):
                    outlines[path] = outline_of(path)
        return outlines

    @cached_property
    def stranded(self) -> dict[str, tuple[str, str]]:
        """Its modules that only another Python can load: the file and that Python, by module.

        A module's key is the path that it would have if it were for any Python.
        """
        finder, stranded = self._inventory.finder, {}
        for path in filter(finder.is_for_another_python, self.record.binaries):
            if match := _TAGGED.fullmatch(path.removeprefix(f"{self.record.site}/")):
                # A folder of its stubs, such as torch/_C, is no substitute.
                other = finder.find(match[1].replace("/", "."))
                if not (other and other.path):
                    untagged = f"{self.record.site}/{match[1]}{match[4]}"
                    stranded[untagged] = path, f"{match[2]}.{match[3]}"
        return stranded

    @cached_property
    def linked_packages(self) -> list[str]:
        needed = {name for outline in self.outlines.values() for name in outline.needed}
        needed -= {os.path.basename(path) for path in self.outlines}
        return [name for name, pattern in _LIBRARIES.items() if any(map(pattern.fullmatch, needed))]

    @cached_property
    def uses_gpu(self) -> bool:
        """Whether its compiled code links CUDA or a declared package, or carries GPU code."""
        if self.is_read_elsewhere:
            return False
        return any(map(self.is_for_gpu, self.outlines))

    def is_for_gpu(self, path: str) -> bool:
        outline = self.outlines[path]
        patterns = (_CUDA.match, *(pattern.fullmatch for pattern in _LIBRARIES.values()))
        return outline.has_gpu_code or any(is_it(n) for n in outline.needed for is_it in patterns)

    def required_packages(self, *, with_extras: bool = False) -> list[str]:
        names = (r.name for r in self.record.requirements if with_extras or not r.is_extra)
        return [name for name in dict.fromkeys(map(declared_name, names)) if name]

    @cached_property
    def unmet(self) -> list[str]:
        """Its requirements that apply here and are not installed."""
        absent = (r for r in self.record.requirements if r.name not in self._inventory.by_name)
        return [r.text for r in absent if not r.is_extra and self._parsed(r.text)]

    def breaks_a_pin(self) -> bool:
        for name, text in (r for r in self.record.requirements if not r.is_extra):
            if (other := self._inventory.by_name.get(name)) and (wanted := self._parsed(text)):
                with suppress(ValueError):
                    if not wanted.specifier.contains(other.package.version, prereleases=True):
                        return True
        return False

    def numpy_misfits(self, installed: tuple[int, ...]) -> list[str]:
        """Return its modules that refuse this NumPy."""
        misfits = []
        for path in sorted(self.outlines, key=lambda path: self.record.binaries[path] or 0):
            if abi := numpy_abi_of(path):
                if not abi.accepts(installed):
                    misfits.append(path)
                elif not misfits:
                    # One NumPy builds a whole distribution.
                    break
        return misfits

    def has_module_for(self, numpy: tuple[int, ...]) -> bool:
        return any(abi.accepts(numpy) for abi in filter(None, map(numpy_abi_of, self.outlines)))

    @property
    def may_use_numpy(self) -> bool:
        """Whether it, or one of its requirements, names NumPy."""
        required = (
            self._inventory.by_name.get(r.name) for r in self.record.requirements if not r.is_extra
        )
        records = [self.record, *filter(None, required)]
        return self.needs_numpy or any(
            r.name == "numpy" for one in records for r in one.requirements
        )

    @property
    def needs_numpy(self) -> bool:
        """Whether it requires NumPy, or states no requirements at all."""
        stated = self.record.requirements
        return not stated or any(r.name == "numpy" and not r.is_extra for r in stated)

    def _parsed(self, text: str) -> Requirement | None:
        """Return a requirement, unless it is malformed or its marker leaves it out."""
        python = self._inventory.python
        versions = {"python_version": python, "python_full_version": f"{python}.99"}
        with suppress(ValueError, KeyError, RecursionError):
            requirement = Requirement(text)
            if not requirement.marker or requirement.marker.evaluate(versions):
                return requirement
        return None
