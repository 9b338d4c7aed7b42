"""User accounts, and dropping to one account's rights."""

import sys

if sys.platform == "win32":
    from gpufleet_agent.system.accounts.windows import *  # noqa: F403
else:
    from gpufleet_agent.system.accounts.linux import *  # noqa: F403
