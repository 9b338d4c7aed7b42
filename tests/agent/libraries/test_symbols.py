"""The readers of symbols, against readelf and on damaged files."""

import io
import re
import subprocess
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufleet_agent.libraries.binary import Import
from gpufleet_agent.libraries.elf import gnu_hash
from gpufleet_agent.libraries.elf_symbols import ElfSymbols
from gpufleet_agent.libraries.native.linux import cache_entries
from gpufleet_agent.libraries.pe_symbols import PeSymbols
from tests.support.dlls import dll
from tests.support.linking import library, link
from tests.support.programs import require
from tools.fuzz.targets import TARGETS

_ROW = re.compile(r"\d+: \w+ +\w+ \w+ +(\w+) +\w+ +(\w+) ([^@\s]+)(?:@@?(\S+))?")


def wanted(name, version=""):
    return Import(name.encode(), version.encode(), "", gnu_hash(name.encode()))


@given(st.binary(max_size=40), st.integers(1, 200))
def test_the_hash_is_that_of_the_specification(part, times):
    name = part * times
    assert gnu_hash(name) == reduce(lambda h, byte: (h * 33 + byte) % 2**32, name, 5381)


@pytest.mark.parametrize("name", ["libgcc_s.so.1", "libm.so.6", "libz.so.1"])
def test_the_systems_libraries_read_as_readelf_has_them(name):
    path = next(path for each, path in cache_entries("") if each == name and "32" not in path)
    command = [require("readelf"), "--dyn-syms", "--wide", path]
    rows = _ROW.findall(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    undefined = {(n, v) for binding, at, n, v in rows if (binding, at) == ("GLOBAL", "UND")}
    defined = {wanted(n, v) for binding, at, n, v in rows if at not in ("UND", "ABS") and v}
    with open(path, "rb") as file:
        elf = ElfSymbols(file)
        imported = {(s.name.decode(), s.version.decode()) for s in elf.imported() if s.name}
        assert imported == undefined != set()
        assert elf.exported(defined) == defined != set()
        assert not elf.exported(wanted(*pair) for pair in undefined)
        assert not elf.exported(symbol._replace(version=b"NONE") for symbol in defined)


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_a_library_that_exports_nothing_still_has_imports(style):
    content = library("a.so", uses=("f", "g"), flags=(f"-Wl,--hash-style={style}",))
    assert {symbol.name for symbol in ElfSymbols(io.BytesIO(content)).imported()} == {b"f", b"g"}


def test_a_dll_has_its_imports_by_library_and_exports_by_name_and_ordinal():
    pe = PeSymbols(io.BytesIO(dll(("one.dll", "Two.DLL"))))
    assert {(s.library, s.name) for s in pe.imported()} == {
        ("one.dll", b"anything"),
        ("Two.DLL", b"anything"),
    }
    asked = [Import(name) for name in (b"anything", b"any", b"anything2", b"#1", b"#99")]
    assert {symbol.name for symbol in pe.exported(asked)} == {b"anything", b"#1"}


@given(st.sampled_from(["elf", "pe"]), st.randoms(use_true_random=False, note_method_calls=False))
def test_a_damaged_file_is_read_or_refused(target, random):
    versioned = library("a.so", ("f@V_1",), ("g",), (link("b.so", "g@V_2"),))
    content = bytearray(versioned if target == "elf" else dll(("one.dll",)))
    used = [at for at, byte in enumerate(content) if byte]
    for _ in range(random.randint(1, 12)):
        content[random.choice(used)] = random.choice([0, 1, 0x7F, 0xFF])
    TARGETS[target](bytes(content))
