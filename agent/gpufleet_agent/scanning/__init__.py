"""Finds and reads environments in worker processes, and re-reads only what has changed."""
