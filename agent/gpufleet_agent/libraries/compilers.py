"""What packages compile with at run time: ptxas and libdevice, compilers, and Python's headers."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping

from gpufleet_agent.libraries import native
from gpufleet_agent.libraries.cudnn import cuda_release
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import CompilerPart, Environment, Folder
from gpufleet_proto.variables import folders_in, program_paths, toolkit_named

# cuda.h states its version within its first few hundred lines.
_HEADER_BYTES = 32 << 10


def read_compiler_parts(roots: Iterable[str], programs: Iterable[str] = ()) -> list[Folder]:
    """Find ptxas and libdevice under the toolkit `roots`, and ptxas in the `programs` folders."""
    parts_in = {root: _compiler_parts(root) for root in roots}
    for folder in programs:
        if folder not in parts_in and files.exists(ptxas := files.join(folder, native.PTXAS)):
            parts_in[folder] = [_ptxas(ptxas)]
    return [
        Folder(path=path, probe=files.read(), compiler_parts=parts)
        for path, parts in parts_in.items()
        if parts
    ]


def may_have_compiler_parts(root: str) -> bool:
    """Return False if the listing rules them out, which leaves one path to watch and not two."""
    try:
        return any(name.lower() in ("bin", "nvvm") for name in files.names_in(root))
    except OSError:
        return True


def _compiler_parts(root: str) -> list[CompilerPart]:
    parts = []
    if files.exists(ptxas := files.join(root, f"bin/{native.PTXAS}")):
        parts.append(_ptxas(ptxas))
    if files.exists(libdevice := files.join(root, "nvvm/libdevice/libdevice.10.bc")):
        parts.append(CompilerPart(name="libdevice", path=libdevice))
    return parts


def _ptxas(path: str) -> CompilerPart:
    root = os.path.dirname(os.path.dirname(files.real_path(path)))
    return CompilerPart(name="ptxas", path=path, version=toolkit_version(root))


def toolkit_version(root: str) -> str | None:
    try:
        stated = json.loads(files.read_text_or_empty(f"{root}/version.json"))["cuda"]["version"]
    except (ValueError, LookupError, TypeError, RecursionError):
        stated = files.read_text_or_empty(f"{root}/version.txt").removeprefix("CUDA Version ")
    # The third number may be a date.
    version = re.match(r"([0-9]{1,2}\.[0-9]{1,2})(?![0-9])", str(stated))
    version = version or re.search(r"(?:/cuda-|\\v)([0-9]{1,2}\.[0-9]{1,2})$", root)
    return version[1] if version else None


def read_build_tools(environment: Environment, host_root: str) -> None:
    """Fill in the compilers that any of its launches could pick, and Python's headers."""
    builds = (build for site in environment.sites for build in site.builds)
    if sys.platform == "win32" or not any(build.uses_cuda for build in builds):
        return
    settings = [dict(source.variables) for source in environment.variable_sources] or [{}]
    named = {
        word for values in settings for v in ("CC", "CXX") for word in values.get(v, "").split()[:1]
    }
    found: list[str] = []
    for values in settings:
        for name in ("gcc", "c++", "nvcc", *sorted(named)):
            found += _on_path(name, values)
        if not _on_path("gcc", values):
            found += _on_path("clang", values)
    toolkits = [root for values in settings for root in folders_in(toolkit_named(values))]
    usual = f"{host_root}/usr/local"
    toolkits += [f"{usual}/cuda", *(p for p in files.paths_in(usual) if "/local/cuda-" in p)]
    found += filter(files.is_file, (f"{root}/bin/nvcc" for root in toolkits))
    found += filter(files.is_file, _header_paths(environment))
    for path in dict.fromkeys(found):
        tool = environment.build_tools.add(name=os.path.basename(path), path=path)
        if tool.name == "nvcc" and (version := _nvcc_version(path, environment)):
            tool.version = version
    environment.build_tools_probe.CopyFrom(files.read())


def _on_path(name: str, variables: Mapping[str, str]) -> list[str]:
    """Return the program that a shell would run, in a list that may be empty."""
    return next(([path] for path in program_paths(name, variables) if files.is_file(path)), [])


def _header_paths(environment: Environment) -> Iterator[str]:
    minor = ".".join(environment.python_version.split(".")[:2])
    settings = files.read_text_or_empty(f"{environment.path}/pyvenv.cfg")
    programs = re.findall(r"^home *= *(/.*?)/?$", settings, re.MULTILINE)[:1]
    interpreter = environment.interpreter
    programs.append(os.path.dirname(interpreter.real_path or interpreter.path))
    for prefix in dict.fromkeys(os.path.dirname(files.real_path(p)) for p in programs if p):
        yield from (f"{prefix}/include/python{minor}{abi}/Python.h" for abi in ("", "m", "t"))


def _nvcc_version(path: str, environment: Environment) -> str | None:
    by_conda = [p.version for p in environment.conda_packages if p.name.startswith("cuda-nvcc")]
    if by_conda and files.is_under(path, environment.path):
        return ".".join(by_conda[0].split(".")[:2])
    # It may be a script that starts the real one.
    started = re.search(r"\A#!.*^exec \"?(/[\w./-]+/nvcc)\b", _start_of(path), re.M | re.S)
    for program in (started[1], path) if started else (path,):
        root = os.path.dirname(os.path.dirname(files.real_path(program)))
        stated = re.search(
            r"#define CUDA_VERSION +(\d{4,5})\b", _start_of(f"{root}/include/cuda.h")
        )
        if version := toolkit_version(root) or (stated and cuda_release(int(stated[1]))):
            return version
    return None


def _start_of(path: str) -> str:
    try:
        with files.open_regular(path) as file:
            return file.read(_HEADER_BYTES).decode("ascii", "replace")
    except OSError:
        return ""
