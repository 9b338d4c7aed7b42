"""The time that reading one environment's distributions may take."""

import time

from gpufleet_agent.environments.distributions import TOO_SLOW

# The worker has 30 s for the whole environment.
MAX_SECONDS = 20


class TooSlowError(Exception):
    """Not an OSError, which would be put down to one distribution."""


class Deadline:
    def __init__(self) -> None:
        self._end = time.monotonic() + MAX_SECONDS

    def check(self) -> None:
        if time.monotonic() >= self._end:
            raise TooSlowError(TOO_SLOW)
