"""Each target gives bytes to one parser, and raises if it does more than refuse them."""

import atexit
import io
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from gpufleet_agent.environments.distributions import opened_libraries, records, statements
from gpufleet_agent.environments.distributions.numpy_abi import numpy_abi
from gpufleet_agent.images.image_files import open_image
from gpufleet_agent.libraries import dll, shared_object
from gpufleet_agent.libraries.binary import Import
from gpufleet_agent.libraries.elf import gnu_hash
from gpufleet_agent.libraries.fatbin import read_gpu_code
from gpufleet_agent.libraries.ld_cache import cache_entries
from gpufleet_agent.scanning.environment_reader import read_environment
from gpufleet_agent.system import files
from gpufleet_agent.system.windows import hive
from gpufleet_agent.variables import batch
from gpufleet_agent.variables.shell import Shell
from gpufleet_agent.variables.state import ShellState
from gpufleet_compat.described.description import describe
from gpufleet_compat.described.text.lines import requirement_lines
from gpufleet_compat.described.verdicts import judge_description
from gpufleet_compat.explanation import explain
from gpufleet_compat.fixes.quoting import is_safe
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.judge.stack import RULES_FAILED
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Driver, Gpu, Library, Probe, Snapshot, VariableSource
from gpufleet_proto.scan_pb2 import Account
from gpufleet_proto.verdicts_pb2 import Verdict

_SITE = "lib/python3.10/site-packages"
_TENSORFLOW = f"{_SITE}/tensorflow"
# An input's first byte chooses the file that the rest of it replaces.
_ENVIRONMENT = {
    "pyvenv.cfg": "version = 3.10.4\ninclude-system-site-packages = false\n",
    "conda-meta/state": '{"env_vars": {"LD_LIBRARY_PATH": "/usr/lib", "XLA_FLAGS": "a"}}',
    f"{_SITE}/more.pth": "../more\n",
    f"{_SITE}/numpy/version.py": "version = '2.0.1'\n",
    f"{_SITE}/tensorflow-2.15.0.dist-info/METADATA": "Version: 2.15.0\nRequires-Dist: protobuf"
    " (<5,>=3.20.3)\nRequires-Dist: nvidia-cudnn-cu12 ==8.9.4.25 ; extra == 'and-cuda'\n",
    f"{_TENSORFLOW}/__init__.py": "",
    f"{_TENSORFLOW}/python/platform/build_info.py": "is_cuda_build = True\n"
    "cuda_version = '12.2'\ncudnn_version = '8'\ntargets = ['sm_70', 'compute_80']\n",
    f"{_TENSORFLOW}/include/third_party/gpus/cuda/cuda_config.h": '#define TF_CUDA_VERSION "12.2"\n'
    '#define TF_CUDNN_VERSION "8"\n#define TF_CUDA_TOOLKIT_PATH "/usr/local/cuda"\n',
    f"{_SITE}/torch/__init__.py": "",
    f"{_SITE}/torch/version.py": "__version__ = '2.5.1+cu124'\ncuda = '12.4'\n",
    f"{_SITE}/torch/include/ATen/cuda/CUDAConfig.h": "code=sm_86;code=compute_90\n",
}
_NAMES = (b"", b"f", b"anything", b"#1")
_BINARIES = (f"{_TENSORFLOW}/python/_pywrap_tensorflow_internal.so", f"{_SITE}/torch/_C.so")


def elf(content: bytes) -> None:
    for name in ("libcudnn.so.7", "libnvJitLink.so.12"):
        with suppress(OSError):
            shared_object.describe(library := Library(name=name), io.BytesIO(content))
            shared_object.locate(library, f"/nowhere/{name}")
    _symbols(shared_object.Symbols, content)


def pe(content: bytes) -> None:
    for name in ("cudnn64_7.dll", "cudart64_90.dll"):
        with suppress(OSError):
            dll.describe(Library(name=name), io.BytesIO(content))
    _symbols(dll.Symbols, content)


def numpy_module(content: bytes) -> None:
    with suppress(OSError):
        numpy_abi(io.BytesIO(content))


def python_source(content: bytes) -> None:
    source = content.decode("utf-8", "replace")
    statements.imports_in(source)
    opened_libraries.opened_by(source, {"_C": "/nowhere/_C.so"})


def metadata(content: bytes) -> None:
    text = content.decode("utf-8", "replace")
    records.parse_requirements(text)
    for row in text.splitlines():
        records.parse_row(row)


def _symbols(reader: type[shared_object.Symbols | dll.Symbols], content: bytes) -> None:
    with suppress(OSError):
        binary = reader(io.BytesIO(content))
        imports = binary.imported()
        binary.exported([*imports, *(Import(name, b"V_1", "", gnu_hash(name)) for name in _NAMES)])
        binary.in_order_of_use(imports)


def fatbin(content: bytes) -> None:
    read_gpu_code(io.BytesIO(content))


def image_file(content: bytes) -> None:
    with suppress(OSError), files.inside(open_image(io.BytesIO(content)).root):
        paths = ["/"]
        # Folders may form a loop.
        for path in islice(paths, 200):
            paths += files.paths_in(path)
            files.real_path(path)
            with suppress(OSError), files.open_regular(path) as file:
                file.read(10_000)
                file.seek(max(files.status(path).st_size - 10, 0))
                file.read(10)


def ld_cache(content: bytes) -> None:
    with suppress(OSError):
        cache_entries(content)


def registry_hive(content: bytes) -> None:
    with suppress(OSError):
        hive.read_key(io.BytesIO(content), "Environment")


def shell_script(content: bytes) -> None:
    state = ShellState({"HOME": "/nowhere", "PATH": "/bin"}, {"PATH"})
    _in_a_file(content, Shell(state).source)
    VariableSource(variables=state.environment(), doubts=state.doubts)


def batch_file(content: bytes) -> None:
    script = batch.Batch({"PATH": r"C:\Windows"})
    _in_a_file(content, script.follow)
    VariableSource(variables=script.values, doubts=script.doubts)


def environment(content: bytes) -> None:
    prefix, chosen = _tree().name, list(_ENVIRONMENT)[sum(content[:1]) % len(_ENVIRONMENT)]
    Path(prefix, chosen).write_bytes(content[1:])
    try:
        facts = read_environment(prefix, Account(home=prefix, is_caller=True), [])
    except OSError:
        return
    finally:
        Path(prefix, chosen).write_text(_ENVIRONMENT[chosen])
    snapshot = Snapshot(
        gpus=[Gpu(compute_capability="8.6", listed_by_nvml=True)],
        driver=Driver(nvml=Driver.ANSWERED, library_version="550.54"),
        environments=filter(None, [facts]),
    )
    snapshot.system.probe.state = Probe.READ
    _check(judge(snapshot))


def log(content: bytes) -> None:
    explain([content.decode("utf-8", "replace")])


def described_stack(content: bytes) -> None:
    lines = requirement_lines(content.decode("utf-8", "replace"))
    keys = dict(line[1:].partition("=")[::2] for line in lines if line.startswith("!"))
    packages = [line for line in lines if not line.startswith("!")]
    with suppress(InputError):
        _check(judge_description(describe([{"packages": packages}, keys])))


@cache
def _tree() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="fuzz-")
    atexit.register(folder.cleanup)
    for name, text in _ENVIRONMENT.items():
        Path(folder.name, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder.name, name).write_text(text)
    for name in _BINARIES:
        os.symlink(sys.executable, Path(folder.name, name))
    return folder


def _in_a_file(content: bytes, read: Callable[[str], None]) -> None:
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(content)
        read(file.name)


def _check(verdicts: list[Verdict]) -> None:
    for finding in (finding for verdict in verdicts for finding in verdict.findings):
        assert finding.summary != RULES_FAILED
        assert all(map(is_safe, finding.commands))


TARGETS: dict[str, Callable[[bytes], None]] = {
    target.__name__: target
    for target in (
        *(elf, pe, fatbin, ld_cache, registry_hive, shell_script, batch_file),
        *(numpy_module, python_source, metadata, image_file),
        *(environment, log, described_stack),
    )
}
# For ELF, PE, fatbins, NumPy's modules, images and hives,
# give a folder with a few small real files.
SEEDS = {
    "ld_cache": [b"glibc-ld.so.cache1.1\1" + bytes(80)],
    "python_source": [
        b"import a.b as c, d\ntry:\n    from . import (_C,\n e)\nexcept ImportError:\n    raise\n",
        b"def f(n):\n  if x: ctypes.CDLL(join(here, n + '.so'))\nwith a as b:\n  f('_C')  # '''\n",
    ],
    "metadata": [
        b"Name: a\nRequires-Dist: torch (>=2,<3) ; extra == 'gpu'\nRequires-Dist: b[c]==1\n\n",
        b'a/_C.so,sha256=abc,1024\n"a/b,c.py",,\n../../bin/a,,7\n',
    ],
    "shell_script": [
        b'if [ -d "$HOME" ] && [[ $PATH != *a* ]]; then export PATH=${A:-~/b}:${PATH%/*}; fi',
        b"f() { case $1 in a|b) export PATH+=$(dirname $1);; esac; }; for x in /b*; do f $x; done",
        b"eval 'unset PATH'; . ./x; conda activate a; module load cuda; declare -x PYTHONPATH=`a`",
    ],
    "batch_file": [
        b'@if not defined A (\r\nset "PATH=%~dp0;%PATH%"\r\n) else (\r\ncall C:\\cuda.bat\r\n)\r\n',
        b'if /i "%A%"=="" set A=1\r\nif exist C:\\a (exit /b)\r\n',
    ],
    "environment": [bytes([at]) + text.encode() for at, text in enumerate(_ENVIRONMENT.values())],
    "log": [
        b'Traceback (most recent call last):\n  File "a.py", line 1\nImportError: libcudnn.so.8: '
        b"cannot open shared object file",
        b"Loaded runtime CuDNN library: 8.1.0 but source was compiled with: 8.6.0.",
        b"NVIDIA RTX 3060 with CUDA capability sm_86 is not compatible with the current PyTorch",
    ],
    "described_stack": [
        b"!gpu=GTX 960M\n!driver=397.31\n!cuda=9.1\n!cudnn=7\n!os=windows\ntensorflow-gpu==1.8.0",
        b"!python=3.10\njax[cuda12]>=0.4.30; os_name == 'posix'\nnvidia-cudnn-cu12==9.1",
        b"conda install pytorch=2.1=py3.10_cuda11.8 pytorch-cuda=11.8\ntorch==2.1.0+cu118",
    ],
}
