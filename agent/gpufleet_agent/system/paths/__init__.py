"""Comparing, resolving and opening paths safely."""

import sys

if sys.platform == "win32":
    from gpufleet_agent.system.paths.windows import *  # noqa: F403
else:
    from gpufleet_agent.system.paths.linux import *  # noqa: F403
