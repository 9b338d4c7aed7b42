"""Proof by running: the only code that starts an environment, and only ever as the caller."""
