"""Messages that look alarming and are harmless."""

from gpufleet_compat.logs.signature import Signature, not_stack

SIGNATURES = [
    Signature(
        not_stack("The processor has instructions that the build does not use. That is harmless."),
        "supports instructions that this TensorFlow binary was not compiled to use",
        "but these are available on your machine and could speed up CPU computations",
        "This TensorFlow binary is optimized <with|to use>",
    ),
    Signature(
        not_stack("TensorFlow says that it uses oneDNN on the CPU. That is harmless."),
        "oneDNN custom operations are on",
    ),
    Signature(
        not_stack(
            "TensorFlow registers some plugins twice. It is logged as an error but harmless."
        ),
        "Attempting to register factory for plugin",
        "Unable to register <cuDNN|cuFFT|cuBLAS> factory",
        "computation placer already registered",
    ),
    Signature(
        not_stack("TensorRT is absent. The GPU works without it."),
        "Could not find TensorRT",
        "Cannot dlopen some TensorRT libraries",
    ),
    Signature(
        not_stack(
            "The profiler cannot use CUPTI. Training is not affected.",
            "Nothing needs doing, unless you profile.",
        ),
        "CUPTI could not be loaded",
        "CUPTI_ERROR_<INSUFFICIENT_PRIVILEGES|NOT_INITIALIZED>",
        "Insufficient privilege to run libcupti",
    ),
    Signature(
        not_stack("The system does not give the GPU's NUMA node. That is harmless."),
        "NUMA node read from SysFS had negative value",
        "could not open file to read NUMA node",
        "Could not identify NUMA node of",
        "kernel may have been built without NUMA support",
    ),
    Signature(
        not_stack("TensorFlow lets the driver compile in place of ptxas. That is harmless."),
        "Relying on driver to perform ptx compilation",
        "Invoking GPU asm compilation is supported on Cuda non-Windows platforms only",
        "Couldn't get ptxas version",
        "SubProcess ended with return code",
    ),
    Signature(
        not_stack("Memory was short for a faster algorithm, so a slower one was used."),
        "The caller indicates that this is not a failure",
        "Garbage collection: deallocate free memory regions",
    ),
    Signature(
        not_stack("A large block of main memory was allocated. That alone is harmless."),
        "exceeds 10% of <free |>system memory",
    ),
    Signature(
        not_stack("JAX looked for other kinds of accelerator and found none. That is harmless."),
        "Unable to initialize backend '<tpu|rocm|plugin>",
    ),
    Signature(
        not_stack("TensorFlow leaves out a small GPU because a larger one is present."),
        "TF_MIN_GPU_MULTIPROCESSOR_COUNT",
    ),
    Signature(
        not_stack("The framework reports on its own workings. That is harmless."),
        "All log messages before absl::InitializeLog()",
        "Not creating XLA devices, tf_xla_enable_xla_devices not set",
        "None of the MLIR optimization passes are enabled",
        "is not a recognized feature for this target",
        "Local rendezvous is aborting with status: OUT_OF_RANGE",
        "Executor start aborting (this does not indicate an error",
        "Skipping the delay kernel, measurement accuracy will be reduced",
        "Plan failed with a cudnnException",
        "TensorFloat-32 will be used for the matrix multiplication",
        "Registers are spilled to local memory",
        "Applied workaround for CuDNN issue",
        "Very slow compile?",
        "Trying algorithm ... is taking a while",
        "Not using XLA:CPU for cluster because",
        "All configs were filtered out because none of them sufficiently match",
        "disabling MLIR crash reproducer",
        "AUTO sharding policy will apply DATA sharding policy",
        "layout failed: INVALID_ARGUMENT: Size of values 0",
        "The calling iterator did not fully read the dataset being cached",
        "slow_operation_alarm.cc",
        "as a synonym of type is deprecated",
        "using Triton's bundled libdevice",
        "CUDA lazy loading is not enabled",
        "may run slowly with dtype policy mixed_float16",
        "has a minor version mismatch with the version that was used to compile PyTorch",
        "Ignore this message unless multi-node NVLink is used",
        "Overriding <allow_growth|orig_value> setting because the TF_FORCE_GPU_ALLOW_GROWTH",
        "is deprecated and will be removed in a future version",
        "TensorFloat32 tensor cores for float32 matrix multiplication available but not enabled",
        "Constant folding an instruction is taking",
        "Failed to open libibverbs.so",
    ),
    Signature(
        not_stack("The kernel notes that NVIDIA's module is not its own. That is harmless."),
        "nvidia: loading out-of-tree module taints kernel",
        "module license 'NVIDIA' taints kernel",
        "nvidia: module verification failed",
    ),
]
