"""What `jax` itself asks of jaxlib. Releases before 0.4.16 exist only as source archives."""

import io
import re
import tarfile
import tempfile
from importlib.metadata import Distribution
from pathlib import Path

import requests

from gpufleet_compat.catalogue.published_builds import PublishedBuild
from tools.catalogue import requirements
from tools.catalogue.wheel import TIMEOUT_SECONDS, Unreadable, Wheel

# The constant moved from the second file to the first in 0.2.x.
_VERSION_FILES = r"jax/(version|lib/__init__)\.py"


def read(wheel: Wheel, row: PublishedBuild) -> None:
    row.minimum_jaxlib = _minimum_jaxlib(wheel.text(r"jax/version\.py"))


def read_source(url: str, row: PublishedBuild) -> None:
    response = requests.get(url, timeout=TIMEOUT_SECONDS)
    response.raise_for_status()
    with tarfile.open(fileobj=io.BytesIO(response.content)) as archive:
        row.minimum_jaxlib = _minimum_jaxlib(_text(archive, _VERSION_FILES))
        sections = _text(archive, r"jax\.egg-info/requires\.txt")
    # importlib turns the [extra:marker] sections of that file into PEP 508.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "PKG-INFO").write_text("Name: jax\n", encoding="utf-8")
        Path(folder, "requires.txt").write_text(sections, encoding="utf-8")
        row.requires = requirements.relevant(Distribution.at(folder).requires or [])


def _text(archive: tarfile.TarFile, pattern: str) -> str:
    members = (m for m in archive.getmembers() if re.fullmatch(f"[^/]+/{pattern}", m.name))
    return "\n".join(file.read().decode() for file in map(archive.extractfile, members) if file)


def _minimum_jaxlib(code: str) -> str:
    match = re.search(r"""(?m)^_minimum_jaxlib_version\b[^=]*= ["'(]([\d., ]+)""", code)
    if not match:
        raise Unreadable("no _minimum_jaxlib_version")
    return ".".join(re.findall(r"\d+", match[1]))
