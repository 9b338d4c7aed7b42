"""A distribution's metadata and its list of files, as pip, uv, conda or setuptools left them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gpufleet_agent.environments.packages import MAX_RECORD_BYTES, METADATA_FOLDER, normalised
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Package

BINARY = re.compile(r"\.(?:so(?:\.\d+){0,4}|pyd|dll)$")
_MAX_METADATA_BYTES = 256 << 10
_MAX_REQUIREMENTS = 2000
_REQUIREMENT = re.compile(r"(([\w.-]{1,100})[\w \[\]().,<>=!~*;+'\"-]{0,400})", re.ASCII)
_NAME = re.compile(r"[A-Za-z_]\w{0,99}", re.ASCII)
# Other installers repackage a wheel, and leave a RECORD of files that they moved or dropped.
_KEEP_THEIR_RECORD = ("pip", "uv", "poetry", "pdm", "")


class Requirement(NamedTuple):
    name: str
    # As in PEP 508.
    text: str

    @property
    def is_extra(self) -> bool:
        return "extra" in self.text.partition(";")[2]


@dataclass(eq=False)
class Record:
    """Paths are absolute, with `/` on every system. A size is None if not recorded."""

    package: Package
    site: str
    folder: str
    requirements: list[Requirement] = field(default_factory=list)
    # RECORD's lines, or lines of that form.
    rows: list[str] = field(default_factory=list)
    has_file_list: bool = False
    # Why its metadata could not be read.
    error: OSError | None = None

    @property
    def name(self) -> str:
        return self.package.name

    @property
    def lists_what_was_installed(self) -> bool:
        return self.package.installer in _KEEP_THEIR_RECORD

    @cached_property
    def binaries(self) -> dict[str, int | None]:
        rows = [row for row in self.rows if ".so" in row or ".pyd" in row or ".dll" in row]
        return {path: size for path, size in self._sizes(rows) if BINARY.search(path)}

    @cached_property
    def sources(self) -> dict[str, int | None]:
        return dict(self._sizes([row for row in self.rows if ".py," in row]))

    @cached_property
    def import_names(self) -> list[str]:
        """The top-level modules and packages that it installs."""
        if self.is_editable or not self.rows:
            named = text_of(f"{self.folder}/top_level.txt").split() or [self.name.replace("-", "_")]
        else:
            tops = {
                r.partition("/")[0] for r in self.rows if ".py," in r or ".so," in r or ".pyd," in r
            }
            modules = (top.partition(",")[0] for top in tops if "," in top)
            named = [*tops, *(module.partition(".")[0] for module in modules)]
        return sorted(set(filter(_NAME.fullmatch, named)))

    @cached_property
    def is_editable(self) -> bool:
        origin = text_of(f"{self.folder}/direct_url.json") if len(self.rows) < 200 else ""
        return re.search(r'"editable":\s*true', origin) is not None

    def has(self, path: str) -> bool:
        return path in self.sources or path in self.binaries

    def _sizes(self, rows: list[str]) -> Iterator[tuple[str, int | None]]:
        for path, size in filter(None, map(parse_row, rows)):
            if not path.startswith("../"):
                yield path if os.path.isabs(path) else f"{self.site}/{path}", size


def parse_row(row: str) -> tuple[str, int | None] | None:
    """Return the path and size in a line of RECORD, which is CSV."""
    fields = row.rsplit(",", 2)
    if len(fields) != 3 or "\0" in row or len(row) > 4096:
        return None
    path, _, size = fields
    if path.startswith('"'):
        path = path[1:-1].replace('""', '"')
    return path.replace("\\", "/"), int(size) if size.isdecimal() and len(size) < 16 else None


def parse_requirements(metadata: str) -> list[Requirement]:
    headers = metadata.replace("\r", "").partition("\n\n")[0]
    return _requirements(re.findall(r"\nRequires-Dist: *(.*)", headers))


def records_in(site: str) -> list[Record]:
    """Return a site folder's distributions. Raises OSError if it cannot be listed."""
    by_name: dict[str, Record] = {}
    for entry in files.names_in(site):
        if match := METADATA_FOLDER.fullmatch(entry):
            package = Package(name=normalised(match[1]), version=match[2])
            record = Record(package, site, f"{site}/{entry}")
            # Installing over another installer's release leaves the old record behind.
            if record.name not in by_name or _age(record) < _age(by_name[record.name]):
                by_name[record.name] = record
    for record in by_name.values():
        try:
            _read(record)
        except OSError as error:
            record.error = error
    return list(by_name.values())


def text_of(path: str, limit: int = _MAX_METADATA_BYTES) -> str:
    """Return the start of a file, or "" if it cannot be read."""
    try:
        return files.read_start(path, limit).decode("utf-8", "replace")
    except (OSError, ValueError):
        return ""


def _age(record: Record) -> float:
    with suppress(OSError):
        return -files.status(record.folder).st_mtime
    return 0


def _read(record: Record) -> None:
    folder, package = record.folder, record.package
    metadata = text_of(f"{folder}/METADATA") or text_of(f"{folder}/PKG-INFO") or text_of(folder)
    if not package.version and (stated := re.search(r"\nVersion: (\d[\w.+!]{0,63})", metadata)):
        package.version = stated[1]
    record.requirements = parse_requirements(metadata)
    if folder.endswith(".egg-info") and not record.requirements:
        unconditional = f"\n{text_of(f'{folder}/requires.txt')}".partition("\n[")[0]
        record.requirements = _requirements(unconditional.splitlines())
    if installer := re.match(r"[a-z]{1,20}", text_of(f"{folder}/INSTALLER").lower()):
        package.installer = installer[0]
    with suppress(FileNotFoundError, NotADirectoryError):
        content = files.read_start(f"{folder}/RECORD", MAX_RECORD_BYTES + 1)
        if len(content) > MAX_RECORD_BYTES:
            raise OSError(f"{folder}/RECORD is larger than {MAX_RECORD_BYTES >> 20} MiB")
        record.rows = content.decode("utf-8", "replace").splitlines()
        record.has_file_list = True


def _requirements(lines: list[str]) -> list[Requirement]:
    matches = map(_REQUIREMENT.match, lines[:_MAX_REQUIREMENTS])
    # What follows a URL, such as a marker, is not understood.
    whole = (match for match in matches if match and match.end() == len(match.string))
    return [Requirement(normalised(match[2]), match[1].strip()) for match in whole]
