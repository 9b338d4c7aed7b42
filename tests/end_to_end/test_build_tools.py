"""Add-ons that compile at run time, with programs that are files and must never be run."""

import json

import pytest

from tests.support.gpu_code import kernels_for
from tests.support.trees import Env, distribution, elf, write
from tests.support.workstation import outcome


class Bench:
    def __init__(self, station):
        self.station, self.bin = station, station.folder / "bin"
        self.env = Env.venv(station.home / "env").torch().pip_cuda()
        prefix = (self.env.path / "bin/python").resolve().parents[1]
        assert prefix.is_relative_to(station.folder)
        self.header = write(prefix / "include/python3.11/Python.h")

    def install(self, name, version="1.0", files=()):
        files = {f"{name.replace('-', '_')}/__init__.py": "import torch", **dict(files)}
        self.env.add(distribution(name, version, files, requires=["torch"]))

    def program(self, name):
        write(self.bin / name, "#!/bin/sh\nexit 1\n").chmod(0o755)

    def toolkit(self, version):
        root = self.station.folder / f"toolkit{version}"
        write(root / "bin/nvcc").chmod(0o755)
        write(root / "version.json", json.dumps({"cuda": {"version": version}}))
        return root

    def verdict(self, **variables):
        return self.station.verdict(**{"PATH": self.bin, **variables})


@pytest.fixture
def bench(station):
    return Bench(station)


def test_triton_needs_a_compiler_only_under_a_package_that_runs_on_it(bench):
    bench.install("triton")
    assert outcome(bench.verdict()) == "ok"
    bench.install("liger-kernel")
    assert outcome(bench.verdict()) == "broken build-tools"
    bench.program("clang")
    assert outcome(bench.verdict()) == "ok"
    assert "gcc-99" in bench.verdict(CC="gcc-99")["findings"][0]["symptom"]
    bench.header.unlink()
    assert "Python.h" in bench.verdict()["findings"][0]["symptom"]


def test_deepspeed_needs_the_nvcc_of_torchs_major(bench):
    bench.install("deepspeed")
    bench.program("c++")
    old, fitting = bench.toolkit("11.8"), bench.toolkit("12.1")
    assert outcome(bench.verdict(CUDA_HOME=fitting)) == "ok"
    assert outcome(bench.verdict(CUDA_HOME=old, DS_SKIP_CUDA_CHECK=1)) == "ok"
    for named in (old, bench.bin):
        (finding,) = bench.verdict(CUDA_HOME=named, PATH=f"{bench.bin}:{fitting}/bin")["findings"]
        assert (finding["cause"], finding["distribution"]) == ("build-tools", "deepspeed")
        assert f"CUDA_HOME={fitting}" in finding["fix"]


def test_an_nvcc_of_no_known_version_is_not_ok(bench):
    bench.install("flashinfer-python")
    bench.program("c++")
    bench.program("nvcc")
    assert outcome(bench.verdict()) == "unknown build-tools"
    write(bench.bin.parent / "include/cuda.h", "#define CUDA_VERSION 10020\n")
    assert "does not know" in bench.verdict()["findings"][0]["summary"]
    write(bench.bin / "nvcc", f'#!/bin/sh\nexec {bench.toolkit("12.4")}/bin/nvcc "$@"\n')
    assert outcome(bench.verdict()) == "ok"


def test_kernels_that_are_compiled_already_need_no_tools(bench):
    bench.install("deepspeed", files={"deepspeed/adam.so": elf("adam.so", code=kernels_for(80))})
    assert outcome(bench.verdict()) == "ok"
