"""Notifications that the machine is about to sleep, or has woken."""

import sys

if sys.platform == "win32":
    from gpufleet_agent.system.sleep.windows import *  # noqa: F403
else:
    from gpufleet_agent.system.sleep.linux import *  # noqa: F403
