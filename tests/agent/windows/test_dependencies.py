import importlib
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["grpc", "psutil", "tree_sitter_bash", "win32service"])
def test_a_native_dependency_loads(name):
    assert Path(importlib.import_module(name).__file__).is_relative_to(sys.prefix)
