"""A layer's deletions, from the tar-split file that its engine keeps beside it.

A root store marks an opaque folder with an attribute that the kernel shows only to CAP_SYS_ADMIN.
The agent's service is not given that much, so it reads what the layer's archive said instead.
"""

import errno
import gzip
import json
import os
import re
import zlib
from functools import lru_cache

from gpufleet_agent.system import files

MAX_INDEX_BYTES = 1 << 30
MAX_MARKS = 200_000
_MAX_LINE_BYTES = 4 << 20
_CAP_SYS_ADMIN = 21


def hides_marks(layer: str) -> bool:
    """Return True if this process cannot see the layer's `trusted.` attributes. Raises OSError."""
    if files.status(layer).st_uid != 0:
        return False
    with files.recording():
        status = files.read_text_or_empty("/proc/self/status")
        is_hosts = files.read_text_or_empty("/proc/self/uid_map").split()[2:] in (
            [],
            ["4294967295"],
        )
    held = re.search(r"^CapEff:\s*(\w+)", status, re.MULTILINE)
    return not (is_hosts and held and int(held[1], 16) >> _CAP_SYS_ADMIN & 1)


@lru_cache(maxsize=256)
def marks_in(index: str) -> frozenset[tuple[str, ...]]:
    """Return the path of each `.wh.` file in the archive, as its names. Raises OSError."""
    marks: set[tuple[str, ...]] = set()
    size = 0
    try:
        with files.recording(), files.open_regular(index) as file, gzip.open(file) as lines:
            while line := lines.readline(_MAX_LINE_BYTES):
                if (size := size + len(line)) > MAX_INDEX_BYTES or len(marks) > MAX_MARKS:
                    raise OSError(errno.EFBIG, "a layer has too many files")
                if b".wh." in line and (name := json.loads(line).get("name")):
                    marks.add(tuple(os.path.normpath(f"/./{name}").split("/")[1:]))
    except FileNotFoundError:
        pass
    except (EOFError, zlib.error, gzip.BadGzipFile, ValueError, AttributeError, RecursionError):
        raise OSError(errno.EIO, "the index of a layer is damaged") from None
    return frozenset(marks)
