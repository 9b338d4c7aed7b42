"""The version of the rules, under which verdicts are stored."""

import hashlib
from functools import cache
from pathlib import Path

import packaging

import gpufleet_common
import gpufleet_compat
import gpufleet_proto


@cache
def rules_version() -> str:
    """Return a digest of every file that a verdict can depend on, so no one has to bump it."""
    packages = (gpufleet_compat, gpufleet_common, gpufleet_proto)
    total = hashlib.sha256(packaging.__version__.encode())
    for folder in (*(Path(package.__path__[0]) for package in packages), Path(__file__).parent):
        for file in sorted(folder.rglob("*.*")):
            if "__pycache__" not in file.parts and file.is_file():
                total.update(file.read_bytes())
    return total.hexdigest()[:16]


def key_of(*facts: bytes) -> bytes:
    """Return the key under which today's rules store their result for these facts."""
    return hashlib.sha256(b"".join([rules_version().encode(), *facts])).digest()[:16]
