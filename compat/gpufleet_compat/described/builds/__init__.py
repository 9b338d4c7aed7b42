"""Resolves requirements to published builds, as pip and conda would."""
