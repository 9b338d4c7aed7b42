"""Chooses, from a project's page in the simple index, one file for each release and platform."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.version import Version
from pypi_simple import DistributionPackage


@dataclass(frozen=True)
class Release:
    distribution: str
    version: str
    platform: str
    filename: str
    url: str
    pythons: tuple[str, ...] = ()


def choose(distribution: str, files: Iterable[DistributionPackage]) -> list[Release]:
    """Return final releases, oldest first. Yanked ones count: they stay installed."""
    groups = defaultdict(list)
    for file in files:
        platform = _platform(file.filename)
        if platform and file.version and not Version(file.version).is_prerelease:
            groups[Version(file.version), platform].append(file)
    releases = []
    for (version, platform), group in sorted(groups.items()):
        pythons = sorted({python for file in group for python in _pythons(file.filename)})
        # The middle Python's wheel is the typical one; the oldest and newest are often built apart.
        group.sort(key=lambda file: (_pythons(file.filename), file.filename))
        wheels = [file for file in group if file.filename.endswith(".whl")] or group
        chosen = wheels[len(wheels) // 2]
        names = tuple(f"{major}.{minor}" for major, minor in pythons)
        releases.append(
            Release(distribution, str(version), platform, chosen.filename, chosen.url, names)
        )
    return releases


def _platform(filename: str) -> str | None:
    if re.search(r"manylinux\w*_x86_64\.whl$", filename):
        return "linux"
    if filename.endswith("-win_amd64.whl"):
        return "windows"
    if filename.endswith(("-any.whl", ".tar.gz")):
        return "any"
    return None


def _pythons(filename: str) -> list[tuple[int, int]]:
    tag = re.search(r"-cp(\d)(\d+)-", filename)
    return [(int(tag[1]), int(tag[2]))] if tag else []
