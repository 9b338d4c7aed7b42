"""Failures that a person can act on. The command line prints them as one line."""


class InputError(Exception):
    """Bad usage or input. The message names the cause and the fix."""


class ServerError(Exception):
    """The server cannot be reached, or refuses."""
