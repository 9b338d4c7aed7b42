"""Messages of an operation that fails on a GPU that was found.

Each has several causes. Other lines decide which; alone, it gets its likeliest.
"""

from dataclasses import replace

from gpufleet_compat.logs.signature import (
    FAILS_ON_GPU,
    Diagnosis,
    MatchedLog,
    Signature,
    likely,
    not_stack,
)
from gpufleet_compat.logs.signatures import architecture, driver, program
from gpufleet_compat.model.status import Cause

# A warning about the compiler does not explain a library that fails.
_ANY_FAILURE: tuple[Cause, ...] = (
    *(cause for cause in FAILS_ON_GPU if cause != "cuda-compiler"),
    "not-stack",
)
_ENOUGH_FOR_CUDNN = 500 << 20


def _library_cannot_start(log: MatchedLog) -> Diagnosis:
    if architecture.predates_gpu(log):
        return architecture.too_new(log)
    if (log.context.free_memory or 0) > _ENOUGH_FOR_CUDNN:
        return likely(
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
    return likely(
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
        _insufficient_driver,
        "Possibly insufficient driver version",
        explained_by=_ANY_FAILURE,
    ),
    Signature(
        likely(
            "gpu-too-old",
            "TensorFlow's own kernels do not load. Most often the build has dropped this GPU.",
        ),
        "implicit initialization on GPU ... device kernel image is invalid",
        fatal=True,
        explained_by=FAILS_ON_GPU,
    ),
    Signature(
        likely(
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
        likely(
            "gpu-too-new",
            "cuBLAS cannot run its kernels. Only a PyTorch for CUDA 10 or older words it so, and "
            "most often the GPU is newer than that CUDA.",
        ),
        "cublas runtime error : the GPU program failed to execute",
        fatal=True,
        explained_by=_ANY_FAILURE,
    ),
    Signature(
        likely(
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
        likely("cuda-compiler", "XLA could not compile; usually libdevice or ptxas is missing."),
        "JIT compilation failed",
        "failed to get PTX kernel",
        "Could not find the corresponding function",
        "nvlink exited with non-zero error code",
        fatal=True,
        explained_by=FAILS_ON_GPU,
    ),
    Signature(
        # TensorFlow often goes on after this, and lets the driver compile.
        likely("cuda-compiler", "ptxas failed; usually it is too old for the GPU, or damaged."),
        "ptxas exited with non-zero error code",
        explained_by=FAILS_ON_GPU,
    ),
]
