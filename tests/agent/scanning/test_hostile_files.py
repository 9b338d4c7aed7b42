"""Every file that the agent reads in an environment, made hostile in every way, in one scan."""

import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from gpufleet_agent.scanning.scanner import Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.scan_pb2 import AgentMemory
from tests.support.programs import require_root
from tests.support.snapshots import snapshot
from tests.support.trees import Env, elf, working_env, write, write_all

STRANGER = 54321
SITE = "lib/python3.11/site-packages"
RECORDS = f"{SITE}/tensorflow-2.18.1.dist-info"
TENSORFLOW = f"{SITE}/tensorflow"
TEXTS = (
    *("pyvenv.cfg", "conda-meta/state", "conda-meta/history", "etc/conda/activate.d/cuda.sh"),
    *(f"{RECORDS}/{name}" for name in ("METADATA", "WHEEL", "INSTALLER")),
    *(f"{SITE}/{name}" for name in ("extra.pth", "numpy/version.py")),
    f"{SITE}/nvidia_cudnn_cu12-9.3.0.75.dist-info/RECORD",
    f"{SITE}/nvidia/cuda_nvcc/version.json",
    f"{TENSORFLOW}/python/platform/build_info.py",
    f"{TENSORFLOW}/include/external/local_config_cuda/cuda/cuda/cuda_config.h",
)
BINARIES = (
    "bin/python",
    f"{TENSORFLOW}/python/_pywrap_tensorflow_internal.so",
    f"{TENSORFLOW}/libtensorflow_framework.so.2",
    *(f"{SITE}/nvidia/cudnn/lib/libcudnn{part}.so.9" for part in ("", "_graph", "_cnn")),
    f"{SITE}/nvidia/cublas/lib/libcublas.so.12",
    f"{SITE}/nvidia/cuda_runtime/lib/libcudart.so.12",
)
# Any reader that could open this would report its values.
SECRET_TEXT = """Version: 6.6.6secret
Requires-Dist: numpy==6.6.6secret
Tag: py3-none-secret
version = '6.6.6secret'
export LD_LIBRARY_PATH=/secret
# cmd: conda install secret
is_cuda_build = True
#define TF_CUDA_TOOLKIT_PATH "/secret"
"""


def lying(content):
    """Return an ELF file whose dynamic section claims to be 8 EB long and past the end."""
    content = bytearray(content)
    table, count = struct.unpack_from("<Q16xH", content, 32)
    for header in range(table, table + count * 56, 56):
        if content[header] == 2:
            struct.pack_into("<Q16xQ", content, header + 8, 1 << 62, 1 << 63)
    return bytes(content)


def sparse(path, content, _secret):
    os.truncate(write(path, content), 10 << 30)


DAMAGE = {
    "fifo": lambda path, *_: os.mkfifo(path),
    "device": lambda path, *_: path.symlink_to("/dev/zero"),
    "folder": lambda path, *_: path.mkdir(),
    "loop": lambda path, *_: path.symlink_to(path),
    "unreadable": lambda path, _, secret: path.symlink_to(secret),
    "10-GB": sparse,
}
# Each would keep a careless pattern busy for hours.
TEXT_DAMAGE = {
    "blank-lines": lambda path, content, _: write(path, content + b"\n" * 250_000),
    "brackets": lambda path, content, _: write(path, content + b"\n" + b"[" * 20_000),
}
BINARY_DAMAGE = {
    "truncated": lambda path, content, _: write(path, content[:200]),
    "lying": lambda path, content, _: write(path, lying(content)),
}
CASES = {
    f"{way}-{name.rpartition('/')[2]}": (name, damage)
    for names, more in ((TEXTS, TEXT_DAMAGE), (BINARIES, BINARY_DAMAGE))
    for name in names
    for way, damage in (DAMAGE | more).items()
}


def scanned(folder):
    """Scan a folder into the Snapshot of a host with a suitable driver."""
    scanner = Scanner(Scope((str(folder),), host_root=str(folder / "root")), AgentMemory())
    scanner.scan()
    facts = snapshot(driver="580.95.05")
    scanner.fill(facts)
    return facts


@pytest.fixture(scope="module")
def facts():
    require_root()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        folder.chmod(0o755)
        good = working_env(folder / "envs/good").path
        write(good / "conda-meta/python-3.11.9-h0_0.json", "{}")
        hidden = {"text": SECRET_TEXT, "binary": elf("x", ("libcudnn_secret.so.9",))}
        for path in write_all(folder / "roots", hidden).iterdir():
            path.chmod(0o600)
        for case, (name, damage) in CASES.items():
            path = shutil.copytree(good, folder / "envs" / case, copy_function=os.link) / name
            content = path.read_bytes() if path.exists() else b""
            write(path).unlink()
            damage(path, content, folder / "roots" / ("text" if name in TEXTS else "binary"))
        subprocess.run(["chown", "-hR", str(STRANGER), folder / "envs"], check=True)
        yield scanned(folder / "envs")


@pytest.fixture(scope="module")
def verdicts(facts):
    judged = judge(facts)
    assert len(judged) == len(CASES) + 1
    return {Path(verdict.environment).name: verdict for verdict in judged}


def test_the_environment_beside_them_is_untouched(verdicts):
    assert verdicts["good"].status == "ok"


@pytest.mark.parametrize("case", CASES)
def test_a_hostile_file_costs_one_unknown_at_most(verdicts, case):
    verdict = verdicts[case]
    # The real loader cannot follow a loop either.
    is_gone = case.startswith("loop") and CASES[case][0] in BINARIES
    if case.startswith("truncated-lib") or case == "truncated-_pywrap_tensorflow_internal.so":
        assert verdict.status == "broken"
    else:
        assert verdict.status in (("broken", "unknown") if is_gone else ("ok", "unknown"))
    assert [finding.status for finding in verdict.findings].count("unknown") <= 1
    # Neither the worker's deadline nor its memory limit was reached.
    evidence = " ".join(line for finding in verdict.findings for line in finding.evidence)
    assert [word for word in ("answer", "MemoryError", "no sense") if word in evidence] == []


def test_nothing_of_a_file_that_its_owner_may_not_read_is_reported(facts):
    assert b"secret" not in facts.SerializeToString()


def test_an_environment_cannot_swell_its_hosts_report(open_folder):
    env = Env.conda(open_folder / "env").tensorflow()
    library = write(open_folder / "library", elf("libcudart.so.1"))
    folders = [open_folder / ("x" * 250) / str(number) for number in range(20)]
    for folder in folders:
        folder.mkdir(parents=True)
        for number in range(250):
            os.link(library, folder / f"libcudart.so.{number}")
    write(
        env.path / "etc/conda/activate.d/all.sh",
        f"export LD_LIBRARY_PATH={':'.join(map(str, folders))}",
    )
    facts = scanned(env.path)
    assert ([v.status for v in judge(facts)], facts.ByteSize() < 50_000) == (["unknown"], True)
