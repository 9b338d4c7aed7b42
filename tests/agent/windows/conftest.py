"""Tests that run on Windows. On Linux, end_to_end/test_under_wine.py runs them under Wine."""

import sys

from hypothesis import settings

if sys.platform != "win32":
    collect_ignore_glob = ["*.py"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
