"""Reads typed or pasted text into lines that name packages."""
