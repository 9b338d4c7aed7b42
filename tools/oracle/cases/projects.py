"""Popular projects, installed as their own instructions say. None may raise a false alarm."""

from tools.oracle.case import Case, Install


def _project(name: str, requirements: str, probe: str, login: str = "") -> Install:
    case = Case(f"project-{name}", True, login=login, probe=probe)
    return Install("", f"venv 3.11; pip {requirements}", (case,))


_NMS = "torchvision.ops.nms(torch.tensor([[0.0, 0.0, 1.0, 1.0]]), torch.ones(1), 0.5)"
_NVIDIA = "$ENV/lib/python3.11/site-packages/nvidia"
# Some projects still use torch.jit.script, which PyTorch 2.16 no longer has.
_WITH_JIT = "torch==2.14.0"
_HIDE_GPU = "import tensorflow as tf; tf.config.set_visible_devices([], 'GPU')"

INSTALLS = (
    _project("torchvision", "torch torchvision", f"import torch, torchvision; {_NMS}"),
    _project(
        "transformers", "'transformers[torch]'", "from transformers import BertModel, Trainer"
    ),
    _project("diffusers", "'diffusers[torch]' transformers", "from diffusers import UNet2DModel"),
    _project("sentence-transformers", "sentence-transformers", "import sentence_transformers"),
    _project("qlora", "trl peft bitsandbytes", "import bitsandbytes, peft, trl"),
    _project("ultralytics", "ultralytics", "from ultralytics import YOLO"),
    _project("lightning", "lightning", "import lightning"),
    _project("whisper", "openai-whisper", "import whisper"),
    _project("timm", "timm", "import timm; timm.create_model('resnet18')"),
    _project("xformers", "xformers", "import xformers.ops"),
    _project("pyg", f"{_WITH_JIT} torch_geometric", "import torch_geometric.nn"),
    _project("fastai", f"{_WITH_JIT} fastai", "import fastai.vision.all"),
    _project("stable-baselines3", "'stable-baselines3[extra]'", "import stable_baselines3"),
    _project("monai", f"{_WITH_JIT} monai", "import monai"),
    _project("easyocr", "easyocr", "import easyocr"),
    _project("kornia", "kornia", "import kornia"),
    _project("open-clip", "open_clip_torch", "import open_clip"),
    _project("torchao", "torch torchao numpy", "import torchao.quantization"),
    _project("speechbrain", "speechbrain", "import speechbrain"),
    _project("docling", "docling", "import docling.document_converter"),
    _project("scvi-tools", f"{_WITH_JIT} scvi-tools", "import scvi"),
    _project("vllm", "vllm", "import vllm"),
    _project("xgboost", "xgboost scikit-learn", "import xgboost"),
    _project("catboost", "catboost", "import catboost"),
    _project("warp", "warp-lang", "import warp"),
    _project("cupy", "'cupy-cuda12x[ctk]'", "import cupy"),
    _project("numba-cuda", "'numba-cuda[cu12]'", "import numba.cuda"),
    _project(
        "onnxruntime",
        "'onnxruntime-gpu[cuda,cudnn]==1.22.0'",
        "import onnxruntime; onnxruntime.preload_dlls()",
    ),
    _project(
        "faster-whisper",
        "faster-whisper nvidia-cublas-cu12 'nvidia-cudnn-cu12==9.*'",
        "import faster_whisper",
        login=f"export LD_LIBRARY_PATH={_NVIDIA}/cublas/lib:{_NVIDIA}/cudnn/lib",
    ),
    _project("flax", "'jax[cuda12]' flax optax", "import flax.nnx, optax"),
    _project("numpyro", "'jax[cuda12]' numpyro", "import numpyro"),
    _project("diffrax", "'jax[cuda12]' equinox diffrax", "import diffrax"),
    _project(
        "tensorflow-text",
        "'tensorflow[and-cuda]==2.18.1' tensorflow-text",
        f"{_HIDE_GPU}; import tensorflow_text",
    ),
    _project(
        "tensorflow-probability",
        "'tensorflow[and-cuda]==2.18.1' 'tensorflow-probability[tf]'",
        f"{_HIDE_GPU}; import tensorflow_probability as tfp; tfp.distributions.Normal",
    ),
)
