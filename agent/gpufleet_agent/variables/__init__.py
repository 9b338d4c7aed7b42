"""Works out an environment's variables by reading its scripts, never by running them."""

import sys

if sys.platform == "win32":
    from gpufleet_agent.variables import windows as _system
else:
    from gpufleet_agent.variables import linux as _system

variable_sources = _system.variable_sources
read_variables = _system.read_variables
module_environments = _system.module_environments
module_layout = _system.module_layout
has_module = _system.has_module
