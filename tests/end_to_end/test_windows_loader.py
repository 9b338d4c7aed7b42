"""The usual failures of Windows, read by `check` and run by `verify` in a real Windows CPython."""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli.test_verify import TORCH, summary
from tests.end_to_end.test_fix import unpack_pip
from tests.support.dlls import (
    cuda_dlls,
    cudnn_dlls,
    dll,
    windows_conda,
    windows_tensorflow,
    windows_toolkit,
    windows_torch,
    windows_venv,
)
from tests.support.trees import distribution, pack_wheel, write, write_all
from tests.support.wine import INSTALLED_AT, WindowsMachine
from tests.support.workstation import outcome
from tools.stand_in import Card

UNZIPPED = r"C:\users\user01\cudnn-11.2-windows-x64-v8.1.1.33\cuda\bin"
NUMPYS = ("1.26.4", "2.0.2")
SPACED = "Zoë's (new) env"


@pytest.fixture(scope="module")
def machine():
    with tempfile.TemporaryDirectory() as folder, closing(WindowsMachine(Path(folder))) as machine:
        yield machine.install_driver("580.97", [Card("NVIDIA GeForce GTX 1080", "6.1")])


@pytest.fixture(scope="module")
def verdicts(machine):
    """Each case's verdict, from one scan. Each environment's activation sets its own PATH."""
    cuda = {release: windows_toolkit(machine, release) for release in ("9.0", "9.1", "11.2")}
    old, new = windows_tensorflow("1.8.0", "9.0", 7, "tensorflow-gpu"), tensorflow_210()

    def cudnn(version, for_cuda, **more):
        folder = rf"C:\tools\cudnn-{version}{'-'.join(more)}\bin"
        write_all(machine.path(folder), cudnn_dlls(version, for_cuda))
        write_all(machine.path(folder), {f"{name}.dll": content for name, content in more.items()})
        return folder

    def case(name, files, *path, conda=None, python="3.10", own=()):
        prefix = machine.path(rf"C:\envs\{name}")
        if conda:
            site, script = windows_conda(prefix, conda), "etc/conda/activate.d/cuda.bat"
        else:
            site, script = windows_venv(prefix, INSTALLED_AT, python), "Scripts/activate.bat"
        write_all(site, files)
        write_all(prefix / "Library/bin", dict(own))
        write(prefix / script, f'set "PATH=%PATH%;{";".join(path)}"\r\n')

    seven, eight = cudnn("7.0.5", "9.0"), cudnn("8.2.1", "11.3")
    case("9.0", old, cuda["9.0"], seven, conda="3.6")
    case("9.1", old, cuda["9.1"], seven, conda="3.6")
    case("no-10.0", windows_tensorflow("1.13.1", "10.0", 7, "tensorflow-gpu"), conda="3.6")
    cudnn("7.4.2", "10.0")
    case("quoted", old, f'"{cuda["9.0"]}"', seven, conda="3.6")
    case("conda", new, conda="3.9", own=cuda_dlls("11.2") | cudnn_dlls("8.1.0", "11.2"))
    case("path", new, cuda["11.2"].upper(), eight)
    write_all(machine.path(UNZIPPED), cudnn_dlls("8.1.1", "11.2"))
    case(SPACED, new, cuda["11.2"])
    case("shadowed", new, cuda["11.2"], cudnn("8.0.5", "11.1"), eight)
    case("for-12", new, cuda["11.2"], cudnn("8.9.7", "12.2"))
    case("no-zlib", new, cuda["11.2"], cudnn("8.6.0", "11.8"))
    case("zlib", new, cuda["11.2"], cudnn("8.6.0", "11.8", zlibwapi=dll()))
    for_32_bits = dll().replace(b"PE\0\0\x64\x86", b"PE\0\0\x4c\x01")
    case("zlib-32", new, cuda["11.2"], cudnn("8.5.0", "11.7", zlibwapi=for_32_bits))
    # Python 3.8 stopped searching PATH for what an extension imports.
    write(machine.path(r"C:\tools\runtime\msvcp140_9.dll"), dll())
    linked = tensorflow_210(imports=("MSVCP140_9.dll",))
    for python in ("3.7", "3.8"):
        case(f"runtime-{python}", linked, cuda["11.2"], eight, r"C:\tools\runtime", python=python)
    case("2.15", windows_tensorflow("2.15.0", name="tensorflow-intel"), cuda["11.2"], eight)
    case("torch-cpu", windows_torch("2.5.1"))
    case("torch-cuda", windows_torch("2.5.1", "12.4"), cuda["11.2"], eight)
    case("torch-openmp", windows_torch("2.4.0", imports=("libomp140.x86_64.dll",)))
    damaged = cudnn_dlls("8.1.0", "11.2") | {"cudnn_ops_infer64_8.dll": dll()[:300]}
    case("damaged", new, cuda["11.2"], conda="3.9", own=damaged)
    results = machine.json("check", r"C:\envs")["verdicts"]
    return {verdict["environment"].removeprefix("C:\\envs\\"): verdict for verdict in results}


def tensorflow_210(**keywords):
    return windows_tensorflow("2.10.1", "11.2", 8, **keywords)


@pytest.mark.parametrize(
    ("case", "expected", "words"),
    [
        ("9.0", "degraded ptx-jit", []),
        (
            "9.1",
            "broken cuda-missing ptx-jit",
            ["cannot find cudart64_90.dll", r"v9.0\bin to Path"],
        ),
        ("quoted", "broken cuda-missing ptx-jit", ["in quotes"]),
        ("conda", "ok", []),
        ("path", "ok", []),
        (SPACED, "broken cudnn-missing", ["cudnn64_8.dll", "the loader does not look there"]),
        ("shadowed", "broken cudnn-too-old", ["gets 8.0.5", r"ahead of C:\tools\cudnn-8.0.5\bin"]),
        ("for-12", "broken cudnn-mismatch", ["its cuDNN for CUDA 12.2"]),
        ("no-zlib", "broken cudnn-missing", ["64-bit zlibwapi.dll"]),
        ("zlib", "ok", []),
        ("zlib-32", "broken cudnn-missing", ["64-bit zlibwapi.dll"]),
        ("runtime-3.7", "ok", []),
        ("runtime-3.8", "broken package-conflict", ["Visual C++", "From 3.8", "winget install"]),
        ("2.15", "cpu-only cpu-build", ["from 2.11 is a CPU build", "==2.10.1", "WSL 2"]),
        ("torch-cpu", "cpu-only cpu-build", ["PyPI has only CPU builds", "--index-url"]),
        ("torch-cuda", "ok", []),
        ("torch-openmp", "broken package-conflict cpu-build", ["libomp140.x86_64.dll"]),
        ("damaged", "unknown undetermined", ["cut short"]),
    ],
)
def test_a_usual_failure_is_named_in_windows_terms(verdicts, case, expected, words):
    findings = verdicts[case]["findings"]
    said = "\n".join(
        line for f in findings for line in (f["summary"], f["fix"], *f["evidence"], *f["commands"])
    )
    assert outcome(verdicts[case]) == expected, said
    assert [word for word in words if word not in said] == [], said
    assert [word for word in ("LD_LIBRARY_PATH", ".so", "sudo", "export ") if word in said] == []


def test_versions_come_from_the_dlls_that_would_load(verdicts):
    loaded = {name: (v["cuda_version"], v["cudnn_version"]) for name, v in verdicts.items()}
    assert [loaded[name] for name in ("9.0", "conda", "path", "torch-cuda")] == [
        ("9.0", "7.0.5"),
        ("11.2", "8.1.0"),
        ("11.2", "8.2.1"),
        ("12.4", "9.1.0"),
    ]


def test_fix_copies_dlls_and_undo_removes_them(machine, verdicts):
    prefix = rf"C:\envs\{SPACED}"
    before = sorted(machine.path(prefix).rglob("*"))
    report = machine.json("fix", prefix, "--yes")
    assert {step["action"] for step in report["steps"]} == {"copy"}
    assert outcome(report["verdicts"][0]) == "ok"
    report = machine.json("fix", prefix, "--undo", "--yes")
    assert outcome(report["verdicts"][0]) == outcome(verdicts[SPACED])
    assert sorted(machine.path(prefix).rglob("*")) == before


def test_fix_runs_pip_with_a_bound_that_cmd_would_take_for_a_redirection(machine):
    prefix, wheels = machine.path(r"C:\work\pip & co"), machine.path(r"C:\wheels")
    machine.python("-m", "venv", "--without-pip", prefix, check=True)
    files = tensorflow_210()
    site = write_all(prefix / "Lib/site-packages", {k: files[k] for k in files if "numpy" not in k})
    unpack_pip(site)
    old, new = (distribution("numpy", v, {"numpy/version.py": f"version = '{v}'"}) for v in NUMPYS)
    write_all(site, new)
    pack_wheel(wheels, old)
    report = machine.json("fix", prefix, "--yes", PIP_NO_INDEX=1, PIP_FIND_LINKS=wheels)
    assert (report["removed"], report["added"]) == (["numpy 2.0.2"], ["numpy 1.26.4"]), report
    assert machine.json("fix", prefix, "--undo", "--yes")["outcome"] == "undone"
    assert "2.0.2" in (site / "numpy/version.py").read_text()


def test_the_fixes_work_as_printed(machine, verdicts):
    cases = ("9.1", SPACED, "shadowed", "no-zlib")
    for case in cases:
        commands = verdicts[case]["findings"][0]["commands"]
        assert commands
        for command in commands:
            machine.python("-c", "import os; os.system(os.environ['FIX'])", FIX=command, check=True)
    after = machine.json("check", *(rf"C:\envs\{case}" for case in cases))["verdicts"]
    assert sorted(map(outcome, after)) == ["degraded ptx-jit", "ok", "ok", "ok"]


@pytest.fixture(scope="module")
def verify(machine):
    """A function that runs `verify` on a real venv, at a path that cmd could split."""
    prefix = machine.path(r"C:\work\Zoë & (co)")
    machine.python("-m", "venv", "--without-pip", prefix, check=True)
    site = write_all(prefix / "Lib/site-packages", windows_torch("2.5.1", "12.4"))
    write(prefix / "Scripts/activate.bat", "set WAS_ACTIVATED=1\r\n")

    def run(*flags, before=""):
        write(site / "torch/__init__.py", TORCH.format(before=before, has_gpu=True, answer=27))
        (result,) = machine.json("verify", prefix, *flags, PYTHONDONTWRITEBYTECODE=1)["runs"]
        return result

    return run


def test_verify_activates_and_runs(verify):
    run = verify(before="os.environ['WAS_ACTIVATED']")
    assert summary(run) == ("gpu", True, False), run


def test_verify_names_a_crash(verify):
    run = verify(before="import ctypes; ctypes.windll.kernel32.ExitProcess(0xC000001D)")
    assert "ended by an illegal instruction (0xC000001D)" in run["error"]


def test_verify_ends_a_run_that_hangs(machine, verify):
    hang = "import time; held = open(r'C:\\held', 'w'); time.sleep(600)"
    assert summary(verify("--timeout", "10s", before=hang)) == ("timed-out", None, True)
    # Windows deletes no file that a process still has open.
    machine.python(
        "-c", r"import os; os.path.exists('C:/held') and os.remove('C:/held')", check=True
    )


def test_where_conda_brings_cudnn_with_cuda_no_other_copy_is_suggested(verdicts):
    commands = {line for f in verdicts["no-10.0"]["findings"] for line in f["commands"]}
    assert [line.split()[:2] for line in commands] == [["conda", "install"]]


def test_a_path_in_any_script_comes_whole_through_a_pipe(machine, monkeypatch):
    monkeypatch.delitem(machine.variables, "PYTHONIOENCODING")
    prefix = machine.path(r"C:\piped\深度学习")
    write_all(windows_venv(prefix, INSTALLED_AT, "3.10"), tensorflow_210())
    assert r"C:\piped\深度学习" in machine.run("check", prefix).stdout
