"""Where a traceback was when it failed, as Python or IPython prints it."""

import re
from dataclasses import dataclass

_FRAME = re.compile(
    r"(?:\.py|<stdin|<string|<ipython-input[-\w]{0,40}?|cellin\[\d+\])"
    r"(?:\"?,line\d+|:\d+(?![\d:\]])|\]\([^)]{0,200}\)|(?=in))"
    r"(?P<function>,?in(?P<module><module|<cell)?)?"
)
# These run a program from inside site-packages, and import nothing.
_RUNNERS = ("__main__", "launcher", "launch", "run")
# Further below a module's top level than this, the module is running a program.
_IMPORT_DEPTH = 4


@dataclass(frozen=True)
class Frame:
    installed: bool
    top_level: bool


def frames_in(text: str) -> list[Frame]:
    """Outermost first. The text is squeezed and in lower case."""
    frames, start = [], 0
    for match in _FRAME.finditer(text):
        path, start = text[start : match.start()], match.end()
        # IPython names no function at a module's top level.
        top_level = bool(match["module"]) or not match["function"]
        installed = match[0].startswith(".py") and "-packages" in path
        frames.append(Frame(installed, top_level and not path.endswith(_RUNNERS)))
    return frames


def importing_a_package(frames: list[Frame]) -> bool:
    """It failed in an installed package that was being imported, so none of the program ran."""
    for frame in reversed(frames[-_IMPORT_DEPTH:]):
        if not frame.installed or frame.top_level:
            return frame.installed
    return False
