"""The time that reading one environment's distributions may take."""

from gpufleet_agent.environments.distributions import TOO_SLOW
from gpufleet_agent.system import deadline

# The worker has 30 s for the whole environment.
MAX_SECONDS = 20


class TooSlowError(Exception):
    """Not an OSError, which would be put down to one distribution."""


class Deadline(deadline.Deadline):
    def __init__(self) -> None:
        super().__init__(MAX_SECONDS)

    def check(self) -> None:
        if self.has_passed:
            raise TooSlowError(TOO_SLOW)
