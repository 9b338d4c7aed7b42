"""Finds the page that answers the command in a next step."""

import shlex
from urllib.parse import urlencode

from flask import url_for

# By command, its page and the flags that are passed on. The plan's form has room for only one
# host, so it shows them all.
_PAGES = {
    "alerts": ("alerts", {"--host"}),
    "envs": ("environments", {"--host", "--owner", "--status"}),
    "plan": ("plan", {"--driver"}),
}
# What a step has in place of a name that cannot be typed.
_PLACEHOLDER = "NAME"


def page_of(command: str) -> str | None:
    """Return the address for such as `gpufleet plan --driver 580`, or None if there is none."""
    try:
        _, name, *words = shlex.split(command)
        flags = list(zip(words[::2], words[1::2], strict=True))
    except ValueError:
        return None
    if name not in _PAGES or _PLACEHOLDER in words:
        return None
    page, passed = _PAGES[name]
    parameters = urlencode([(flag[2:], text) for flag, text in flags if flag in passed])
    return f"{url_for(page)}?{parameters}".removesuffix("?")
