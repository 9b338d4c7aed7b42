"""Checks that only administrators can change what root or SYSTEM would run."""
