"""How gpufleet's own processes start, stop and keep their files."""

import sys

if sys.platform == "win32":
    from gpufleet_agent.system.runtime.windows import *  # noqa: F403
else:
    from gpufleet_agent.system.runtime.linux import *  # noqa: F403
