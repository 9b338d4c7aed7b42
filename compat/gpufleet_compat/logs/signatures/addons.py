"""Messages that one add-on or standalone package words in its own way."""

from dataclasses import replace

from gpufleet_compat.logs.signature import HIDES_GPU, Diagnosis, MatchedLog, Signature, fault


def _xformers(log: MatchedLog) -> Diagnosis:
    release, _, variant = (log.context.release or "").partition("+")
    commands: tuple[str, ...] = ()
    if variant.startswith("cu"):
        index = f"--index-url https://download.pytorch.org/whl/{variant}"
        commands = (
            "python -m pip uninstall -y xformers",
            f"python -m pip install xformers torch=={release} {index}",
        )
    return fault(
        "package-conflict",
        "xformers was built for another PyTorch or CUDA, so its kernels do not load.",
        "Install the xformers that goes with this PyTorch, from PyTorch's index for its CUDA.",
        *commands,
        of="xformers",
    )


def _removed_from_triton(log: MatchedLog) -> Diagnosis:
    name = log.addon if log.addon != "triton" else None
    return fault(
        "package-conflict",
        f"{name or 'A package'} imports a part of Triton that this release does not have.",
        f"Upgrade {name}. Leave Triton as it is, since PyTorch pins it."
        if name
        else "Install the Triton that PyTorch pins, and upgrade the package that imports it.",
        f"python -m pip install --upgrade {name}" if name else "python -m pip check",
    )


SIGNATURES = [
    Signature(_xformers, "xFormers can't load C++/CUDA extensions"),
    Signature(
        _removed_from_triton,
        "Error: No module named 'triton.<ops|common>",
        "cannot import name ... from 'triton.",
        fatal=True,
    ),
    Signature(
        fault(
            "gpu-too-old",
            "FlashAttention 2 needs an Ampere GPU or a later one.",
            'Use another attention, such as attn_implementation="sdpa" in Transformers, or a '
            "newer GPU. Reinstalling it will not help.",
            of="flash-attn",
        ),
        "only supports Ampere GPUs or newer",
        fatal=True,
    ),
    Signature(
        fault(
            "gpu-too-old",
            "The GPU has no bfloat16, which needs Ampere or later.",
            "Use float16, as with vLLM's --dtype half.",
        ),
        "Bfloat16 is only supported on GPUs with compute capability",
        "Feature '.bf16' requires .target sm_80",
        "Current CUDA Device does not support bfloat16",
        fatal=True,
    ),
    Signature(
        fault(
            "gpu-too-old",
            "Triton, which torch.compile uses, does not compile for this GPU.",
            "Run without torch.compile, as with TORCHDYNAMO_DISABLE=1, or use a newer GPU.",
            of="triton",
        ),
        "too old to be supported by the triton GPU compiler",
        fatal=True,
    ),
    Signature(
        fault(
            "gpu-too-new",
            "This xformers has no attention kernel for so new a GPU.",
            "Upgrade xformers together with PyTorch, or uninstall it and use PyTorch's attention.",
            of="xformers",
        ),
        "but your GPU has capability (...) (too new)",
        fatal=True,
    ),
    Signature(
        fault(
            "package-conflict",
            "Several CuPy packages are installed over each other.",
            "Uninstall them all, then install the one for your CUDA.",
            of="cupy",
        ),
        "multiple CuPy packages are installed",
    ),
    Signature(
        fault(
            "package-conflict",
            "The engine was built by another TensorRT, or for another GPU.",
            "Build the engine again, with this TensorRT and on this GPU.",
            of="tensorrt",
        ),
        "engine plan file is <not compatible with this version|generated on an incompatible>",
        "Version tag does not match. Note: Current Version",
        fatal=True,
    ),
    Signature(
        fault(
            "cpu-build",
            "The ONNX Runtime that was imported has no CUDA provider. Often the package "
            "onnxruntime has overwritten the files of onnxruntime-gpu.",
            "Uninstall both, then install only onnxruntime-gpu.",
            "python -m pip uninstall -y onnxruntime onnxruntime-gpu",
            "python -m pip install onnxruntime-gpu",
            of="onnxruntime",
        ),
        "CUDAExecutionProvider' is not in available provider names",
    ),
]

# These say only that something failed to load. The lines before them may say what.
SYMPTOMS = [
    Signature(
        fault(
            "cuda-missing",
            "ONNX Runtime cannot load its CUDA provider, so it runs on the CPU.",
            "Put the major versions of CUDA and cuDNN that this release needs on the library path, "
            "or install a release of onnxruntime-gpu for those that you have.",
            of="onnxruntime-gpu",
        ),
        "Failed to create CUDAExecutionProvider",
        "LoadLibrary failed with error 126 ... onnxruntime_providers_cuda",
        "CUDA_PATH is set but CUDA <wasn't|wasnt> able to be loaded",
        explained_by=(*HIDES_GPU, "system-library"),
    ),
    Signature(
        fault(
            "package-conflict",
            "This bitsandbytes has no library for PyTorch's CUDA.",
            "Upgrade it, or install a PyTorch for a CUDA that it has a library for.",
            "python -m pip install --upgrade bitsandbytes",
            of="bitsandbytes",
        ),
        "Could not find the bitsandbytes CUDA binary at",
        "Required library version not found: libbitsandbytes_cuda",
        "Configured CUDA binary not found at",
        explained_by=("system-library",),
    ),
    Signature(
        replace(
            fault(
                "cuda-missing",
                "bitsandbytes did not load its CUDA library. Most often it is an old release that "
                "does not find libcudart, or PyTorch sees no GPU.",
                "Upgrade it, and check that PyTorch can use the GPU.",
                "python -m pip install --upgrade bitsandbytes",
                of="bitsandbytes",
            ),
            status="unknown",
        ),
        "CUDA Setup failed despite GPU being available",
        "bitsandbytes was compiled without GPU support",
        "libbitsandbytes_cpu.so: undefined symbol",
        explained_by=(*HIDES_GPU, "system-library", "package-conflict"),
    ),
    Signature(
        replace(
            fault(
                "package-conflict",
                "xformers has no kernel for these inputs. Most often its own were not built for "
                "this PyTorch; the lines after this one give each kernel's reason.",
                "See which kernels load.",
                "python -m xformers.info",
                of="xformers",
            ),
            status="unknown",
        ),
        "No operator found for 'memory_efficient_attention",
        fatal=True,
        explained_by=("package-conflict", "gpu-too-new", "gpu-too-old"),
    ),
]
