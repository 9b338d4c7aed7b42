"""Parses requirement lines, and merges them into one requirement for each package."""
