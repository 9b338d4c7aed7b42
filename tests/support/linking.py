"""Libraries with symbols and versions, made by gcc, and the real loader's answer on them."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.support.programs import require

_OPEN = """
import ctypes, sys
try:
    for argument in sys.argv[1:]:
        mode, _, path = argument.partition(":")
        ctypes.CDLL(path, getattr(ctypes, mode))
except OSError as error:
    print(error, end="")
"""


@cache
def library(soname, defines=(), uses=(), links=(), flags=(), code=""):
    """Return a library. A name is "f" or "f@V_1", and `links` holds (soname, content) pairs."""
    versions = {}
    for name, _, version in (text.partition("@") for text in defines):
        code += f"int {name}(void) {{ return 0; }}"
        versions.setdefault(version, []).append(name)
    for name in uses:
        code += f"int {name}(void); static __attribute__((used)) int use_{name}(void) "
        code += f"{{ return {name}(); }}"
    script = "".join(f"{v} {{ {'; '.join(names)}; }};" for v, names in versions.items() if v)
    with tempfile.TemporaryDirectory() as scratch:
        command = [require("gcc"), "-shared", "-nostdlib", "-fPIC", f"-Wl,-soname,{soname}"]
        command += ["-xc", "-", "-xnone", "-Wl,--no-as-needed", "-L.", *flags]
        for name, content in links:
            Path(scratch, name).write_bytes(content)
            command.append(f"-l:{name}")
        if script:
            Path(scratch, "map").write_text(script)
            command.append("-Wl,--version-script=map")
        subprocess.run(
            [*command, "-o", "out"],
            input=code.encode(),
            cwd=scratch,
            check=True,
            capture_output=True,
        )
        return Path(scratch, "out").read_bytes()


def link(soname, *defines):
    """Return the pair for `links` of a library as it was where the other was built."""
    return soname, library(soname, defines)


def search(path, kind="rpath"):
    return f"-Wl,--{'disable' if kind == 'rpath' else 'enable'}-new-dtags", f"-Wl,-rpath,{path}"


def loader_error(*opened, **variables):
    """Open each "RTLD_LOCAL:path" in one real Python. Return the first error, or ""."""
    command = [sys.executable, "-IS", "-c", _OPEN, *opened]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout
