"""Verifies by running. This is the only code that starts an environment, always as the caller."""
