"""What kind of environment lies at a path, and where its interpreter and packages are."""

import sys

if sys.platform == "win32":
    from gpufleet_agent.layouts.windows import *  # noqa: F403
else:
    from gpufleet_agent.layouts.linux import *  # noqa: F403
