"""Works out an environment's variables by reading its scripts, never by running them."""

import sys

if sys.platform == "win32":
    from gpufleet_agent.variables.windows import variable_sources
else:
    from gpufleet_agent.variables.linux import variable_sources

__all__ = ["variable_sources"]
