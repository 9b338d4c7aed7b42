"""Packages with GPU code of their own, which a verdict on a framework does not cover."""

import re
from collections.abc import Collection

from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.model.package_spec import PackageSpec

_NAMES = re.compile(
    r"vllm|sglang|sgl-kernel|lmdeploy|exllamav\d|unsloth|llama-cpp-python|ctranslate2"
    r"|faster-whisper|flash-attn(-\d)?|flashinfer(-.+)?|xformers|sageattention|natten|bitsandbytes"
    r"|deepspeed|apex|transformer-engine(-.+)?|auto-?gptq|gptqmodel|autoawq(-kernels)?|torchao"
    r"|mamba-ssm|causal-conv1d|liger-kernel|mmcv(-full)?|detectron2|pytorch3d|kaolin|gsplat"
    r"|nvdiffrast|tinycudann|minkowskiengine|pyg-lib|torch-(scatter|sparse|cluster|spline-conv)"
    r"|dgl|k2|horovod|tensorflow-addons|(.+-)?tensorrt(-.+)?|cupy(-.+)?|pycuda|cuda-python"
    r"|cudatoolkit|cudnn"
    r"|numba-cuda|cudf|cuml|cugraph|cuspatial|cucim|rapids|warp-lang|taichi|pykeops|openmm"
)
# As in onnxruntime-gpu, cudf-cu12, spacy[cuda12x] and dgl==2.4.0+cu121.
_GPU_TAG = re.compile(r"(?:^|[-_.\s]|pt\d+)(?:gpu|cuda(?:\d+x?)?|cu\d\d+|rocm)(?![a-z])")
# CUDA's own libraries, which come with a framework, and tools that only watch a GPU.
_LIBRARIES = re.compile(r"nvidia-(?!dali).+|cuda-.+|.+-mutex|pytorch-(cuda|triton.*)|gpu-.+")


def is_gpu_package(spec: PackageSpec, named_frameworks: Collection[str]) -> bool:
    for framework in FRAMEWORKS.values():
        # A companion is released with its framework, for the same CUDA and GPUs.
        if spec.name in framework.companions:
            return framework.name not in named_frameworks
        # A release with no row is judged only where it is installed.
        package = framework.package
        if package.standalone and re.fullmatch(package.distributions, spec.name):
            if not re.fullmatch(package.for_cpu, spec.name):
                return True
    if _NAMES.fullmatch(spec.name):
        return True
    words = " ".join([spec.name, spec.variant, *spec.extras])
    return bool(_GPU_TAG.search(words)) and not _LIBRARIES.fullmatch(spec.name)
