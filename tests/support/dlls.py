"""Windows installs, laid out from Linux. Their DLLs are real PE files, made by MinGW."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

from gpufleet_compat import nvidia
from gpufleet_compat.versions import numbers
from tests.support.programs import require
from tests.support.trees import cudnn_code, write, write_all
from tools.stand_in import MINGW


@cache
def dll(imports=(), code="", delay_imports=(), version=None):
    """It exports `anything`, and takes that from each of the DLLs that it imports."""
    tools = require(MINGW).removesuffix("gcc")
    with tempfile.TemporaryDirectory() as scratch:

        def run(tool, *arguments, text=""):
            subprocess.run([tools + tool, *arguments], input=text.encode(), cwd=scratch, check=True)

        inputs, code = [], f"{code} void anything(void) {{}}"
        for index, name in enumerate([*imports, *delay_imports]):
            write(Path(scratch, "def"), f'LIBRARY "{name}"\nEXPORTS\nf{index} == anything\n')
            run("dlltool", "-d", "def", "-l" if name in imports else "-y", f"{index}.a")
            inputs.append(f"{index}.a")
            code += f"void f{index}(void); void call{index}(void) {{ f{index}(); }}"
        if version:
            run("windres", "-o", "rc.o", text=f"1 VERSIONINFO FILEVERSION {version} BEGIN END")
            inputs.append("rc.o")
        bare = ["-O2", "-s", "-shared", "-nostdlib", "-Wl,-e,0", "-o", "out.dll"]
        run("gcc", *bare, "-xc", "-", "-xnone", *inputs, text=code)
        return Path(scratch, "out.dll").read_bytes()


def cuda_dlls(cuda):
    """By file name."""
    major, minor = numbers(cuda)
    runtime = dll(version=f"6,14,11,{major * 1000 + minor * 10}")
    names = nvidia.toolkit_files(cuda, "windows")
    return {name: runtime if library == "cudart" else dll() for library, name in names.items()}


def cudnn_dlls(version, cuda):
    major = numbers(version)[0]
    core = {8: "ops_infer", 9: "graph"}.get(major, "")
    return {
        nvidia.cudnn_file(major, "windows", part): dll(code=cudnn_code(version, cuda))
        if part == core
        else dll()
        for part in ("", *nvidia.cudnn_parts(major))
    }


def windows_toolkit(machine, cuda):
    """As NVIDIA's installer lays it out. Returns the folder to put on PATH."""
    root = machine.path(nvidia.windows_toolkit(cuda))
    write_all(root, {"bin/ptxas.exe": "", "nvvm/libdevice/libdevice.10.bc": ""})
    return machine.windows_path(write_all(root / "bin", cuda_dlls(cuda)))


def windows_conda(path, python="3.6"):
    """Returns its site folder."""
    write_all(path, {f"conda-meta/python-{python}.9-h0_0.json": "{}", "python.exe": dll()})
    (path / "Lib/site-packages").mkdir(parents=True)
    return path / "Lib/site-packages"
