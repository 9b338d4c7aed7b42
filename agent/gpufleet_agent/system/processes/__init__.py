"""Other processes: running Pythons and installers."""

import sys

if sys.platform == "win32":
    from gpufleet_agent.system.processes.windows import *  # noqa: F403
else:
    from gpufleet_agent.system.processes.linux import *  # noqa: F403
