"""What kind of environment lies at a path, and where its interpreter and packages are."""

from gpufleet_agent import files
from gpufleet_agent.environments.shape import Layout
from gpufleet_agent.system import layouts

__all__ = ["Layout", "enclosing_prefix", "environment_of_interpreter", "identify", "is_environment"]

enclosing_prefix = layouts.enclosing_prefix
environment_of_interpreter = layouts.environment_of_interpreter
is_environment = layouts.is_environment


def identify(path: str, home: str) -> Layout | None:
    files.note(path)
    return layouts.layout_of(path, home) if is_environment(path) else None
