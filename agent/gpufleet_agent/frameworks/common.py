"""Helpers shared by the framework readers."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from gpufleet_agent.libraries import native
from gpufleet_agent.libraries.library import read_library
from gpufleet_agent.system import files, paths
from gpufleet_proto.facts_pb2 import Build


@contextmanager
def reading(build: Build) -> Iterator[None]:
    """Catch an OSError and mark only this build as unreadable."""
    build.probe.CopyFrom(files.read())
    try:
        yield
    except OSError as error:
        build.probe.CopyFrom(files.unreadable(error))


def first_text(*candidates: str) -> str:
    return next(filter(None, map(files.read_text, candidates)), "")


def capture(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def add_entry_point(build: Build, path: str) -> None:
    if library := read_library(paths.tidy(path)):
        build.entry_points.append(library)


def require(build: Build, *needed: str) -> bool:
    """Return True if all the files exist. Otherwise mark the build as absent."""
    missing = [path for path in needed if files.record_fingerprint(path) == files.ABSENT]
    if missing:
        build.probe.CopyFrom(files.absent(f"{paths.tidy(missing[0])} is missing"))
    return not missing


def extension_module(stem: str) -> str:
    """Return the path of a compiled module, with its ABI tag if it is there and has one."""
    folder, name = os.path.split(stem)
    tagged = files_like(folder, rf"{re.escape(name)}(\.[\w-]+)?\{native.EXTENSION}")
    return tagged[0] if tagged else stem + native.EXTENSION


def files_like(folder: str, pattern: str) -> list[str]:
    return [files.join(folder, n) for n in files.names_in(folder) if re.fullmatch(pattern, n)]
