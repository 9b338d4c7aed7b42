"""Reads installed distributions: their files, what importing them loads, and what they lack."""

# An environment that is reported with this is read again, as the machine may have been busy.
TOO_SLOW = "its distributions took too long to read"
