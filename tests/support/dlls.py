"""Windows installs, laid out from Linux. Their DLLs are real PE files, made by MinGW."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.model.versions import release_tuple
from tests.support.programs import require
from tests.support.trees import cudnn_code, distribution, write, write_all
from tools.stand_in import MINGW


@cache
def dll(imports=(), code="", delay_imports=(), version=None):
    """Return a DLL that exports `anything`, and imports that from each of `imports`."""
    tools = require(MINGW).removesuffix("gcc")
    with tempfile.TemporaryDirectory() as scratch:

        def run(tool, *arguments, text=""):
            subprocess.run([tools + tool, *arguments], input=text.encode(), cwd=scratch, check=True)

        inputs, code = [], f"{code} void anything(void) {{}} void _Mtx_lock(void) {{}}"
        for index, name in enumerate([*imports, *delay_imports]):
            # The system has a real one of these.
            export = "_Mtx_lock" if name.lower() == "msvcp140.dll" else "anything"
            write(Path(scratch, "def"), f'LIBRARY "{name}"\nEXPORTS\nf{index} == {export}\n')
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
    """Return the toolkit's DLLs by file name."""
    major, minor = release_tuple(cuda)
    runtime = dll(version=f"6,14,11,{major * 1000 + minor * 10}")
    names = nvidia.toolkit_files(cuda, "windows")
    return {name: runtime if library == "cudart" else dll() for library, name in names.items()}


def cudnn_dlls(version, cuda):
    major = release_tuple(version)[0]
    core = {8: "ops_infer", 9: "graph"}.get(major, "")
    return {
        nvidia.cudnn_file(major, "windows", part): dll(code=cudnn_code(version, cuda))
        if part == core
        else dll()
        for part in ("", *nvidia.cudnn_parts(major))
    }


def windows_toolkit(machine, cuda):
    """Lay out a toolkit as NVIDIA's installer does, and return the folder to put on PATH."""
    root = machine.path(nvidia.windows_toolkit(cuda))
    write_all(root, {"bin/ptxas.exe": "", "nvvm/libdevice/libdevice.10.bc": ""})
    return machine.windows_path(write_all(root / "bin", cuda_dlls(cuda)))


def windows_conda(path, python="3.6"):
    """Create a conda environment and return its site folder."""
    write_all(path, {f"conda-meta/python-{python}.9-h0_0.json": "{}", "python.exe": dll()})
    (path / "Lib/site-packages").mkdir(parents=True)
    return path / "Lib/site-packages"


def windows_venv(path, base, python="3.10"):
    """Create a venv and return its site folder."""
    settings = f"home = {base}\nversion = {python}.9\n"
    write_all(path, {"pyvenv.cfg": settings, "Scripts/python.exe": dll()})
    (path / "Lib/site-packages").mkdir(parents=True)
    return path / "Lib/site-packages"


def windows_tensorflow(version, cuda=None, cudnn=7, name="tensorflow", imports=()):
    """Return files like the real wheels of 1.8, 2.10 and 2.15, with NumPy and protobuf."""
    names = dict(nvidia.toolkit_files(cuda, "windows")) if cuda else {}
    info = {"is_cuda_build": bool(cuda), "msvcp_dll_names": "msvcp140.dll,msvcp140_1.dll"}
    checked, files = ["msvcp_dll_names"], {}
    if cuda and release_tuple(version) < (1, 15):
        info |= {"cuda_version_number": cuda, "cudnn_version_number": str(cudnn)}
        info |= {"cudart_dll_name": names.pop("cudart"), "cudnn_dll_name": f"cudnn64_{cudnn}.dll"}
        checked += ["cudart_dll_name", "cudnn_dll_name"]
        imports = (*imports, "nvcuda.dll", *names.values(), info["cudnn_dll_name"])
    elif cuda:
        short = f"64_{cuda.replace('.', '')}"
        # The real one names a runtime that does not exist, and never opens it.
        info |= {"cuda_version": short, "cudart_dll_name": f"cudart{short}.dll"}
        suffixes = {"CUDA": short, "CUDNN": f"64_{cudnn}"}
        suffixes |= {stem.upper(): file[len(stem) : -4] for stem, file in names.items()}
        files["tensorflow/include/external/local_config_cuda/cuda/cuda/cuda_config.h"] = "".join(
            f'#define TF_{key}_VERSION "{value}"\r\n' for key, value in suffixes.items()
        )
    files |= {
        "tensorflow/__init__.py": "",
        "tensorflow/python/_pywrap_tensorflow_internal.pyd": dll((*imports, "MSVCP140.dll")),
        "tensorflow/python/platform/build_info.py": f"build_info = {info}\r\n",
        "tensorflow/python/platform/self_check.py": f"{checked}\r\n",
    }
    return {
        **distribution(name, version, files, tag="win_amd64"),
        **distribution("numpy", "1.19.5", {"numpy/version.py": "version = '1.19.5'"}),
        **distribution("protobuf", "3.19.6", {"google/protobuf/__init__.py": ""}),
    }


def windows_torch(version, cuda=None, imports=()):
    """Return a PyTorch wheel's files. A CUDA build bundles all of its libraries."""
    own = cuda_dlls(cuda) | cudnn_dlls("9.1.0", cuda) if cuda else {}
    main = "torch_cuda.dll" if cuda else "torch_cpu.dll"
    tag = f"cu{cuda.replace('.', '')}" if cuda else "cpu"
    files = {
        "torch/__init__.py": "",
        "torch/version.py": f"__version__ = '{version}+{tag}'\r\ncuda = {cuda!r}\r\n",
        "torch/_C.cp310-win_amd64.pyd": dll((main,)),
        f"torch/lib/{main}": dll((*imports, *own)),
        **{f"torch/lib/{name}": content for name, content in own.items()},
    }
    return distribution("torch", version, files, tag="win_amd64")
