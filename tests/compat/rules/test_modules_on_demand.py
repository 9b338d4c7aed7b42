"""A package with no framework that picks one of several CUDA modules at run time."""

import os
import sys

import pytest

from gpufleet_agent.libraries.system import read_system
from gpufleet_agent.scanning.environment_reader import read_environment
from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.scan_pb2 import Account
from tests.support.linking import library, link, loader_error, search
from tests.support.snapshots import snapshot
from tests.support.trees import Env, distribution, write


@pytest.mark.parametrize(
    ("installed", "status"), [([], "broken"), (["11.0"], "ok"), (["12"], "ok")]
)
def test_one_of_its_modules_must_find_its_libraries(tmp_path, installed, status):
    path, toolkit = tmp_path / "env", tmp_path / "toolkit"
    env = Env.venv(path, "{}.{}".format(*sys.version_info))
    (path / "bin/python").unlink()
    (path / "bin/python").symlink_to(os.path.realpath(sys.executable))
    modules = {
        f"solver/libsolver_cu{major[:2]}.so": library(
            f"libsolver_cu{major[:2]}.so",
            links=(link(f"libcudart.so.{major}"),),
            flags=search(str(toolkit)),
        )
        for major in ("11.0", "12")
    }
    env.add(distribution("solver-gpu", "1.0", {"solver/__init__.py": "", **modules}))
    for name in (f"libcudart.so.{major}" for major in installed):
        write(toolkit / name, library(name))
    facts = snapshot(read_environment(str(path), Account(home=str(path)), []))
    facts.system.CopyFrom(read_system())
    (verdict,) = judge(facts)
    errors = [loader_error(f"RTLD_LOCAL:{found}") for found in path.rglob("libsolver_*.so")]
    assert len(errors) == 2
    if not installed and not all(errors):
        pytest.skip("This machine has a CUDA of its own")
    assert verdict.status == status
    assert [found.cause for found in verdict.findings] == ["cuda-missing"] * all(errors)
    assert "libraries, symbols" in verdict.checked[0]
