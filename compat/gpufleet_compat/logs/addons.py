"""Tells from a traceback's paths which add-on or standalone package a message is about."""

import re

# By the start of an import name.
_DISTRIBUTIONS = {
    "apex": "apex",
    "auto_gptq": "auto-gptq",
    "bitsandbytes": "bitsandbytes",
    "causal_conv1d": "causal-conv1d",
    "ctranslate2": "ctranslate2",
    "cupy": "cupy",
    "deepspeed": "deepspeed",
    "detectron2": "detectron2",
    "flash_attn": "flash-attn",
    "flashinfer": "flashinfer-python",
    "horovod": "horovod",
    "mamba_ssm": "mamba-ssm",
    "mmcv": "mmcv",
    "numba": "numba",
    "onnxruntime": "onnxruntime-gpu",
    "pytorch3d": "pytorch3d",
    "selective_scan_cuda": "mamba-ssm",
    "tensorflow_addons": "tensorflow-addons",
    "tensorflow_io": "tensorflow-io",
    "tensorflow_probability": "tensorflow-probability",
    "tensorflow_text": "tensorflow-text",
    "tensorrt": "tensorrt",
    "torch_cluster": "torch-cluster",
    "torch_scatter": "torch-scatter",
    "torch_sparse": "torch-sparse",
    "torchao": "torchao",
    "torchaudio": "torchaudio",
    "torchcodec": "torchcodec",
    "torchtext": "torchtext",
    "torchvision": "torchvision",
    "transformer_engine": "transformer-engine",
    "triton": "triton",
    "vllm": "vllm",
    "xformers": "xformers",
}
_PACKAGE = re.compile(
    # These parts of PyTorch load or compile other packages' code.
    r"-packages[/\\]+(?!torch[/\\]+(?:_ops|_?library|utils[/\\]+cpp_extension))(\w+)"
    r"|(cupy)(?:_backends|failedtoload)|(onnxruntime)(?:_providers|error)|from(vllm)\._c"
)
_FRAME = re.compile(r'\.pyx?",line\d')
_LINE, _FRAME_AND_MESSAGE = 240, 500


def addon_in(lead: str) -> str | None:
    """Return the distribution that `lead` ends in. It is squeezed, lower-case text."""
    lead = lead.rpartition("(mostrecentcalllast)")[2]
    in_traceback = _FRAME.search(lead[-_FRAME_AND_MESSAGE:])
    names = ["".join(name) for name in _PACKAGE.findall(lead if in_traceback else lead[-_LINE:])]
    starts = (start for start in _DISTRIBUTIONS if names and names[-1].startswith(start))
    return _DISTRIBUTIONS.get(max(starts, key=len, default=""))
