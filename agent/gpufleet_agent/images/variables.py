"""Which of an image's variables are kept. The others may hold secrets."""

import re
from collections.abc import Mapping

from gpufleet_agent.system import files
from gpufleet_proto.variables import is_allowed

MAX_VARIABLES = 64
MAX_VALUE_CHARACTERS = 16 << 10

# Not every NVIDIA_*: NVIDIA_API_KEY is a password.
_OF_THE_RUNTIME = re.compile(
    r"NVIDIA_(?:REQUIRE_\w{1,64}|DISABLE_REQUIRE|VISIBLE_DEVICES|DRIVER_CAPABILITIES)|CUDA_VERSION",
    re.ASCII,
)
_FOR_SCRIPTS = ("CONDA_DIR", "CONDA_PREFIX", "HOME", "VIRTUAL_ENV")


def reported_variables(
    variables: Mapping[str, str], *, for_scripts: bool = False
) -> dict[str, str]:
    """Return those that may be reported, and if asked, those that only the reading needs."""
    names = [
        name
        for name in sorted(variables)
        if is_allowed(name)
        or _OF_THE_RUNTIME.fullmatch(name)
        or (for_scripts and name in _FOR_SCRIPTS)
    ]
    return {
        name: files.printable_path(variables[name][:MAX_VALUE_CHARACTERS])
        for name in names[:MAX_VARIABLES]
    }
