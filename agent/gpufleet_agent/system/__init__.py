"""The one seam between Linux and Windows.

`linux/` and `windows/` hold modules of the same names, with the same public names in them.
`from gpufleet_agent.system import paths` gives this system's, imported on use. mypy, run once for
each platform, holds the two sides to what their callers expect.
"""

import importlib
import sys
from types import ModuleType

# Importing `typing` for this would slow every child down.
TYPE_CHECKING = False
IS_SUPPORTED = sys.platform in ("linux", "win32")
_SIDE = "windows" if sys.platform == "win32" else "linux"

if TYPE_CHECKING:
    if sys.platform == "win32":
        from gpufleet_agent.system.windows import (
            accounts,
            cards,
            layouts,
            libraries,
            machine,
            mounts,
            nvml_library,
            paths,
            places,
            processes,
            running,
            sleep,
            variables,
        )
    else:
        from gpufleet_agent.system.linux import (
            accounts,
            cards,
            layouts,
            libraries,
            machine,
            mounts,
            nvml_library,
            paths,
            places,
            processes,
            running,
            sleep,
            variables,
        )

__all__ = [
    "accounts",
    "cards",
    "layouts",
    "libraries",
    "machine",
    "mounts",
    "nvml_library",
    "paths",
    "places",
    "processes",
    "running",
    "sleep",
    "variables",
]


def __getattr__(name: str) -> ModuleType:
    if name.startswith("_") or name in ("linux", "windows"):
        raise AttributeError(name)
    return importlib.import_module(f"{__name__}.{_SIDE}.{name}")
