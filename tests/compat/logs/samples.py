"""Logs written for these tests, each with the cause and the role of its first finding."""

TF = "2024-03-01 09:15:02.114: W tensorflow/stream_executor/log.cc:64] "
TASK = "/job:localhost/replica:0/task:0"
CONVOLUTION = "UnknownError: Failed to get convolution algorithm. This is probably because cuDNN\n"
NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
NO_DEVICE = TF + "failed call to cuInit: CUDA_ERROR_NO_DEVICE\n"
AVX_NOTICE = TF + "This TensorFlow binary is optimized to use available CPU instructions\n"
GPU_IN_USE = TF + "Created device /device:GPU:0 with 9000 MB memory:  -> device: 0\n"


def traceback(exception: str) -> str:
    return f'Traceback (most recent call last):\n  File "run.py", line 7\n    fit()\n{exception}\n'


def in_package(function: str, exception: str) -> str:
    frame = f'  File "/env/site-packages/addon/core.py", line 3, in {function}\n    setup()\n'
    return traceback(frame + exception)


def not_loaded(library: str) -> str:
    return f"{TF}Could not load dynamic library '{library}'; dlerror: {library} not found\n"


def cudnn(loaded: str, built: str) -> str:
    return f"{TF}Loaded runtime CuDNN library: {loaded} but source was compiled with: {built}.\n"


def torch_targets(sm: int) -> str:
    return (
        f"A GPU with CUDA capability sm_{sm} is not compatible with the current PyTorch "
        "installation.\nThe current PyTorch install supports CUDA capabilities sm_70 sm_75.\n"
    )


def no_handle(free: int) -> str:
    return (
        f"{TF}Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR\n"
        f"{TF}Memory usage: {free} bytes free, 8589934592 bytes total.\n"
    )


SAMPLES = {
    "a memory error of the card": (
        "RuntimeError: CUDA error: uncorrectable ECC error encountered",
        "hardware-fault",
        "fatal",
    ),
    "a CUDA error that no signature knows": (
        "RuntimeError: CUDA error: a message of some future release",
        "undetermined",
        "fatal",
    ),
    "no framework in this Python": (
        "ModuleNotFoundError: No module named 'tensorflow'",
        "not-stack",
        "fatal",
    ),
    "hidden GPU": (NO_DEVICE, "no-gpu", "side-issue"),
    "GPU off the bus": ("NVRM: Xid (PCI:0000:3b:00): 79, pid=1", "no-gpu", "side-issue"),
    "no libcuda": (
        not_loaded("libcudart.so.11.0") + not_loaded("libcuda.so.1"),
        "driver-missing",
        "side-issue",
    ),
    "no nvcuda": (not_loaded("nvcuda.dll"), "driver-missing", "side-issue"),
    "secure boot": (
        "modprobe: ERROR: could not insert 'nvidia': Key was rejected by service",
        "driver-missing",
        "side-issue",
    ),
    "half upgraded": (
        NO_DEVICE + TF + "kernel version 535.54.3 does not match DSO version 535.104.5\n" + TF,
        "driver-mismatch",
        "side-issue",
    ),
    "old driver": (
        traceback(
            "RuntimeError: The NVIDIA driver on your system is too old (found version 11020)"
        ),
        "driver-too-old",
        "fatal",
    ),
    "legacy GPU": (
        "NVRM: supported through the NVIDIA 470.xx Legacy drivers.\nNVRM: No NVIDIA GPU found.",
        "driver-drops-gpu",
        "side-issue",
    ),
    "below the targets": (torch_targets(52) + traceback(NO_KERNEL), "gpu-too-old", "fatal"),
    "above the targets": (torch_targets(89) + traceback(NO_KERNEL), "gpu-too-new", "fatal"),
    "old GPU by name": ("Using a Tesla K20m\n" + NO_KERNEL, "gpu-too-old", "fatal"),
    "CUDA 10 on Ampere": (
        f"{TF}Successfully opened dynamic library libcublas.so.10.0\n{TF}compute capability: 8.6\n"
        + traceback("InternalError: Blas GEMM launch failed"),
        "gpu-too-new",
        "fatal",
    ),
    "slow start": (
        TF + "not built with CUDA kernel binaries compatible with compute capability 8.9.",
        "ptx-jit",
        "side-issue",
    ),
    "CUDA at import": (
        traceback("ImportError: libcufft.so.9.0: cannot open shared object file"),
        "cuda-missing",
        "fatal",
    ),
    "only cuDNN absent": (
        not_loaded("cudnn64_8.dll") + TF + "Cannot dlopen some GPU libraries.",
        "cudnn-missing",
        "side-issue",
    ),
    "old cuDNN": (cudnn("7.4.2", "7.6.0") + traceback(CONVOLUTION), "cudnn-too-old", "fatal"),
    "exact cuDNN": (cudnn("7301", "7003") + traceback(CONVOLUTION), "cudnn-mismatch", "fatal"),
    "cuDNN without memory": (no_handle(10**6) + traceback(CONVOLUTION), "not-stack", "fatal"),
    "cuDNN with memory": (no_handle(8 * 10**9) + traceback(CONVOLUTION), "cudnn-mismatch", "fatal"),
    "libdevice": (
        traceback("InternalError: libdevice not found at ./libdevice.10.bc"),
        "cuda-compiler",
        "fatal",
    ),
    "CPU PyTorch": (
        traceback("AssertionError: Torch not compiled with CUDA enabled"),
        "cpu-build",
        "fatal",
    ),
    "no AVX": ("Illegal instruction (core dumped)", "cpu-instructions", "fatal"),
    "NumPy 2": (traceback("AttributeError: _ARRAY_API not found"), "package-conflict", "fatal"),
    "out of memory": (traceback("RuntimeError: CUDA out of memory."), "not-stack", "fatal"),
    "own error": (NO_DEVICE + traceback("KeyError: 'cuda_id'"), "not-stack", "fatal"),
    "another model's checkpoint": (
        NO_DEVICE + traceback("NotFoundError: Key dense/bias not found in checkpoint"),
        "not-stack",
        "fatal",
    ),
    "program's Xid": ("NVRM: Xid (PCI:0000:3b:00): 31, pid=9", "not-stack", "notice"),
    "TensorRT": (not_loaded("libnvinfer.so.7"), "not-stack", "notice"),
    "routine start": (GPU_IN_USE, "not-stack", "notice"),
    "Triton's libdevice": (
        "CUDA libdevice not found at /opt/cuda/x.bc; using Triton's bundled libdevice which may",
        "not-stack",
        "notice",
    ),
    "clash on import": (
        in_package("<module>", "AttributeError: 'Options' object has no attribute 'fast'"),
        "package-conflict",
        "fatal",
    ),
    "misuse of a package": (
        in_package("fit", "AttributeError: 'list' object has no attribute 'shape'"),
        "undetermined",
        "fatal",
    ),
    "package wants another JAX": (
        in_package("fit", "AttributeError: module 'jax.random' has no attribute 'Old'"),
        "package-conflict",
        "fatal",
    ),
    "program's typing error": (
        traceback("AttributeError: module 'torch' has no attribute 'tensr'"),
        "not-stack",
        "fatal",
    ),
    "part of a framework absent": (
        "ModuleNotFoundError: No module named 'keras.gone'",
        "package-conflict",
        "fatal",
    ),
    "pip's complaint": (
        "addon 1.2 requires torch==2.1.0, but you have torch 2.4.0 which is incompatible.",
        "package-conflict",
        "side-issue",
    ),
    "mixed NVIDIA libraries": (
        "ImportError: a.so: symbol f, version libcufft.so.11 not defined in file libcufft.so.11",
        "package-conflict",
        "fatal",
    ),
    "CUDA in passing": (traceback("RuntimeError: mask must be on CUDA"), "undetermined", "fatal"),
    "cuDNN in passing": (
        traceback("RuntimeError: bad stride in cudnn_conv"),
        "undetermined",
        "fatal",
    ),
    "bad argument": (
        TF + "OP_REQUIRES failed at pad_op.cc:9 : INVALID_ARGUMENT: rank is 2",
        "not-stack",
        "fatal",
    ),
    "NCCL's network": (
        traceback("RuntimeError: NCCL error in: a.cpp:1, unhandled system error"),
        "not-stack",
        "fatal",
    ),
    "program's own GPU check": (
        traceback("AssertionError: CUDA is not available"),
        "no-gpu",
        "fatal",
    ),
    "stuck driver": (
        traceback("RuntimeError: cuda runtime error (999) : unknown error at a.cpp:5"),
        "driver-stuck",
        "fatal",
    ),
    "after a suspend": (
        "failed call to cuInit: CUDA_ERROR_UNKNOWN: unknown error",
        "driver-stuck",
        "side-issue",
    ),
    "firmware timeout": ("NVRM: Xid (PCI:0000:3b:00): 119, pid=9", "driver-stuck", "side-issue"),
    "recovery action": (
        "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 "
        "(GPU Reset Required)",
        "driver-stuck",
        "side-issue",
    ),
    "module not built": (
        "Error! Bad return status for module build on kernel: 6.8\nConsult /var/lib/dkms/nvidia/",
        "driver-missing",
        "side-issue",
    ),
    "unsupported by the driver": (
        "NVRM: installed in this system is not supported by the\nNVRM: NVIDIA 590.1 driver release",
        "driver-drops-gpu",
        "side-issue",
    ),
    "stale linker": (
        TF + "cuLinkAddData fails. This is usually caused by stale driver version.",
        "driver-too-old",
        "side-issue",
    ),
    "XLA's kernel image": (
        traceback("jaxlib.XlaRuntimeError: no kernel image is available for execution"),
        "driver-too-old",
        "fatal",
    ),
    "TensorFlow's kernel image": (
        "InternalError: implicit initialization on GPU:1 failed. device kernel image is invalid",
        "gpu-too-old",
        "fatal",
    ),
    "old PyTorch's cuBLAS": (
        traceback("RuntimeError: cublas runtime error : the GPU program failed to execute"),
        "gpu-too-new",
        "fatal",
    ),
    "cuFFT": (traceback("RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR"), "gpu-too-new", "fatal"),
    "silent compilation": (
        f"{TF}Successfully opened dynamic library cudart64_100.dll\n{TF}compute capability: 8.9\n",
        "ptx-jit",
        "side-issue",
    ),
    "ptxas fails and the driver compiles": (
        TF
        + "ptxas exited with non-zero error code 1\nRelying on driver to perform ptx compilation",
        "cuda-compiler",
        "side-issue",
    ),
    "unnamed DLL": (
        "ImportError: DLL load failed: not found.\n\nFailed to load the native TensorFlow runtime.",
        "cuda-missing",
        "fatal",
    ),
    "bare SIGILL": (">>> import jax\nIllegal instruction\n", "cpu-instructions", "fatal"),
    "kernel's bad instruction": (
        traceback("RuntimeError: CUDA error: an illegal instruction was encountered"),
        "not-stack",
        "fatal",
    ),
    "second GPU of one": (
        traceback(
            "InvalidArgumentError: assigned to /device:GPU:1 but available devices are [ "
            + ", ".join(f"{TASK}/device:{kind}:0" for kind in ("CPU", "GPU", "XLA_GPU"))
            + " ]."
        ),
        "not-stack",
        "fatal",
    ),
    "JAX has only the CPU": (
        traceback("RuntimeError: Unknown backend cuda. Available backends are ['cpu']"),
        "cpu-build",
        "fatal",
    ),
    "any missing symbol": (
        traceback("ImportError: /env/addon/_C.so: undefined symbol: old_function"),
        "package-conflict",
        "fatal",
    ),
    "CPU extension": (
        traceback("RuntimeError: Not compiled with GPU support"),
        "cpu-build",
        "fatal",
    ),
    "protobuf's C++ half": (
        "ERROR Invalid file descriptor data passed to EncodedDescriptorDatabase",
        "package-conflict",
        "fatal",
    ),
    "kernel only for a GPU": (
        "No OpKernel was registered\nRegistered devices: [CPU]\nRegistered kernels:\n device='GPU'",
        "no-gpu",
        "fatal",
    ),
    "loader's worker": (
        traceback("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly"),
        "undetermined",
        "fatal",
    ),
    "queue runner": (
        "Error reported to Coordinator: <class 'errors_impl.DataLossError'>, bad record",
        "not-stack",
        "fatal",
    ),
    "JAX's unfiltered trace": ("jax.UnfilteredStackTrace: TypeError: bad", "undetermined", "fatal"),
    "zsh's SIGILL": ("zsh: illegal hardware instruction  python", "cpu-instructions", "fatal"),
    "no container toolkit": (
        'docker: could not select device driver "" with capabilities: [[gpu]].',
        "container-runtime",
        "fatal",
    ),
    "stale CDI specification": (
        "Error: crun: cannot stat `/usr/lib64/libEGL_nvidia.so.550.78`: No such file or directory",
        "container-runtime",
        "fatal",
    ),
    "container loses its GPU": (
        "Failed to initialize NVML: Unknown Error",
        "container-runtime",
        "side-issue",
    ),
    "container on a half upgraded host": (
        "nvidia-container-cli: initialization error: nvml error: driver/library version mismatch",
        "driver-mismatch",
        "fatal",
    ),
    "old glibc": (
        traceback("ImportError: /lib64/libc.so.6: version `GLIBC_2.32' not found (required by a)"),
        "system-library",
        "fatal",
    ),
    "slim image": (
        traceback("ImportError: libGL.so.1: cannot open shared object file"),
        "system-library",
        "fatal",
    ),
    "no Python headers": (
        "main.c:5:10: fatal error: Python.h: No such file or directory\n"
        + traceback("CalledProcessError: Command '['/usr/bin/gcc', 'main.c']' returned non-zero"),
        "build-tools",
        "fatal",
    ),
    "no compiler, after a warning": (
        NO_DEVICE + traceback("RuntimeError: Failed to find C compiler."),
        "build-tools",
        "fatal",
    ),
    "old ptxas ends the program": (
        traceback("XlaRuntimeError: UNIMPLEMENTED: ptxas too old. Falling back to the driver"),
        "cuda-compiler",
        "fatal",
    ),
    "TensorRT drops a GPU": (
        "Target GPU SM 61 is not supported by this TensorRT release",
        "gpu-too-old",
        "side-issue",
    ),
    "wrong shapes": (
        in_package("fit", "RuntimeError: mat1 and mat2 shapes cannot be multiplied (1x2 and 3x4)"),
        "not-stack",
        "fatal",
    ),
    "NCCL's plugin": (
        "/env/site-packages/vllm/a.py NCCL INFO libnccl-net.so: cannot open shared object file",
        "not-stack",
        "notice",
    ),
    "a package's requirement absent": (
        in_package("<module>", "ModuleNotFoundError: No module named 'PIL'"),
        "package-conflict",
        "fatal",
    ),
    "CUPTI": (not_loaded("cupti64_110.dll"), "not-stack", "notice"),
}
