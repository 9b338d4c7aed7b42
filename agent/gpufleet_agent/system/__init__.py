"""Operating-system primitives.

Here and in the layers above, a package with a `linux.py` and a `windows.py` takes its names from
one of the two. mypy, run once for each platform, holds both to what their callers expect.
"""

import sys

IS_SUPPORTED = sys.platform in ("linux", "win32")
