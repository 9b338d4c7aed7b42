"""Reads shared libraries: their versions, dependencies and search paths."""
