"""Reads a Python environment's site folders, installed packages and installer logs."""
