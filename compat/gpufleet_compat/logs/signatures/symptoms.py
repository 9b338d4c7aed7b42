"""Messages with several causes. Other lines decide which; alone, each gets its likeliest."""

from dataclasses import replace

from gpufleet_compat.logs.signature import (
    FAILS_ON_GPU,
    HIDES_GPU,
    Diagnosis,
    MatchedLog,
    Signature,
    not_stack,
)
from gpufleet_compat.logs.signatures import architecture, driver, libraries, program
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.status import Cause

_ANY_DRIVER_FAULT: tuple[Cause, ...] = (
    "driver-drops-gpu",
    "driver-mismatch",
    "driver-too-old",
    "driver-missing",
    "driver-stuck",
    "container-runtime",
    "no-gpu",
)
# A warning about the compiler does not explain a library that fails.
_ANY_FAILURE: tuple[Cause, ...] = (
    *(cause for cause in FAILS_ON_GPU if cause != "cuda-compiler"),
    "not-stack",
)
_ENOUGH_FOR_CUDNN = 500 << 20


def _likely(cause: Cause, summary: str, advice: str = "") -> Diagnosis:
    advice = f"{advice} Checking the environment itself tells these apart.".lstrip()
    return Diagnosis(cause, summary, Fix(advice, ("gpufleet check",)), "unknown")


def _library_cannot_start(log: MatchedLog) -> Diagnosis:
    if architecture.predates_gpu(log):
        return architecture.too_new(log)
    if (log.context.free_memory or 0) > _ENOUGH_FOR_CUDNN:
        return _likely(
            "cudnn-mismatch",
            "cuDNN did not start although memory was free. Most often the copy that was loaded is "
            "of another major version, or for another CUDA, than the build needs.",
        )
    summary = (
        "A CUDA library failed to start or to run. The log shows no fault in the stack, and the "
        "usual reason is that the GPU's memory was already taken."
    )
    return replace(not_stack(summary, *program.memory_advice(log)), status="unknown")


def _kernel_fault(log: MatchedLog) -> Diagnosis:
    if architecture.predates_gpu(log):
        return architecture.too_new(log)
    diagnosis = not_stack(
        "A GPU operation failed. The log shows no fault in the stack, and the usual reason is a "
        "wrong shape, type or index in the program.",
        "Run one batch on the CPU, where the error is clearer.",
    )
    return replace(diagnosis, status="unknown")


def _cudnn_failed(log: MatchedLog) -> Diagnosis:
    if architecture.predates_gpu(log):
        return architecture.too_new(log)
    return _likely(
        "cudnn-too-old",
        "cuDNN did not start. It may be too old for the build, or the GPU's memory may be full.",
        "The lines before this error name the reason; in a notebook they go to its terminal.",
    )


def _insufficient_driver(log: MatchedLog) -> Diagnosis | None:
    """Blame the driver unless memory is short: XLA prints this whenever cuDNN fails to start."""
    free = log.context.free_memory
    if free is not None and free < _ENOUGH_FOR_CUDNN:
        return None
    return replace(driver.too_old(log), status="unknown")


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
        explained_by=_ANY_DRIVER_FAULT,
        hides_gpu=True,
    ),
    Signature(
        _likely(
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
        explained_by=tuple(cause for cause in _ANY_DRIVER_FAULT if cause != "driver-stuck"),
        hides_gpu=True,
    ),
    Signature(
        _likely(
            "container-runtime",
            "NVML cannot open the GPU. Most often a container has lost it, as happens when systemd "
            "reloads on the host.",
            "Restart the container. To keep the GPU, pass it by CDI (--device nvidia.com/gpu=all), "
            "or upgrade the NVIDIA Container Toolkit.",
        ),
        "Failed to initialize NVML: Unknown Error",
        explained_by=_ANY_DRIVER_FAULT,
        hides_gpu=True,
    ),
    Signature(
        _likely(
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
        explained_by=_ANY_DRIVER_FAULT,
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
        _likely(
            "cuda-missing",
            "TensorFlow cannot load the CUDA run-time library. The message says drivers, but it "
            "means libcudart. Some releases print it and then find the GPU all the same.",
        ),
        "Could not find cuda drivers on your machine",
        explained_by=HIDES_GPU,
        hides_gpu=True,
    ),
    Signature(
        _likely(
            "cpu-instructions",
            "TensorFlow's DLL was found but would not start. Most often the processor lacks AVX; "
            "an old Visual C++ Redistributable does the same.",
        ),
        "DLL load failed ... (DLL) initialization routine failed",
        "DLL load failed with error code <-1073741795|3221225501>",
        fatal=True,
    ),
    Signature(
        _likely(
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
    Signature(
        _insufficient_driver,
        "Possibly insufficient driver version",
        explained_by=_ANY_FAILURE,
    ),
    Signature(
        _likely(
            "gpu-too-old",
            "TensorFlow's own kernels do not load. Most often the build has dropped this GPU.",
        ),
        "implicit initialization on GPU ... device kernel image is invalid",
        fatal=True,
        explained_by=FAILS_ON_GPU,
    ),
    Signature(
        _likely(
            "driver-too-old",
            "The driver rejects code that was just compiled. Most often the driver is of an older "
            "CUDA than the ptxas that compiled it.",
            "Upgrade the driver, or use the ptxas of the driver's CUDA.",
        ),
        "device kernel image is invalid",
        fatal=True,
        explained_by=FAILS_ON_GPU,
    ),
    Signature(
        _library_cannot_start,
        "create cudnn handle: CUDNN_STATUS_<INTERNAL_ERROR|NOT_INITIALIZED>",
        "failed to create cublas handle",
        "CUBLAS_STATUS_NOT_INITIALIZED",
        "Blas <|x|S>GEMM<|Batched> launch failed",
        "without BLAS support",
        "Error: CUDNN_STATUS_<INTERNAL_ERROR|NOT_INITIALIZED>",
        "Unable to find a valid cuDNN algorithm to run convolution",
        "No algorithm worked!",
        "cuSolver internal error",
        "Failed to initialize BLAS support",
        "GetBlasGemmAlgorithms(",
        "cuSolver has not been initialized",
        "No BLAS support <for|in> stream",
        "cublas runtime error : library not initialized",
        "Failed to create cuFFT batched plan",
        "without DNN support",
        "no supported devices found for platform CUDA",
        "cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR",
        "cusolverDnCreate(",
        "InternalError: Failed to create session",
        fatal=True,
        explained_by=_ANY_FAILURE,
    ),
    Signature(
        _likely(
            "gpu-too-new",
            "cuBLAS cannot run its kernels. Only a PyTorch for CUDA 10 or older words it so, and "
            "most often the GPU is newer than that CUDA.",
        ),
        "cublas runtime error : the GPU program failed to execute",
        fatal=True,
        explained_by=_ANY_FAILURE,
    ),
    Signature(
        _likely(
            "gpu-too-new",
            "cuFFT failed. Most often the build's CUDA is older than the GPU, as 11.7 is for an "
            "RTX 40 card; a lack of memory does the same.",
        ),
        "cuFFT error: CUFFT_INTERNAL_ERROR",
        fatal=True,
        explained_by=_ANY_FAILURE,
    ),
    Signature(
        _kernel_fault,
        "an illegal <memory access|instruction> was encountered",
        "CUDA_ERROR_<ILLEGAL_ADDRESS|LAUNCH_FAILED|LAUNCH_TIMEOUT|MISALIGNED_ADDRESS>",
        "CUDA error: <misaligned address|unspecified launch failure|invalid configuration>",
        "CUBLAS_STATUS_<INVALID_VALUE|EXECUTION_FAILED|NOT_SUPPORTED|INTERNAL_ERROR>",
        "CUDNN_STATUS_<BAD_PARAM|EXECUTION_FAILED|MAPPING_ERROR>",
        "error: CUDNN_STATUS_NOT_SUPPORTED",
        "CUDA error: invalid argument",
        "the launch timed out and was terminated",
        "too many resources requested for launch",
        "Check failed: cudnnSetTensorNdDescriptor",
        fatal=True,
        explained_by=_ANY_FAILURE,
    ),
    Signature(
        _cudnn_failed,
        "Failed to get convolution algorithm",
        "DNN library initialization failed",
        "DNN library is not found",
        "No DNN <in stream executor|support for stream>",
        "Fail to find the dnn implementation",
        "cuDNN launch failure",
        "was unable to find an engine to execute this computation",
        "Check failed: stream->parent()->GetConvolveAlgorithms",
        fatal=True,
        explained_by=_ANY_FAILURE,
    ),
    Signature(
        _likely("cuda-compiler", "XLA could not compile; usually libdevice or ptxas is missing."),
        "JIT compilation failed",
        "failed to get PTX kernel",
        "Could not find the corresponding function",
        "nvlink exited with non-zero error code",
        fatal=True,
        explained_by=FAILS_ON_GPU,
    ),
    Signature(
        # TensorFlow often goes on after this, and lets the driver compile.
        _likely("cuda-compiler", "ptxas failed; usually it is too old for the GPU, or damaged."),
        "ptxas exited with non-zero error code",
        explained_by=FAILS_ON_GPU,
    ),
    Signature(
        _likely(
            "cuda-missing",
            "TensorFlow sees the GPU through XLA only, so one of its CUDA libraries did not load.",
        ),
        "available devices are [ ... /device:XLA_GPU:0 ]",
        fatal=True,
        explained_by=(*HIDES_GPU, "not-stack"),
    ),
    Signature(
        _likely(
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
        _likely(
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
        _likely(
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
        _likely(
            "cpu-build",
            "JAX found no GPU, and has only the CPU. Most often its CUDA plugin is not installed.",
        ),
        "No GPU/TPU found, falling back to CPU",
        "Unknown backend '<gpu|cuda>",
        "no platforms that are instances of gpu are present",
        explained_by=(*HIDES_GPU, "cudnn-too-old"),
    ),
    Signature(
        _likely("undetermined", "JAX's CUDA plugin did not start, so JAX runs on the CPU."),
        "Jax plugin configuration error",
        "CUDA backend failed to initialize",
        explained_by=(*HIDES_GPU, "cudnn-too-old", "package-conflict"),
    ),
]
