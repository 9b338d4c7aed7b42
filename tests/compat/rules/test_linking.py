"""Libraries and symbols, from the agent's readers to the findings, against the real loader."""

import os
import random
import sys
from functools import cache

import pytest

from gpufleet_agent.libraries.system import read_system
from gpufleet_agent.scanning.environment_reader import read_environment
from gpufleet_agent.system import files
from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.facts_pb2 import VariableSource
from gpufleet_proto.scan_pb2 import Account
from tests.support.linking import library, link, loader_error, search
from tests.support.snapshots import snapshot
from tests.support.trees import Env, distribution, write

MODULE = "addon/_ops.abi3.so"
GLOBAL_DEPS, EXTENSION = "torch/lib/libtorch_global_deps.so", "torch/_C.abi3.so"
TORCH = link("libtorch_cpu.so", "old", "new")
_system = cache(read_system)


class Installed:
    """A CPU build of PyTorch, and an add-on with one module."""

    def __init__(self, path, module, more=(), *, torch=(), conda=False, **variables):
        python = "{}.{}".format(*sys.version_info)
        self.env, self.variables = (Env.conda if conda else Env.venv)(path, python), variables
        (path / "bin/python").unlink()
        (path / "bin/python").symlink_to(os.path.realpath(sys.executable))
        own = {
            "torch/__init__.py": "",
            "torch/version.py": "__version__ = '2.6.0+cpu'\ncuda = None\n",
            GLOBAL_DEPS: library(
                "libtorch_global_deps.so", links=(link("libblas.so"),), flags=search("$ORIGIN")
            ),
            "torch/lib/libblas.so": library("libblas.so", ("gemm",)),
            EXTENSION: library("_C.so", ("local",), links=(TORCH,), flags=search("$ORIGIN/lib")),
            "torch/lib/libtorch_cpu.so": library("libtorch_cpu.so", ("new",)),
        }
        self.env.add(distribution("torch", "2.6.0", own | dict(torch)))
        code = {"addon/__init__.py": "import torch\nfrom . import _ops\n", MODULE: module}
        self.env.add(distribution("addon", "1.0", code | dict(more)))

    def facts(self):
        path = str(self.env.path)
        environment = read_environment(path, Account(home=path), [self._process()])
        environment.variable_sources[-1].kind = VariableSource.ACTIVATION
        return environment

    def _process(self):
        return VariableSource(kind=VariableSource.PROCESS, origin="a job", variables=self.variables)

    def findings(self, environment=None):
        facts = snapshot(environment or self.facts())
        facts.system.CopyFrom(_system())
        (verdict,) = judge(facts)
        return [found for found in verdict.findings if found.status != "cpu-only"]

    def finding(self):
        """Return the one finding, or None, after comparing it with what the loader really does."""
        modes = ("RTLD_GLOBAL", GLOBAL_DEPS), ("RTLD_LOCAL", EXTENSION), ("RTLD_LOCAL", MODULE)
        opened = [f"{mode}:{self.env.site / path}" for mode, path in modes]
        error, findings = loader_error(*opened, **self.variables), self.findings()
        if not error:
            assert not findings
            return None
        assert findings, error
        assert findings[0].status == "broken"
        tidy = ": ".join(os.path.normpath(p) if p[0] == "/" else p for p in error.split(": "))
        assert findings[0].symptom.partition(": ")[2] == tidy
        return findings[0]


def module(*uses, links=(TORCH,), **more):
    return library("_ops.so", ("PyInit__ops",), uses, links, **more)


def test_an_extension_for_another_release_names_the_symbol(tmp_path):
    found = Installed(tmp_path, module("new", "old")).finding()
    assert (found.cause, found.distribution) == ("package-conflict", "addon")
    assert "another PyTorch" in found.summary
    assert "--no-build-isolation" in found.fix


def test_the_other_string_abi_is_pointed_out(tmp_path):
    found = Installed(tmp_path, module("_ZN3c105ErrorC2ENS_14SourceLocationESs")).finding()
    assert "_GLIBCXX_USE_CXX11_ABI" in " ".join(found.evidence)


@pytest.mark.parametrize(
    ("made", "fails"),
    [
        (lambda: module("new"), False),
        (lambda: module("gemm"), False),
        (lambda: module("local"), True),
        (lambda: module("PyList_New", "malloc"), False),
        (lambda: module("PyString_FromString"), True),
        (lambda: module(code="__attribute__((weak)) int w(); int f() { return w(); }"), False),
        (lambda: module(flags=("-Wl,-u,never_used",)), False),
        (lambda: module("old", flags=("-Wl,--hash-style=sysv", "-Wl,-z,lazy")), True),
    ],
    ids=["loaded", "global", "local", "python", "python-2", "weak", "unused", "lazy"],
)
def test_which_symbols_count(tmp_path, made, fails):
    assert bool(Installed(tmp_path, made()).finding()) == fails


def test_the_copy_that_the_framework_loaded_first_decides(tmp_path):
    name, runpath = "libstdc++.so.6", search("$ORIGIN/lib", "runpath")
    newer = link(name, "a@GLIBCXX_3.4", "b@GLIBCXX_3.4.99")
    needy = module("b", links=(TORCH, newer), flags=runpath)
    own = {f"addon/lib/{name}": newer[1]}
    assert not Installed(tmp_path / "alone", needy, own).finding()

    first = library("_C.so", links=(TORCH, link(name)), flags=search("$ORIGIN/lib"))
    torch = {EXTENSION: first, f"torch/lib/{name}": library(name, ("a@GLIBCXX_3.4",))}
    installed = Installed(tmp_path / "after", needy, own, torch=torch)
    found = installed.finding()
    assert found.cause == "system-library"
    (step,) = found.steps
    installed.variables[step.name] = step.value
    assert not installed.finding()


def test_too_old_a_glibc_is_the_systems_fault(tmp_path):
    needy = module("future", links=(TORCH, link("libc.so.6", "future@GLIBC_9.99")))
    installed = Installed(tmp_path, needy)
    (found,) = installed.findings()
    assert "version `GLIBC_9.99' not found" in loader_error(
        f"RTLD_LOCAL:{installed.env.site / EXTENSION}", f"RTLD_LOCAL:{installed.env.site / MODULE}"
    )
    assert (found.status, found.cause) == ("broken", "system-library")
    assert "version `GLIBC_9.99' not found" in found.symptom


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("libcudart.so.10.2", "cuda-missing"),
        ("libtorch_cuda_cu.so", "package-conflict"),
        ("libjpeg-0123abcd.so.8", "package-conflict"),
        ("libcurl.so.99", "system-library"),
    ],
)
def test_a_missing_library_has_the_cause_of_its_kind(tmp_path, name, cause):
    assert Installed(tmp_path, module(links=(TORCH, link(name)))).finding().cause == cause


def test_the_frameworks_own_libraries_are_checked(tmp_path):
    torch = {
        "torch/lib/libtorch_cpu.so": library("libtorch_cpu.so", ("new",), ("iJIT_NotifyEvent",))
    }
    found = Installed(tmp_path, module("new"), torch=torch, conda=True).finding()
    assert list(found.steps[0].packages) == ["mkl<2024.1"]


def test_a_library_with_no_versions_is_known_by_its_symbols_name(tmp_path):
    nccl = link("libnccl.so.2", "ncclCommRegister")
    needy = library("libtorch_cpu.so", ("new",), ("ncclCommRegister",), (nccl,), search("$ORIGIN"))
    torch = {"torch/lib/libtorch_cpu.so": needy, "torch/lib/libnccl.so.2": library("libnccl.so.2")}
    found = Installed(tmp_path, module("new"), torch=torch).finding()
    assert (found.cause, "this libnccl.so.2 lacks" in found.summary) == ("cuda-missing", True)


def test_a_plug_in_may_use_a_library_beside_it_that_it_does_not_link(tmp_path):
    host = {"addon/libhost.so": library("libhost.so", ("get_host",))}
    assert not Installed(tmp_path, module("get_host"), host).findings()


@pytest.mark.parametrize("has_ffmpeg", [False, True])
def test_one_of_several_alternatives_is_enough(tmp_path, has_ffmpeg):
    installed, codec = (
        Installed(tmp_path, module("new")),
        {"torchcodec/__init__.py": "import torch"},
    )
    for major in (6, 7):
        name, ffmpeg = f"libtorchcodec{major}.so", link(f"libavutil.so.9{major}")
        links, flags = (TORCH, ffmpeg), search(str(tmp_path / "ffmpeg"))
        codec[f"torchcodec/{name}"] = library(name, links=links, flags=flags)
    installed.env.add(distribution("torchcodec", "0.2.1", codec))
    if has_ffmpeg:
        write(tmp_path / "ffmpeg" / ffmpeg[0], ffmpeg[1])
    assert ["FFmpeg" in found.fix for found in installed.findings()] == [True] * (not has_ffmpeg)


def test_a_library_that_its_package_opens_by_path_counts_as_loaded(tmp_path):
    own = link("libcore.so.1", "core")
    installed = Installed(
        tmp_path, module("core", links=(TORCH, own)), {"addon/x/libcore.so.1": own[1]}
    )
    assert not installed.findings()


def test_a_module_that_is_never_imported_is_no_fault(tmp_path):
    assert not Installed(tmp_path, module("new"), {"addon/_extra.so": module("old")}).finding()


def test_a_path_that_cannot_be_told_leaves_a_missing_library_unknown(tmp_path):
    installed = Installed(
        tmp_path, module(links=(TORCH, link("libx.so"))), LD_LIBRARY_PATH="\ufffd"
    )
    assert [found.status for found in installed.findings()] == ["unknown"]


def test_a_damaged_library_is_never_ok(tmp_path):
    needy = module("x", links=(TORCH, link("libx.so", "x")), flags=search("$ORIGIN"))
    installed = Installed(tmp_path, needy)
    write(installed.env.site / "addon/libx.so", library("libx.so", ("x",))[:2000])
    assert [found.status for found in installed.findings()] == ["unknown"]


def test_an_older_agents_report_raises_no_alarm(tmp_path):
    installed = Installed(tmp_path, module("old"))
    environment = installed.facts()
    environment.ClearField("linked")
    for site in environment.sites:
        site.ClearField("distributions")
        for entry in site.builds[0].entry_points:
            for field in ("symbols_probe", "other_needed", "doubtful_symbols"):
                entry.ClearField(field)
    assert not installed.findings(environment)


def test_a_working_environment_reports_no_symbols_and_its_hard_links_are_not_read(
    tmp_path, monkeypatch
):
    first, second = (Installed(tmp_path / name, module("new")) for name in "ab")
    for path in first.env.site.glob("torch/**/*.so"):
        twin = second.env.site / path.relative_to(first.env.site)
        twin.unlink()
        twin.hardlink_to(path)
    assert not any(library.doubtful_symbols for library in first.facts().linked)
    opened, open_regular = [], files.open_regular
    monkeypatch.setattr(files, "open_regular", lambda p: opened.append(p) or open_regular(p))
    second.facts()
    assert not [path for path in opened if "/torch/" in path and path.endswith(".so")]


@pytest.mark.parametrize("seed", range(16))
def test_any_layout_fails_as_the_real_loader_does(tmp_path, seed):
    choose = random.Random(seed).choice
    built_with = link("libleaf.so", "a@V_1", "b@V_2")
    leaves = [
        ("a@V_1", "b@V_2"),
        ("a@V_1", "b@V_2"),
        ("a@V_1",),
        ("a@V_1", "c@V_2"),
        ("b@V_1", "a@V_2"),
    ]
    more = {}
    for folder in ("one", "two", "on_path"):
        if defines := choose([*leaves, None]):
            # Outside every record, so no package is taken to open it.
            write(tmp_path / folder / "libleaf.so", library("libleaf.so", defines))
    up = "$ORIGIN/../../../.."
    middle = library(
        "libmiddle.so",
        uses=(choose("ab"),),
        links=(built_with,),
        flags=choose([(), search(f"{up}/two"), search(f"{up}/two", "runpath")]),
    )
    more["addon/libmiddle.so"] = middle
    flags = search(f"$ORIGIN:{up}/one", choose(["rpath", "runpath"]))
    direct = choose([(), (built_with,)])
    needy = module(*["a"] * bool(direct), links=(TORCH, link("libmiddle.so"), *direct), flags=flags)
    variables = choose([{}, {"LD_LIBRARY_PATH": str(tmp_path / "on_path")}])
    Installed(tmp_path, needy, more, **variables).finding()
