"""Add-ons and standalone packages, broken as users break them, or working against the odds."""

from tools.oracle.case import Case, Install


def _works(name: str, script: str, probe: str) -> Case:
    return Case(name, True, script, probe=probe)


def _fails(name: str, script: str, probe: str, blames: str) -> Case:
    return Case(name, False, script, probe=probe, blames=blames)


# A copy, because the file is a hard link into the pristine install.
def _cut_short(path: str) -> str:
    return f'head -c 300000 "$SITE/{path}" > ~/cut; mv ~/cut "$SITE/{path}"'


_NUMBA = "pip --no-deps numba==0.60.0 llvmlite==0.43.0"
_JIT = "import numba, numpy; assert numba.njit(lambda a: a[0])(numpy.ones(4)) == 1"
_NMS = """import torch, torchvision
torchvision.ops.nms(torch.tensor([[0.0, 0.0, 1.0, 1.0]]), torch.ones(1), 0.5)"""
_OFFERS_CUDA = """import onnxruntime
assert "CUDAExecutionProvider" in onnxruntime.get_available_providers()"""
# A session needs a real GPU, so this asks the loader whether the provider's libraries would load.
_PROVIDER_LOADS = r"""import ctypes, re, subprocess, torch, onnxruntime
provider = onnxruntime.__path__[0] + "/capi/libonnxruntime_providers_cuda.so"
dynamic = subprocess.getoutput(f"readelf -d {provider}")
for name in re.findall(r"NEEDED.*\[(lib(?:cu|nv).*)\]", dynamic):
    ctypes.CDLL(name)"""
# Triton's own decorator needs a GPU.
_BITSANDBYTES = """import triton; triton.autotune = lambda *a, **k: lambda f: f
import ctypes, torch, bitsandbytes
cuda = torch.version.cuda.replace(".", "")
ctypes.CDLL(f"{bitsandbytes.__path__[0]}/libbitsandbytes_cuda{cuda}.so")"""
_XFORMERS = """from xformers import _cpp_lib
assert not _cpp_lib._cpp_library_load_exception, _cpp_lib._cpp_library_load_exception.__cause__"""
_TOKENIZE = """import tensorflow as tf; tf.config.set_visible_devices([], "GPU")
import tensorflow_text as text
assert text.WhitespaceTokenizer().tokenize(["a b"]).to_list() == [[b"a", b"b"]]"""

INSTALLS = (
    Install(
        "",
        "venv 3.11; pip numpy==1.26.4",
        (
            _fails(
                "opencv-numpy-2",
                "pip --no-deps opencv-python-headless==4.8.1.78 numpy==2.2.6",
                "import cv2",
                "opencv-python-headless",
            ),
            _fails(
                "pandas-numpy-2", "pip pandas==2.0.3; pip numpy==2.2.6", "import pandas", "pandas"
            ),
            _fails("numba-numpy-2.2", f"{_NUMBA} numpy==2.2.6", _JIT, "numba"),
            _works("numba-no-tbb", _NUMBA, _JIT),
            _fails(
                "onnxruntime-cpu-over-gpu",
                "pip onnxruntime-gpu==1.20.2; pip onnxruntime==1.20.1",
                _OFFERS_CUDA,
                "onnxruntime-gpu",
            ),
        ),
    ),
    Install(
        "jax",
        "venv 3.11; pip 'jax[cuda12]==0.4.38' numpy==1.26.4 scipy==1.14.1",
        (
            _works(
                "flax-0.10",
                "pip jax==0.4.38 flax==0.10.2 optax==0.2.5 orbax-checkpoint==0.11.5",
                "import flax.linen, optax",
            ),
        ),
    ),
    Install(
        "torch",
        "venv 3.11; pip torch==2.6.0 torchvision torchaudio==2.6.0 numpy==1.26.4 setuptools",
        (
            _fails("torchvision-too-new", "pip --no-deps torchvision==0.22.0", _NMS, "torchvision"),
            _fails(
                "torchaudio-too-old",
                "pip --no-deps torchaudio==2.5.1",
                "import torchaudio",
                "torchaudio",
            ),
            _fails(
                "torchvision-no-pillow", 'uv pip uninstall -p "$ENV" pillow', _NMS, "torchvision"
            ),
            _fails("torchvision-cut-short", _cut_short("torchvision/_C.so"), _NMS, "torchvision"),
            _fails(
                "nvjitlink-too-old",
                "pip --no-deps nvidia-nvjitlink-cu12==12.1.105",
                "import torch",
                "nvidia-nvjitlink-cu12",
            ),
            _fails(
                "nccl-too-old",
                "pip --no-deps nvidia-nccl-cu12==2.16.5",
                "import torch",
                "nvidia-nccl-cu12",
            ),
            _fails(
                "onnxruntime-for-cuda-11",
                "pip onnxruntime-gpu==1.18.0",
                _PROVIDER_LOADS,
                "onnxruntime-gpu",
            ),
            _works("onnxruntime-after-torch", "pip onnxruntime-gpu==1.22.0", _PROVIDER_LOADS),
            _fails(
                "bitsandbytes-triton-3.2",
                "pip --no-deps bitsandbytes==0.45.0",
                _BITSANDBYTES,
                "bitsandbytes",
            ),
            _works("bitsandbytes-0.46", "pip --no-deps bitsandbytes==0.46.0", _BITSANDBYTES),
            _works("xformers-fits", "pip --no-deps xformers==0.0.29.post3", _XFORMERS),
            _fails("xformers-too-old", "pip --no-deps xformers==0.0.28", _XFORMERS, "xformers"),
            _works(
                "torch-pins-violated",
                "pip --no-deps nvidia-cudnn-cu12==9.3.0.75 sympy==1.14.0",
                "import torch.fx.experimental.symbolic_shapes; torch.backends.cudnn.version()",
            ),
        ),
    ),
    Install(
        "tensorflow",
        "venv 3.11; pip 'tensorflow[and-cuda]==2.18.1' numpy==1.26.4",
        (
            _fails(
                "tensorflow-text-too-old",
                "pip --no-deps tensorflow-text==2.17.0",
                _TOKENIZE,
                "tensorflow-text",
            ),
            _works("tensorflow-text-newer", "pip --no-deps tensorflow-text==2.19.0", _TOKENIZE),
            _fails(
                "tensorflow-addons-keras-3",
                "pip tensorflow-addons==0.23.0",
                "import tensorflow_addons",
                "tensorflow-addons",
            ),
            _fails(
                "tensorflow-probability-no-tf-keras",
                "pip tensorflow-probability==0.25.0",
                "import tensorflow_probability as tfp; tfp.distributions.Normal",
                "tensorflow-probability",
            ),
        ),
    ),
)
