"""Identifies the environment at a path, and locates its interpreter and packages."""

import sys

if sys.platform == "win32":
    from gpufleet_agent.layouts.windows import *  # noqa: F403
else:
    from gpufleet_agent.layouts.linux import *  # noqa: F403
