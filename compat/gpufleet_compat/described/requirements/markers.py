"""The conditions after a requirement's semicolon, evaluated for a described system."""

from collections.abc import Sequence
from functools import lru_cache

from packaging.markers import InvalidMarker, Marker, UndefinedEnvironmentName

from gpufleet_compat.described.requirements.ranges import can_be_met
from gpufleet_compat.model.versions import intersect_ranges, minor_of
from gpufleet_proto.errors import InputError

# The Pythons to assume, likeliest first.
_PYTHONS = ("3.12", "3.11", "3.10", "3.13", "3.14", "3.9", "3.8", "3.7", "3.6")


@lru_cache(maxsize=4096)
def applies(marker: str, os: str, python: str | None, extra: str = "") -> bool:
    """Evaluate a marker. No value is left to come from the interpreter that runs gpufleet."""
    is_windows, python = os == "windows", python or _PYTHONS[0]
    values = {
        "os_name": "nt" if is_windows else "posix",
        "sys_platform": "win32" if is_windows else "linux",
        "platform_system": "Windows" if is_windows else "Linux",
        "platform_machine": "AMD64" if is_windows else "x86_64",
        "platform_release": "0",
        "platform_version": "",
        "platform_python_implementation": "CPython",
        "implementation_name": "cpython",
        "implementation_version": python,
        "python_full_version": python,
        "python_version": minor_of(python),
        "extra": extra,
    }
    try:
        return not marker.strip() or Marker(marker).evaluate(values)
    except (InvalidMarker, UndefinedEnvironmentName, ValueError, KeyError, RecursionError):
        raise InputError(
            f"The condition '{marker.strip()[:80]}' cannot be read. "
            'Write it like python_version < "3.12".'
        ) from None


def pythons_in(bounds: str) -> list[str]:
    """Return the Pythons, such as 3.11, that have a release within the bounds, likeliest first."""
    known = (*_PYTHONS, "3.15", "3.16", "3.5", "2.7")
    pythons = [python for python in known if can_be_met(intersect_ranges(bounds, f"=={python}.*"))]
    if not pythons:
        raise InputError(f"No Python is known that meets '{bounds[:80]}'. Check that range.")
    return pythons


def likeliest_python(lines: Sequence[str], os: str) -> str | None:
    """Return the Python to which most of the lines apply, or None if none depends on it."""
    markers = [line.partition(";")[2] for line in lines]
    markers = [marker for marker in markers if "python_" in marker and "_version" in marker]
    if not markers:
        return None
    return max(_PYTHONS, key=lambda python: sum(applies(marker, os, python) for marker in markers))
