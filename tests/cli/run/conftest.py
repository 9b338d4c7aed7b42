import os
import sys

import pytest

from tests.support.trees import Env, write


@pytest.fixture
def runnable(station, monkeypatch):
    """Makes a venv whose Python really runs. The station's home is the working directory."""
    monkeypatch.chdir(station.home)

    def make(name):
        env = Env.venv(station.home / name, "{}.{}".format(*sys.version_info))
        real = os.path.realpath(sys.executable)
        (env.path / "bin/python").unlink()
        (env.path / "bin/python").symlink_to(real)
        settings = env.path / "pyvenv.cfg"
        write(settings, f"home = {os.path.dirname(real)}\n{settings.read_text()}")
        return env

    return make
