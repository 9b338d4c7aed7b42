import io
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufleet_agent.libraries.elf import Elf
from gpufleet_agent.libraries.ld_cache import cache_entries
from gpufleet_agent.libraries.library import read_library
from tests.support.programs import require
from tests.support.trees import cudnn_files, elf, write, write_all

edits = st.lists(
    st.tuples(st.integers(0, 1200), st.sampled_from([0, 1, 0x7F, 0xFF])), min_size=1, max_size=8
)


@pytest.mark.parametrize(
    ("version", "cuda", "core"),
    [("7.6.5", "10.1", ""), ("8.9.7", "11.8", "_ops_infer"), ("9.10.2", "12.9", "_graph")],
)
def test_cudnn_states_its_version_and_its_cuda_in_its_code(tmp_path, version, cuda, core):
    write_all(tmp_path, cudnn_files(version, cuda))
    library = read_library(f"{tmp_path}/libcudnn{core}.so.{version[0]}")
    assert (library.version, library.built_for_cuda) == (version, cuda)


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_a_function_is_found_through_either_hash_table(tmp_path, style):
    code = "".join(
        f"int function{number}(void) {{ return {70000 + number}; }}" for number in range(50)
    )
    command = [
        require("gcc"),
        "-O2",
        "-shared",
        f"-Wl,--hash-style={style}",
        "-xc",
        "-",
        "-o",
        tmp_path / "lib",
    ]
    subprocess.run(command, input=code.encode(), check=True)
    with (tmp_path / "lib").open("rb") as file:
        parsed = Elf(file)
        assert all(
            (70000 + n).to_bytes(4, "little") in parsed.function(f"function{n}") for n in range(50)
        )
        assert parsed.function("absent") is None


def test_a_long_runpath_keeps_the_folders_that_exist_or_that_pip_could_fill(tmp_path):
    site = tmp_path.resolve() / "site-packages"
    dead = ":".join(f"$ORIGIN/../../_solib_local/{'x' * 200}{number}" for number in range(100))
    runpath = f"{dead}:$ORIGIN/gone:$ORIGIN/../nvidia/cudnn/lib:${{ORIGIN}}"
    path = write(
        site / "tensorflow/lib.so",
        elf("lib.so", ("libcudart.so.12", "libother.so"), runpath=runpath),
    )
    library = read_library(str(path))
    assert library.runpath == [f"{site}/nvidia/cudnn/lib", f"{site}/tensorflow"]
    assert library.needed == ["libcudart.so.12"]


def test_a_32_bit_library_is_passed_over_as_the_loader_does(tmp_path):
    content = bytearray(elf("libcudart.so.12"))
    content[4] = 1
    assert read_library(str(write(tmp_path / "libcudart.so.12", bytes(content)))) is None


@given(edits, st.integers(0, 20_000))
def test_a_damaged_elf_file_raises_only_oserror(changes, length):
    content = bytearray(cudnn_files("7.6.5")["libcudnn.so.7"])
    for position, value in changes:
        content[position] = value
    try:
        parsed = Elf(io.BytesIO(content[: max(length, 1) * 2]))
        answers = (
            parsed.needed(),
            parsed.runpath(),
            parsed.function("cudnnGetVersion"),
        )
    except OSError:
        return
    assert len(repr(answers)) < 1 << 20


def test_the_loaders_cache_reads_as_ldconfig_prints_it():
    listing = subprocess.run(
        [require("ldconfig", "/sbin"), "-p"], capture_output=True, text=True, check=True
    ).stdout
    printed = [(line.split()[0], line.split()[-1]) for line in listing.splitlines() if "=>" in line]
    assert cache_entries(Path("/etc/ld.so.cache").read_bytes()) == printed


@given(st.binary(max_size=200))
def test_a_damaged_cache_raises_only_oserror(content):
    try:
        entries = cache_entries(b"glibc-ld.so.cache1.1" + content)
    except OSError:
        return
    assert len(entries) <= len(content) // 24
