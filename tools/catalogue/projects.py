"""The projects in the catalogue, and how a release of each becomes a row."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from packaging.version import Version
from pypi_simple import PyPISimple

from gpufleet_compat.catalogue.published_builds import PublishedBuild
from tools.catalogue import jax, jax_plugin, releases, requirements, tensorflow, torch
from tools.catalogue.releases import Release
from tools.catalogue.wheel import TIMEOUT_SECONDS, Wheel, open_wheel


class Project(NamedTuple):
    first: str
    read: Callable[[Wheel, PublishedBuild], None] | None
    platforms: tuple[str, ...] = ("linux", "windows")


PROJECTS = {
    "jax": Project("0.1.77", jax.read, ("any",)),
    "jaxlib": Project("0.1.60", None),  # PyPI's jaxlib never holds CUDA code
    "jax-cuda12-plugin": Project("0.4", jax_plugin.read),
    "jax-cuda13-plugin": Project("0.4", jax_plugin.read),
    "tensorflow": Project("1.0", tensorflow.read),
    "tensorflow-cpu": Project("1.0", tensorflow.read),
    "tensorflow-gpu": Project("1.0", tensorflow.read),
    "tensorflow-intel": Project("1.0", tensorflow.read),
    "torch": Project("1.0", torch.read),
}


def releases_of(name: str, index: str) -> list[Release]:
    project = PROJECTS[name]
    return [
        release
        for release in on_index(name, index)
        if release.platform in project.platforms
        and Version(release.version) >= Version(project.first)
    ]


def read(release: Release, index: str) -> PublishedBuild:
    row = PublishedBuild(
        distribution=release.distribution,
        version=release.version,
        platform=release.platform,
        pythons=list(release.pythons),
        source=release.filename,
    )
    if release.filename.endswith(".tar.gz"):
        jax.read_source(release.url, row)
        return row
    with open_wheel(release.url) as wheel:
        row.requires = requirements.of_wheel(wheel)
        if reader := PROJECTS[release.distribution].read:
            reader(wheel, row)
    if release.distribution.endswith("-plugin"):
        for pjrt in on_index(release.distribution.replace("-plugin", "-pjrt"), index):
            if (pjrt.version, pjrt.platform) == (release.version, release.platform):
                with open_wheel(pjrt.url) as wheel:
                    jax_plugin.read_pjrt(wheel, row)
    return row


@cache
def on_index(name: str, index: str) -> list[Release]:
    with PyPISimple(index) as client:
        page = client.get_project_page(name, timeout=TIMEOUT_SECONDS)
    return releases.choose(name, page.packages)
