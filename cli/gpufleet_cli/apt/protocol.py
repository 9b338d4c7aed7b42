"""Reads what apt is about to do, from version 3 of the Pre-Install-Pkgs protocol."""

import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote

from gpufleet_proto.errors import InputError

# The settings that say where dpkg's database is, each relative to the one before.
_STATUS_SETTINGS = {"dir": "/", "dir::state": "var/lib/apt", "dir::state::status": "../dpkg/status"}
# In these states dpkg remembers a package that has no files.
_REMOVED_STATES = ("not-installed", "config-files")
_FORMAT = "${Package}\t${Architecture}\t${Version}\t${db:Status-Status}\t${binary:Summary}\n"


@dataclass(frozen=True)
class Transaction:
    """The upstream version of each relevant package, by name, before and after apt runs."""

    before: dict[str, str]
    after: dict[str, str]

    def only(self, names: re.Pattern[str]) -> "Transaction":
        before, after = (
            {name: version for name, version in side.items() if names.fullmatch(name)}
            for side in (self.before, self.after)
        )
        return Transaction(before, after)

    @property
    def arriving(self) -> dict[str, str]:
        return dict(self.after.items() - self.before.items())


def read_transaction(plan: Iterable[bytes], names: re.Pattern[str]) -> Transaction:
    """Return what is installed, and what apt will leave, of the packages with these names.

    Transitional packages and those for i386 hold nothing that a GPU job loads, and are left out.
    """
    lines = (line.decode("utf-8", "replace").rstrip("\n") for line in plan)
    if next(lines, "") != "VERSION 3":
        raise InputError("apt did not speak version 3 of its protocol. Install the hook again.")
    database = _database_folder(iter(lambda: next(lines, ""), ""))
    steps = [
        fields
        for fields in (line.split(maxsplit=8) for line in lines)
        if len(fields) == 9 and names.fullmatch(fields[0])
        if "i386" not in (fields[2], fields[6]) and fields[8] != "**CONFIGURE**"
    ]
    if not steps:
        return Transaction({}, {})
    before = _installed(database, names)
    after = dict(before)
    for name, _, _, _, _, version, _, _, action in steps:
        after.pop(name, None)
        if action != "**REMOVE**" and not _is_transitional(_summary_of(action)):
            after[name] = _upstream(version)
    return Transaction(before, after)


def _database_folder(settings: Iterable[str]) -> str:
    """Return dpkg's database folder. Other settings can hold proxy passwords, and are dropped."""
    paths = dict(_STATUS_SETTINGS)
    for line in settings:
        key, _, value = line.partition("=")
        if key.lower() in paths:
            paths[key.lower()] = unquote(value)
    return os.path.dirname(os.path.normpath(os.path.join(*paths.values())))


def _installed(database: str, names: re.Pattern[str]) -> dict[str, str]:
    listing = _output("dpkg-query", f"--admindir={database}", "--show", f"--showformat={_FORMAT}")
    rows = (line.split("\t", 4) for line in listing.split("\n") if line)
    return {
        name: _upstream(version)
        for name, architecture, version, state, summary in rows
        if names.fullmatch(name) and architecture != "i386"
        if state not in _REMOVED_STATES and not _is_transitional(summary)
    }


def _summary_of(archive: str) -> str:
    return _output("dpkg-deb", "--field", archive, "Description").partition("\n")[0]


def _is_transitional(summary: str) -> bool:
    return "transitional" in summary.lower()


def _output(*command: str) -> str:
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        raise InputError(f"{command[0]} failed: {' '.join(result.stderr.split())}")
    return result.stdout


def _upstream(debian_version: str) -> str:
    """Return the upstream version: 535.183.01 for 1:535.183.01-0ubuntu1."""
    match = re.match(r"(?:\d+:)?(\d+(?:\.\d+)*)", debian_version)
    return match[1] if match else ""
