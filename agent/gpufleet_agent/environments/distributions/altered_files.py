"""Compares a distribution's files with its record."""

import ast
import warnings
from collections.abc import Iterator
from contextlib import suppress

from gpufleet_agent.environments.distributions.binaries import outline_of
from gpufleet_agent.environments.distributions.inventory import Inventory
from gpufleet_agent.environments.distributions.records import Record, text_of
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import AlteredFile, Package

_BLOCK_BYTES = 4096
# A shared namespace's __init__.py is no longer than this, and Python does not miss it.
_BOILERPLATE_BYTES = 1024


def altered_binaries(record: Record, inventory: Inventory) -> Iterator[AlteredFile]:
    """Yield those gone, cut short or another's. patchelf, strip and conda change sizes too."""
    for path, recorded in record.binaries.items():
        size = _size(path, recorded)
        if size is None:
            if record.lists_what_was_installed and recorded:
                yield AlteredFile(path=path, recorded_bytes=recorded)
        elif size != recorded:
            altered = AlteredFile(path=path, recorded_bytes=recorded or 0, bytes=size)
            others = _sharing(record, path, inventory)
            if writer := next((o for o in others if o.binaries.get(path) == size), None):
                altered.written_by.CopyFrom(
                    Package(name=writer.name, version=writer.package.version)
                )
                yield altered
            elif (recorded is None or size < recorded) and _is_cut_short(path):
                altered.cut_short = True
                yield altered


def altered_sources(record: Record, inventory: Inventory) -> Iterator[AlteredFile]:
    """Yield the Python files that are gone or cut short. An edited one is its owner's business."""
    if not record.lists_what_was_installed:
        return
    for path, recorded in record.sources.items():
        if not recorded or ((size := _size(path, recorded)) is not None and size >= recorded):
            continue
        others = _sharing(record, path, inventory)
        if (
            path.endswith("/__init__.py")
            and recorded <= _BOILERPLATE_BYTES
            and (others or size == 0)
        ):
            continue
        if size is None:
            yield AlteredFile(path=path, recorded_bytes=recorded)
        elif not any(other.sources.get(path) == size for other in others) and _ends_early(
            path, size
        ):
            yield AlteredFile(path=path, recorded_bytes=recorded, bytes=size, cut_short=True)


def _sharing(record: Record, path: str, inventory: Inventory) -> list[Record]:
    top = path.removeprefix(f"{record.site}/").partition("/")[0]
    return [other for other in inventory.providers(top) if other is not record]


def _size(path: str, recorded: int | None) -> int | None:
    """Return None if the file is gone. Whoever must read a closed file says so."""
    try:
        return files.status(path).st_size
    except OSError:
        return None if files.fingerprint_of(path) == files.ABSENT else recorded


def _is_cut_short(path: str) -> bool:
    with suppress(OSError):
        return outline_of(path).is_cut_short
    return False


def _ends_early(path: str, size: int) -> bool:
    if size % _BLOCK_BYTES == 0:
        return True
    text = text_of(path, files.MAX_TEXT_BYTES)
    if text.endswith("\n") or size > files.MAX_TEXT_BYTES:
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return True
    return False
