"""Moved to `layouts`."""

from gpufleet_agent.layouts import enclosing_prefix, environment_of_interpreter, identify
from gpufleet_agent.layouts.base import Layout

__all__ = ["Layout", "enclosing_prefix", "environment_of_interpreter", "identify"]
