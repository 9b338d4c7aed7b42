"""Here the variables come from shell scripts, which `gpufleet_agent.variables` follows."""

from gpufleet_agent.variables.sources import variable_sources
from gpufleet_proto.variables import folders_in

__all__ = ["folders_in", "variable_sources"]
