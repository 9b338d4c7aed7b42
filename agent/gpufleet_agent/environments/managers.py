"""Finds the tool that manages an environment, and the project that governs it."""

import base64
import hashlib
import os
import re
from collections.abc import Iterable

from gpufleet_agent.layouts.base import Layout
from gpufleet_agent.system import files, paths

_LOCK_FILES = {"uv.lock": "uv-project", "poetry.lock": "poetry"}
_CONDAS = {
    "conda": r"[/\\]conda(?:-script\.py|\.exe)? ",
    "mamba": r"\bmamba(?:-script\.py|\.exe)? ",
    "micromamba": r"micromamba(?:\.exe)? ",
}


def manager_of(layout: Layout, site_paths: Iterable[str]) -> tuple[str, str | None]:
    """Return the tool, and the project's folder if that does not hold the environment."""
    if layout.kind == "conda":
        if "/.pixi/envs/" in paths.comparable(layout.path):
            return "pixi", None
        history = files.read_text_or_empty(f"{layout.path}/conda-meta/history")
        return next((tool for tool in _CONDAS if re.search(_CONDAS[tool], history)), "conda"), None
    parent, name = os.path.split(layout.path)
    for lock, tool in _LOCK_FILES.items():
        if name == ".venv" and files.exists(f"{parent}/{lock}"):
            return tool, None
    # Poetry puts a project, or its src folder, on the import path of the venv that it names for it.
    for folder in (folder for path in site_paths for folder in (path, os.path.dirname(path))):
        if f"-{_poetry_digest(folder)}-py" in name and files.exists(f"{folder}/poetry.lock"):
            return "poetry", folder
    has_pip = any(files.is_dir(f"{site}/pip") for site in layout.own_sites + layout.base_sites)
    return "uv" if layout.made_by_uv and not has_pip else "pip", None


def _poetry_digest(project: str) -> str:
    digest = hashlib.sha256(os.fsencode(os.path.normcase(project))).digest()
    return base64.urlsafe_b64encode(digest).decode()[:8]
