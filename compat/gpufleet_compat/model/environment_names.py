"""Short names for environments, as people would call them."""

import re
from functools import lru_cache

from gpufleet_proto import paths
from gpufleet_proto.images import name_and_path_in

# Folder names that say nothing without the project's.
_GENERIC = {".venv", "venv", "env", ".env", "default", ".conda", "virtualenv"}
# A modulefile is named by its version, which says nothing without its folder.
_MODULEFILE = re.compile(r"([^/]+/[^/]+)\.lua$|/module(?:file)?s/(?:.*/)?([^/]+/\d[^/]*)$")


@lru_cache(maxsize=1024)
def environment_name(path: str) -> str:
    """Return a short name from the path alone, so that other environments cannot change it."""
    if in_image := name_and_path_in(path):
        image, inside = in_image
        image = paths.name(image) if image.startswith("/") else image
        return f"{image}#{paths.name(inside)}" if "/envs/" in inside else image
    if paths.is_windows(path):
        path = "/" + re.sub(r"^[A-Za-z]:/(?=.)", "", path.replace("\\", "/"))
        if site := re.search(r"(local-packages)?/python(\d)(\d+)[\w-]*/site-packages$", path, re.I):
            return f"{'store' if site[1] else 'user'}-python{site[2]}.{site[3]}"
    if user_site := re.search(r"/lib/(python[\d.]+)/site-packages$", path):
        return f"user-{user_site[1]}"
    if module := _MODULEFILE.search(path):
        return module[1] or module[2]
    parts = [part for part in path.replace("/.pixi/envs/", "/").split("/") if part] or ["/"]
    if len(parts) > 1 and parts[-2] == "bin":
        return f"system-{parts[-1]}"
    return (
        f"{parts[-2]}.{parts[-1].lstrip('.')}" if parts[-1] in _GENERIC and parts[1:] else parts[-1]
    )
