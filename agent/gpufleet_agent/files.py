"""Moved to `system.files`."""

from gpufleet_agent.system.files import *  # noqa: F403
from gpufleet_agent.system.files import ABSENT, HIDDEN

ABSENT_SIGN, HIDDEN_SIGN = ABSENT, HIDDEN
