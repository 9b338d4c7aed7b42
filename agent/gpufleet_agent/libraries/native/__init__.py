"""Each system's binary format, library names and library folders."""

import sys

if sys.platform == "win32":
    from gpufleet_agent.libraries.dll import *  # noqa: F403
    from gpufleet_agent.libraries.native.windows import *  # noqa: F403
else:
    from gpufleet_agent.libraries.native.linux import *  # noqa: F403
    from gpufleet_agent.libraries.shared_object import *  # noqa: F403
