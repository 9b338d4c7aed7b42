"""The agent: it reads and reports a workstation's facts, and never judges or runs users' code."""
