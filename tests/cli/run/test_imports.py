"""Which packages a job is taken to import."""

import pytest

from gpufleet_cli.run.imports import imported_by
from gpufleet_cli.run.jobs import Job
from tests.support.trees import distribution, write, write_all

PACKAGES = {
    "torch": ("torch", []),
    "torchvision": ("torchvision", ["torch"]),
    "timm": ("timm", ["TorchVision>=0.1"]),
    "opencv-python": ("cv2", []),
    "transformers": ("transformers", ['torchvision; extra == "vision"']),
    "tensorflow-addons": ("tensorflow_addons", []),
}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    site = tmp_path / "site-packages"
    for name, (module, requires) in PACKAGES.items():
        write_all(site, distribution(name, "1", {f"{module}/__init__.py": ""}, requires))

    def read(code, **others):
        write_all(tmp_path / "project", others)
        job = Job("python", {}, "/nowhere", [str(write(tmp_path / "project/train.py", code))])
        return imported_by(job, [str(site)], {"tensorflow-addons": ["tensorflow"]})

    return read


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import torch  # import torchvision", "torch"),
        ("import os, timm.models as m", "timm torch torchvision"),
        ("def f():\n  from cv2 import imread", "opencv-python"),
        ("from lab import data", "torch torchvision"),
        ("import lab", ""),
        ("import transformers", "transformers"),
        ("import tensorflow_addons", "tensorflow tensorflow-addons"),
        ("try:\n  import apex\nexcept ImportError:\n  pass", ""),
        ("\ufeffimport torch\r\n", "torch"),
    ],
)
def test_imports_are_followed_through_own_files_and_requirements(imported, code, expected):
    own = {"lab/data.py": "from . import io", "lab/io.py": "import torchvision"}
    found = imported(code, **own, **{"lab/__init__.py": "", "timm/logs.txt": ""})
    assert found.names & {*PACKAGES, "tensorflow"} == set(expected.split())
    assert not found.is_open


@pytest.mark.parametrize(
    "code", ["import importlib; importlib.import_module(name)", "import elsewhere", "print 1", "\0"]
)
def test_a_job_that_cannot_be_read_may_import_anything(imported, code):
    assert imported(code).is_open


def test_a_module_that_appears_later_is_read(imported):
    assert "torch" not in imported("def f(): import lab").names
    assert "torch" in imported("def f(): import lab", **{"lab.py": "import torch"}).names
