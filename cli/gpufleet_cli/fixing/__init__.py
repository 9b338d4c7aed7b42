"""Carries out a fix as the caller, and takes it back."""
