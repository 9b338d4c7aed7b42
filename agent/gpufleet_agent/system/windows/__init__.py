"""The Windows registry, which has no counterpart on Linux."""
