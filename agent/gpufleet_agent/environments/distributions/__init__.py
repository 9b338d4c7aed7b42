"""Reads installed distributions: their files, what importing them loads, and what they lack."""
