"""The folders where each system keeps environments."""

import sys

if sys.platform == "win32":
    from gpufleet_agent.locators.places.windows import *  # noqa: F403
else:
    from gpufleet_agent.locators.places.linux import *  # noqa: F403
