"""Turns a Snapshot into verdicts."""
