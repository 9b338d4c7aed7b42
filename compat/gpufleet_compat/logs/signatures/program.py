"""Errors that name CUDA or a GPU, yet come from the program."""

from dataclasses import replace

from gpufleet_compat.logs.signature import (
    FAILS_ON_GPU,
    Diagnosis,
    MatchedLog,
    Signature,
    not_stack,
    set_variable,
)


def memory_advice(log: MatchedLog) -> tuple[str, ...]:
    """Return the advice, followed by its commands."""
    advice = "Use a smaller batch or model, and look for other jobs on the GPU."
    switches = {
        "tensorflow": ("TF_FORCE_GPU_ALLOW_GROWTH", "true"),
        "jax": ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
    }
    if switch := switches.get(log.context.framework or ""):
        advice += " By default the framework takes most of the memory at its start."
        return advice, "nvidia-smi", set_variable(log, *switch)
    return advice, "nvidia-smi"


def _out_of_memory(log: MatchedLog) -> Diagnosis:
    return not_stack("The GPU ran out of memory. The stack is not at fault.", *memory_advice(log))


def _short_of_memory(log: MatchedLog) -> Diagnosis:
    """Diagnose a failed allocation. TensorFlow retries with less, so it is not fatal."""
    diagnosis = not_stack("The GPU had less memory free than was asked for.", *memory_advice(log))
    return replace(diagnosis, status="unknown")


def _bad_index(log: MatchedLog) -> Diagnosis:
    return not_stack(
        "A check failed inside a GPU kernel, usually on a label or an index that is out of range.",
        "Run one batch on the CPU, or make the traceback point at the right line.",
        set_variable(log, "CUDA_LAUNCH_BLOCKING", "1"),
    )


SIGNATURES = [
    Signature(
        replace(
            not_stack(
                "The GPU has too little free memory for the model's weights and vLLM's cache.",
                "Use a smaller or quantised model, or lower --max-model-len. On a GPU of your own, "
                "raise --gpu-memory-utilization; on one that other jobs use, lower it to what is "
                "free, or end them.",
                "nvidia-smi",
            ),
            distribution="vllm",
        ),
        "No available memory for the cache blocks",
        "larger than the maximum number of tokens that can be stored in KV cache",
        "is larger than the available KV cache memory",
        "is less than desired GPU memory utilization",
        fatal=True,
    ),
    Signature(
        not_stack(
            "Shared memory (/dev/shm) ran out. A container has only 64 MB by default.",
            "Start the container with --shm-size=8g or --ipc=host. Outside one, clear or enlarge "
            "/dev/shm.",
            "df -h /dev/shm",
        ),
        "insufficient shared memory (shm)",
        "Error while <creating|attaching to> shared memory segment",
        "NCCL WARN Call to <posix_fallocate|shm_open> failed",
        "failed to extend /dev/shm/nccl",
        "unable to allocate shared memory(shm) for file",
        "is killed by signal: Bus error",
        fatal=True,
    ),
    Signature(
        not_stack(
            "Two ranks of a distributed job use the same GPU.",
            "Give each its own: call torch.cuda.set_device(LOCAL_RANK) before the first "
            "collective, do not pin them all to one with CUDA_VISIBLE_DEVICES, and start no more "
            "ranks than there are GPUs.",
        ),
        "Duplicate GPU detected",
        fatal=True,
    ),
    Signature(
        not_stack(
            "These GPUs cannot reach each other's memory directly.",
            "Let NCCL go through main memory.",
            "export NCCL_P2P_DISABLE=1",
        ),
        "peer access is not supported between these two devices",
        "series doesn't support faster communication broadband via P2P",
        fatal=True,
    ),
    Signature(
        not_stack(
            "The port of a distributed job is taken, often by an earlier run.",
            "End that run, or choose another --master-port.",
        ),
        "The server socket has failed to listen on any local network address",
        fatal=True,
    ),
    Signature(
        _out_of_memory,
        "CUDA out of memory",
        "CUDA error: out of memory",
        "cuda runtime error (2) : out of memory",
        "cuDevicePrimaryCtxRetain: CUDA_ERROR_OUT_OF_MEMORY",
        "failed. Status: out of memory",
        "OOM when allocating tensor",
        "Out of memory while trying to allocate",
        "RESOURCE_EXHAUSTED: <Out of memory|Failed to allocate>",
        "Dst tensor is not initialized",
        "ResourceExhaustedError: <failed to allocate memory|Graph execution error>",
        "cudaErrorMemoryAllocation",
        "OutOfMemoryError: Out of memory allocating",
        "<NCCL WARN|Last error:> Cuda failure <2 |>'out of memory",
        "CUDA failed with error out of memory",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "CUDNN_STATUS_ALLOC_FAILED",
        fatal=True,
    ),
    Signature(
        _short_of_memory,
        "CUDA_ERROR_OUT_OF_MEMORY",
        "Current allocation summary follows",
        "ran out of memory trying to allocate ... (rounded to",
        explained_by=("not-stack",),
    ),
    Signature(
        _bad_index,
        "device-side assert triggered",
        "CUDA_ERROR_ASSERT",
        "], thread: [...] Assertion",
        fatal=True,
    ),
    Signature(
        not_stack(
            "The program pins an operation to the GPU that has no GPU kernel for its types.",
            "Turn on soft device placement, or put that operation on the CPU.",
        ),
        "no supported kernel for GPU devices is available",
        "was colocated with a group of nodes that required incompatible device",
        "Cannot colocate nodes",
        fatal=True,
    ),
    Signature(
        not_stack(
            "The program mixes tensors that are on different devices.",
            "Move the model and its inputs to one device.",
        ),
        "Expected all tensors to be on the same device",
        "Input type (...) and weight type (...) should be the same",
        "Expected object of <backend|device type|type> ... but <got|found>",
        "device type tensor to numpy",
        "can't convert CUDA tensor to numpy",
        fatal=True,
    ),
    Signature(
        not_stack(
            "The program used CUDA and then forked.",
            "Start workers with the `spawn` method, or before CUDA is first used.",
        ),
        "Cannot re-initialize CUDA in forked subprocess",
        "CUDA error: initialization error",
        "could not retrieve CUDA device count: CUDA_ERROR_NOT_INITIALIZED",
        fatal=True,
        explained_by=("driver-mismatch", "driver-missing", "driver-too-old"),
    ),
    Signature(
        not_stack(
            "The program asks for a GPU number that this machine does not show it.",
            "Numbers start at 0 and count only the GPUs in CUDA_VISIBLE_DEVICES.",
        ),
        "invalid device ordinal",
        "available devices are [ ... :0, /job:localhost/replica:0/task:0/device:GPU:0",
        "on CUDA device ... but torch.cuda.device_count() is <1|2|3|4>",
        "AssertionError: Invalid device id",
        fatal=True,
    ),
    Signature(
        not_stack(
            "The program changes TensorFlow's GPU settings after the GPU was first used.",
            "Set them straight after the import.",
        ),
        "devices cannot be modified after being initialized",
        "Memory growth cannot differ between GPU devices",
        fatal=True,
    ),
    Signature(
        not_stack(
            "Another process holds the GPU in exclusive mode.", "Wait for it to end.", "nvidia-smi"
        ),
        "busy or unavailable",
        "CUDA_ERROR_DEVICE_UNAVAILABLE",
        fatal=True,
    ),
    Signature(
        not_stack(
            "The machine ran out of main memory. The GPU stack is not at fault.",
            "Use fewer loader workers, or give the job more memory.",
        ),
        "DefaultCPUAllocator: can't allocate memory",
        "DefaultCPUAllocator: not enough memory",
        "The paging file is too small for this operation",
        "Out of memory: Killed process",
        "oom-kill event",
        "is killed by signal: Killed",
        "terminate called after throwing an instance of 'std::bad_alloc",
        fatal=True,
    ),
    Signature(
        not_stack(
            "The processes of a distributed job could not reach each other.",
            "Check the ranks' addresses and /dev/shm, and whether one rank stopped early.",
            "export NCCL_DEBUG=WARN",
        ),
        "NCCL error ... <unhandled system error|invalid usage|remote process exited>",
        "Bootstrap : no socket interface found",
        "Watchdog caught collective operation timeout",
        fatal=True,
        explained_by=(*FAILS_ON_GPU, "not-stack"),
    ),
    Signature(
        not_stack(
            "An operation was given a shape, type, value or file that it cannot use.",
            "Look at the code and the data that feed it.",
        ),
        "OP_REQUIRES failed at ... : Invalid< |_>argument",
        "Error reported to Coordinator: ... <NotFound|InvalidArgument|OutOfRange|DataLoss>Error",
        "Incompatible shapes<:| for broadcasting>",
        "shapes cannot be multiplied",
        "must match the size of tensor",
        "Sizes of tensors must match except",
        "is invalid for input of size",
        "Error(s) in loading state_dict for",
        "Expected input batch_size (...) to match target",
        "Given groups= ... channels, but got",
        "Dimension out of range (expected to be",
        "expected scalar type ... but found",
        "mat1 and mat2 must have the same dtype",
        "is incompatible with the layer",
        "Dimensions must be equal, but are",
        "ValueError: Shapes (...) are incompatible",
        "Input to reshape is a tensor with",
        "could not be broadcast together with shapes",
        "cannot reshape array of <size|shape>",
        "FlashAttention only support fp16 and bf16",
        "does not require grad and does not have a grad_fn",
        "Trying to backward through the graph a second time",
        "has been modified by an inplace operation",
        "Expected to have finished reduction in the prior iteration",
        "not implemented for '<Half|BFloat16|Long|Int|Byte|Bool>",
        fatal=True,
        explained_by=FAILS_ON_GPU,
    ),
    Signature(
        not_stack(
            "The checkpoint does not fit the model that the program built.",
            "Load the checkpoint that was saved from this model.",
        ),
        "not found in checkpoint",
        "Assign requires shapes of both tensors to match",
        "in loading state_dict for",
        fatal=True,
    ),
    Signature(
        not_stack(
            "The program uses an API that this major version of TensorFlow does not have.",
            "Use `tf.compat.v1`, or the TensorFlow that the program was written for.",
        ),
        "module 'tensorflow' has no attribute '<Session|placeholder|ConfigProto|contrib>",
        "No module named 'tensorflow.contrib",
        fatal=True,
    ),
]
