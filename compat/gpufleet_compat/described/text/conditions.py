"""Writes the markers and ranges of project files as pip's."""

import re
from collections.abc import Collection

from packaging.utils import canonicalize_name

from gpufleet_compat.model.versions import dotted, release_tuple

_TRUE, _FALSE = "os_name != ''", "os_name == ''"
_ON_CHOICE = re.compile(
    r"""\bextra\s*(==|!=)\s*['"]([^'"]*)['"]"""
    r"""|['"]([\w.-]*)['"]\s+(not\s+)?in\s+(?:extras|dependency_groups)\b"""
)


def with_marker(line: str, *markers: str) -> str:
    """Return a requirement that applies only where its own marker and all of these hold."""
    line, _, own = line.partition(";")
    parts = [marker.strip() for marker in (own, *markers) if marker.strip()]
    marker = parts[0] if len(parts) == 1 else " and ".join(f"({part})" for part in parts)
    return f"{line.strip()} ; {marker}" if marker else line.strip()


def given_choices(marker: str, chosen: Collection[str]) -> str:
    """Return a marker in which each test of an extra or a group is settled."""
    names = set(map(canonicalize_name, chosen))

    def settled(test: re.Match[str]) -> str:
        is_negated = test[1] == "!=" or bool(test[4])
        is_chosen = canonicalize_name(test[2] or test[3] or "") in names
        return _TRUE if is_chosen != is_negated else _FALSE

    return _ON_CHOICE.sub(settled, marker)


def poetry_ranges(text: str) -> list[str]:
    """Return each alternative of a Poetry constraint, such as "^1.2 || ~2.0", as pip's bounds."""
    tight = re.sub(r"(?<=[<>=~^!])\s+", "", text)
    return [
        ",".join(filter(None, map(_poetry_bound, re.split(r"[\s,]+", part.strip()))))
        for part in re.split(r"\|\|?", tight)
    ]


def _poetry_bound(bound: str) -> str:
    if bound in ("", "*"):
        return ""
    version = bound.lstrip("^~")
    if not (parts := release_tuple(version)) or not version[0].isdigit():
        return re.sub(r"^=(?!=)", "==", bound)
    if bound[0] == "^":
        fixed = next((index for index, part in enumerate(parts) if part), len(parts) - 1)
    elif bound[0] == "~":
        fixed = min(1, len(parts) - 1)
    else:
        return f"=={bound}"
    if "+" in version:
        return f"=={version}"
    return f">={version},<{dotted((*parts[:fixed], parts[fixed] + 1))}"


def python_marker(constraint: str) -> str:
    """Return the marker for a Poetry constraint on Python."""
    bounds = [re.findall(r"([<>=!~]+)([^,]+)", part) for part in poetry_ranges(constraint)]
    if not all(bounds):
        return ""
    return " or ".join(
        " and ".join(f"python_version {operator} '{version}'" for operator, version in part)
        for part in bounds
    )
