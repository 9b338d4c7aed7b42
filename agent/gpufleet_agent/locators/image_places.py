"""Recognises the places that hold container images: engines' stores, files and unpacked roots."""

import json
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Literal

from gpufleet_agent.system import files

Kind = Literal["docker", "podman", "containerd", "apptainer", "enroot"]

# On Windows, engines keep their images in a virtual machine.
SUFFIXES = (
    (".sif", ".simg", ".img", ".sqsh", ".sqfs", ".squashfs") if sys.platform != "win32" else ()
)
_APPTAINER_SCRIPT = b"#!/usr/bin/env run-singularity"
_SYSTEM_STORES = (
    "/var/lib/docker",
    "/var/snap/docker/common/var-lib-docker",
    "/var/lib/containers/storage",
    "/var/lib/containerd",
)


def kind_of_folder(path: str, names: Collection[str]) -> Kind | None:
    """Return whose store or unpacked image a folder is, given the names in it."""
    if sys.platform == "win32" or path == "/":
        return None
    if any(f"{driver}-images" in names for driver in ("overlay", "vfs", "btrfs", "zfs")):
        return "podman"
    if "image" in names and "overlay2" in names:
        return "docker"
    if "containers" in names and "volumes" in names and "network" in names:
        return "docker"
    if "io.containerd.metadata.v1.bolt" in names:
        return "containerd"
    if ".singularity.d" in names and ("usr" in names or "bin" in names):
        return "apptainer"
    if "etc" in names and ("usr" in names or "bin" in names):
        marks = (f"{path}/etc/{name}" for name in ("rc", "environment", "fstab"))
        if "enroot" in os.path.basename(os.path.dirname(path)) or all(map(files.is_file, marks)):
            return "enroot"
    return None


def kind_of_file(path: str) -> Kind | None:
    """Return the kind of an image's file, by its content or else, if it is damaged, by its name."""
    if sys.platform == "win32" or not files.is_file(path):
        return None
    try:
        start = files.read_start(path, 64)
    except OSError:
        start = b""
    if start.startswith(b"hsqs"):
        return "enroot"
    if start.startswith(_APPTAINER_SCRIPT) or start.startswith(b"SIF_MAGIC", 32):
        return "apptainer"
    # Elmer, Cytoscape and Synfig also write .sif files, as text.
    if path.lower().endswith((".sif", ".simg")) and not re.match(rb"[\t\n\r -~]{32}", start):
        return "apptainer"
    return "enroot" if path.lower().endswith((".sqsh", ".sqfs", ".squashfs")) else None


def kind_of(path: str) -> Kind | None:
    """Raises OSError for a folder that cannot be listed."""
    return kind_of_folder(path, files.names_in(path)) if files.is_dir(path) else kind_of_file(path)


def system_stores() -> list[str]:
    """Return the stores that root's engines use, where they exist."""
    stores = [*_SYSTEM_STORES, *_configured("/etc", "/root")]
    return [] if sys.platform == "win32" else list(filter(files.exists, stores))


def user_stores(home: str) -> list[str]:
    """Return a user's rootless stores and unpacked enroot containers, where they exist."""
    data = f"{home}/.local/share"
    stores = [f"{data}/containers/storage", f"{data}/docker", *files.paths_in(f"{data}/enroot")]
    stores += _configured(f"{home}/.config", home)
    stores += _podman_setting("/etc", "rootless_storage_path", home)
    return [] if sys.platform == "win32" else list(filter(files.exists, stores))


def _configured(settings: str, home: str) -> Iterator[str]:
    yield from _podman_setting(settings, "graphroot|additionalimagestores", home)
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        root = json.loads(files.read_text_or_empty(f"{settings}/docker/daemon.json"))["data-root"]
        if os.path.isabs(root):
            yield root


def _podman_setting(settings: str, key: str, home: str) -> Iterator[str]:
    text = re.sub(r"#.*", "", files.read_text_or_empty(f"{settings}/containers/storage.conf"))
    for value in re.findall(rf"^[ \t]*(?:{key})\s*=\s*(\[[^\]]*|.*)", text, re.MULTILINE):
        for written in re.findall(r"""["']([^"'\n]+)["']""", value):
            path = re.sub(r"\$\{?HOME\b\}?", lambda _: home, written)
            path = re.sub(r"\$\{?USER\b\}?", lambda _: os.path.basename(home), path)
            if os.path.isabs(path):
                yield path
