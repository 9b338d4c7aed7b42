"""Operating-system primitives.

Here and in the layers above, a package with a `linux.py` and a `windows.py` takes its names from
one of the two. mypy, run once for each platform, holds both to what their callers expect.
"""

import importlib
import sys
from typing import Any

IS_SUPPORTED = sys.platform in ("linux", "win32")
_MOVED = {
    "libraries": "libraries.native",
    "variables": "variables",
    "layouts": "layouts",
    "running": "system.runtime",
    "paths": "system.paths",
    "mounts": "system.mounts",
}


def __getattr__(name: str) -> Any:
    if name not in _MOVED:
        raise AttributeError(name)
    return importlib.import_module(f"gpufleet_agent.{_MOVED[name]}")
