"""Real Windows wheels, really imported under Wine, beside gpufleet's verdicts on them.

It downloads 2 GB and takes minutes, so pytest runs it only when it is named.
"""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.dlls import cudnn_dlls, windows_toolkit
from tests.support.trees import write_all
from tests.support.wine import WindowsMachine, cached, clone, create_conda_environment
from tests.support.workstation import outcome

TENSORFLOW = "tensorflow==2.10.1\nnumpy<2"
LISTS_GPU = "import tensorflow as tf; print(bool(tf.config.list_physical_devices('GPU')))"
CUDNN = r"C:\tools\cuda\bin"


@pytest.fixture(scope="module")
def machine():
    with tempfile.TemporaryDirectory() as folder, closing(WindowsMachine(Path(folder))) as machine:
        yield machine.install_driver("537.13")


def installed(machine, requirements, *flags, python="3.9"):
    def make(folder):
        create_conda_environment(folder, python, requirements, *flags)

    source = cached(f"windows-real-{python}", requirements, make)
    prefix = machine.path(rf"C:\envs\{source.name}")
    if not prefix.exists():
        clone(source, prefix)
    return prefix


def compared(machine, prefix, code, *path):
    """Return what the code prints or raises, and the verdict."""
    variables = {"WINEPATH": ";".join(path), "NO_GCE_CHECK": "true", "CONDA_PREFIX": prefix}
    # Wine's C runtime lacks functions that NumPy calls. conda brings Microsoft's.
    native = {"WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe="}
    done = machine.execute(prefix / "python.exe", "-c", code, timeout=900, **variables, **native)
    (verdict,) = machine.json("check", prefix, **variables)["verdicts"]
    return done.stdout.strip() or done.stderr[-600:], verdict


@pytest.mark.parametrize(
    ("cuda", "cudnn", "lists_gpu", "expected"),
    [
        ("11.2", CUDNN, True, "ok"),
        ("11.2", r"C:\tools", False, "broken cudnn-missing"),
        ("12.4", CUDNN, False, "broken cuda-missing"),
    ],
)
def test_tensorflow_2_10_searches_path_on_python_3_9(machine, cuda, cudnn, lists_gpu, expected):
    write_all(machine.path(CUDNN), cudnn_dlls("8.1.0", "11.2"))
    path = (windows_toolkit(machine, cuda), cudnn)
    seen, verdict = compared(machine, installed(machine, TENSORFLOW), LISTS_GPU, *path)
    assert (seen, outcome(verdict)) == (str(lists_gpu), expected)


def test_cudnn_is_the_release_that_it_says_it_is(machine):
    wheel = installed(machine, "nvidia-cudnn-cu11==8.9.4.25", "--no-deps")
    folder = machine.windows_path(wheel / "Lib/site-packages/nvidia/cudnn/bin")
    code = "import ctypes; print(ctypes.CDLL('cudnn64_8.dll', winmode=0).cudnnGetVersion())"
    path = (windows_toolkit(machine, "11.2"), folder)
    seen, verdict = compared(machine, installed(machine, TENSORFLOW), code, *path)
    assert (seen, verdict["cudnn_version"], outcome(verdict)) == ("8904", "8.9.4", "ok")


@pytest.mark.parametrize(
    ("python", "printed", "expected"),
    [
        ("3.9", "imported", "cpu-only cpu-build"),
        ("3.11", "fbgemm.dll", "broken package-conflict cpu-build"),
    ],
)
def test_one_wheel_of_pytorch_2_4_0_needs_visual_studio(machine, python, printed, expected):
    prefix = installed(machine, "torch==2.4.0", python=python)
    seen, verdict = compared(machine, prefix, "import torch; print('imported')")
    assert (printed in seen, outcome(verdict)) == (True, expected), seen
