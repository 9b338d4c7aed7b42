"""The agent's Windows tests, in a real Windows CPython. WINDOWS_TESTS narrows them."""

import os
import shlex

from tests.support.wine import CHECKOUT, WindowsMachine


def test_the_windows_tests_pass(started, open_folder):
    machine = started(WindowsMachine(open_folder)).install_driver("580.97")
    chosen = shlex.split(os.environ.get("WINDOWS_TESTS", "tests/agent/windows"))
    # The fixtures above that folder are Linux's, and so is the bytecode in the working tree.
    isolation_flags = ("--confcutdir=tests/agent/windows", "-p", "no:cacheprovider")
    done = machine.python(
        "-B", "-m", "pytest", "-q", *isolation_flags, *chosen, cwd=CHECKOUT, timeout=900
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
