"""The fleet as it is now: a cache of hosts and their verdicts, and filters over it."""
