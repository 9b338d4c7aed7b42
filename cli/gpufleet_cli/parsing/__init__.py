"""Flags and settings that several commands share."""
