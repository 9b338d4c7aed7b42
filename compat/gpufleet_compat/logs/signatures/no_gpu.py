"""Messages of a framework that finds no GPU, or does not load.

Each has several causes. Other lines decide which; alone, it gets its likeliest.
"""

from gpufleet_compat.logs.signature import (
    DRIVER_FAULTS,
    HIDES_GPU,
    Diagnosis,
    Signature,
    likely,
)
from gpufleet_compat.logs.signatures import libraries
from gpufleet_compat.model.findings import Fix

SIGNATURES = [
    Signature(
        Diagnosis(
            "no-gpu",
            "The driver shows this program no GPU.",
            Fix(
                "See whether the driver lists one, and that CUDA_VISIBLE_DEVICES does not hide it. "
                "A container or a batch job has to ask for a GPU.",
                ("nvidia-smi",),
            ),
            "cpu-only",
        ),
        "CUDA_ERROR_NO_DEVICE",
        "no CUDA-capable device is detected",
        "No CUDA GPUs are available",
        "No devices were found",
        "NVRM: No NVIDIA <GPU|graphics adapter> found",
        "no NVIDIA GPU device is present",
        "No visible GPU devices",
        "No GPU devices available on machine",
        "cudaErrorNoDevice",
        "failed to init because it didn't find any device",
        "failed to get compute capability major for device",
        explained_by=DRIVER_FAULTS,
        hides_gpu=True,
    ),
    Signature(
        likely(
            "driver-stuck",
            "The driver is loaded but does not work. Most often its nvidia_uvm module is stuck, as "
            "after a suspend, or was never loaded.",
            "End the programs on the GPU and reload nvidia_uvm (rmmod, then modprobe), or reboot.",
        ),
        "failed call to cuInit: CUDA_ERROR_UNKNOWN",
        "CUDA unknown error - this may be due to an incorrectly set up environment",
        "cuda runtime error (<30|999>) : unknown error",
        "_cuda_init() RuntimeError: CUDA error: unknown error",
        "CUDA initialization failure with error<:|> 999",
        "CUDA failure 999: unknown error",
        "cudaErrorUnknown: unknown error",
        explained_by=tuple(cause for cause in DRIVER_FAULTS if cause != "driver-stuck"),
        hides_gpu=True,
    ),
    Signature(
        likely(
            "container-runtime",
            "NVML cannot open the GPU. Most often a container has lost it, as happens when systemd "
            "reloads on the host.",
            "Restart the container. To keep the GPU, pass it by CDI (--device nvidia.com/gpu=all), "
            "or upgrade the NVIDIA Container Toolkit.",
        ),
        "Failed to initialize NVML: Unknown Error",
        explained_by=DRIVER_FAULTS,
        hides_gpu=True,
    ),
    Signature(
        likely(
            "driver-missing",
            "The driver did not start. Its nvidia_uvm module may be missing or stuck, as after a "
            "suspend, or a container may have lost access to the GPU.",
            "Reload nvidia_uvm or reboot; restart a container.",
        ),
        "failed call to cuInit",
        "cuInit(0) failed",
        "CUDA driver initialization failed",
        "Unexpected error from cudaGetDeviceCount()",
        "None of the NVIDIA <devices|graphics adapters> were initialized",
        "Failed to initialize NVML",
        "Can't initialize NVML",
        explained_by=DRIVER_FAULTS,
        hides_gpu=True,
    ),
    Signature(
        libraries.unnamed,
        "Cannot dlopen some GPU libraries",
        "Unable to load <cuBLAS|cuFFT|cuRAND> DSO",
        "could not find ... in <cuBLAS|cuFFT|cuRAND> DSO",
        "cudaGetErrorString symbol not found",
        "couldn't find libcudart. Make sure CUDA libraries are installed",
        "Could not find any NVRTC library",
        "JAX was unable to load the CUDA libraries",
        explained_by=("cuda-missing", "cudnn-missing"),
        hides_gpu=True,
    ),
    Signature(
        likely(
            "cuda-missing",
            "TensorFlow cannot load the CUDA run-time library. The message says drivers, but it "
            "means libcudart. Some releases print it and then find the GPU all the same.",
        ),
        "Could not find cuda drivers on your machine",
        explained_by=HIDES_GPU,
        hides_gpu=True,
    ),
    Signature(
        likely(
            "cpu-instructions",
            "TensorFlow's DLL was found but would not start. Most often the processor lacks AVX; "
            "an old Visual C++ Redistributable does the same.",
        ),
        "DLL load failed ... (DLL) initialization routine failed",
        "DLL load failed with error code <-1073741795|3221225501>",
        fatal=True,
    ),
    Signature(
        likely(
            "cuda-missing",
            "A DLL that TensorFlow needs is missing, and Windows does not say which: CUDA or cuDNN "
            "for a GPU build up to 1.14, or else the Visual C++ Redistributable.",
        ),
        "pywrap_tensorflow ... ImportError: DLL load failed",
        "DLL load failed while importing _pywrap_tensorflow",
        "No module named '_pywrap_tensorflow",
        "DLL load failed ... Failed to load the native TensorFlow runtime",
        fatal=True,
        explained_by=("cuda-missing", "cudnn-missing", "driver-missing", "cpu-instructions"),
    ),
]

# What a framework or a program says once it has been left with the CPU.
CPU_FALLBACK = [
    Signature(
        likely(
            "cuda-missing",
            "TensorFlow sees the GPU through XLA only, so one of its CUDA libraries did not load.",
        ),
        "available devices are [ ... /device:XLA_GPU:0 ]",
        fatal=True,
        explained_by=(*HIDES_GPU, "not-stack"),
    ),
    Signature(
        likely(
            "cpu-build",
            "TensorFlow has only the CPU, and did not complain of a GPU. Most often the build is "
            "for the CPU.",
        ),
        "available devices are [ /job:localhost/replica:0/task:0/<device:|>CPU:0 ]",
        "available devices are [ ... /device:XLA_CPU:0 ]",
        fatal=True,
        explained_by=(*HIDES_GPU, "not-stack"),
    ),
    Signature(
        likely(
            "no-gpu",
            "The program needs a GPU and the framework has none. There may be no GPU, the build "
            "may be for the CPU, or a library may be missing.",
        ),
        "no devices matching that specification are registered",
        "No OpKernel was registered to support Op 'Cudnn",
        "Registered devices: [CPU] Registered kernels: device='GPU",
        "CUDA device but torch.cuda.is_available() is False",
        "Torch is not able to use GPU",
        "RuntimeError: Unable to initialize backend 'cuda",
        "only supported with GPUs, no GPUs found",
        "Not enough GPU hardware devices available",
        "GPU device not found",
        "ValueError: Invalid CUDA 'device=",
        "No supported gpu backend found",
        "RuntimeError: Failed to infer device type",
        "Could not find an active GPU backend",
        "Could not find Platform with name CUDA",
        "but your machine only has: []",
        "set_memory_growth( ... IndexError: list index out of range",
        fatal=True,
        explained_by=(*HIDES_GPU, "cudnn-too-old"),
    ),
    Signature(
        likely(
            "no-gpu",
            "The framework has no GPU. There may be none, the build may be for the CPU, or a "
            "library may be missing.",
        ),
        "CUDA <is not |not |un>available",
        "No CUDA runtime is found",
        "did not find available GPUs",
        "Could not find any TF GPUs",
        "No <GPU|GPUs|CUDA device|CUDA devices> <found|available|detected>",
        "Num GPUs Available: 0",
        "torch.cuda.is_available()<:|)|> False",
        explained_by=(*HIDES_GPU, "cudnn-too-old"),
        hides_gpu=True,
    ),
    Signature(
        likely(
            "cpu-build",
            "JAX found no GPU, and has only the CPU. Most often its CUDA plugin is not installed.",
        ),
        "No GPU/TPU found, falling back to CPU",
        "Unknown backend '<gpu|cuda>",
        "no platforms that are instances of gpu are present",
        explained_by=(*HIDES_GPU, "cudnn-too-old"),
    ),
    Signature(
        likely("undetermined", "JAX's CUDA plugin did not start, so JAX runs on the CPU."),
        "Jax plugin configuration error",
        "CUDA backend failed to initialize",
        explained_by=(*HIDES_GPU, "cudnn-too-old", "package-conflict"),
    ),
]
