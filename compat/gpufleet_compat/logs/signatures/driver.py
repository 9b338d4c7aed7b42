"""The NVIDIA driver: the wrong branch, half upgraded, too old or absent."""

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.logs.signature import Diagnosis, MatchedLog, Signature
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import release_tuple


def _dropped(log: MatchedLog) -> Diagnosis:
    branch = log.values.get("branch")
    wanted = f"the {branch} branch" if branch else "a branch that lists this GPU"
    return Diagnosis(
        "driver-drops-gpu",
        "The installed driver does not support this GPU.",
        Fix(f"Change the driver to {wanted}, and hold the package so that updates leave it."),
    )


def _mismatch(log: MatchedLog) -> Diagnosis:
    module, library = (
        f" ({log.values[name]})" if name in log.values else "" for name in ("module", "client")
    )
    return Diagnosis(
        "driver-mismatch",
        f"The loaded kernel module{module} and the driver's library{library} differ in version.",
        Fix(
            "Reboot: the driver was most likely upgraded while the machine ran. If that does not "
            "help, remove the second copy of the driver; in a container it is often cuda-compat."
        ),
    )


def too_old(log: MatchedLog) -> Diagnosis:
    context = log.context
    summary = "The driver is older than this build's CUDA needs."
    driver, cuda = context.driver, log.values.get("cuda") or context.cuda
    if supported := log.values.get("found"):
        # The CUDA API writes 11.4 as 11040.
        major, rest = divmod(release_tuple(supported)[0], 1000)
        summary += f" It supports CUDA {major}.{rest // 10} at most."
        driver = driver or nvidia.paired_driver(f"{major}.{rest // 10}", context.os)
        # From CUDA 11 on, a driver refuses only a later major.
        cuda = cuda or (str(major + 1) if major >= 11 else None)
    elif driver and (ceiling := nvidia.newest_cuda(driver)):
        summary += f" Driver {driver} supports CUDA {ceiling} at most."
    demanded = log.values.get("cuda")
    needed = nvidia.paired_driver(demanded, context.os) if demanded else None
    target = f" to {needed} or later, for CUDA {demanded}" if needed else ""
    advice = f"Upgrade the driver{target}, or use a build or an image for an older CUDA."
    stack = log.stack(driver=driver, built_for_cuda=cuda) if driver and not demanded else None
    return Diagnosis("driver-too-old", summary, Fix(advice), stack=stack)


def _slow_compilation(log: MatchedLog) -> Diagnosis:
    return Diagnosis(
        "driver-too-old",
        "The driver is older than ptxas, so XLA compiles on one core. Programs still run.",
        Fix(f"Upgrade the driver to one for CUDA {log.values['cuda']} to compile faster."),
        "degraded",
    )


def _absent(log: MatchedLog) -> Diagnosis:
    if any("nvidia-container-cli" in match.lead[-200:] for match in log.matches):
        advice = (
            "If nvidia-smi fails on the host, install the NVIDIA driver there. If it works, use "
            "Docker Engine: the snap, and Docker Desktop on Linux, do not see the host's driver."
        )
    elif log.context.os == "windows":
        advice = "Install the NVIDIA driver. It is not a part of the CUDA libraries."
    else:
        advice = (
            "Install the NVIDIA driver, or rebuild its module if the kernel was upgraded, and "
            "reboot. A container needs `--gpus all`."
        )
    return Diagnosis(
        "driver-missing",
        "No NVIDIA driver is installed, or it is not running.",
        Fix(f"{advice} On a machine with no NVIDIA GPU this is expected.", ("nvidia-smi",)),
    )


def _module(summary: str, advice: str, *commands: str) -> Diagnosis:
    return Diagnosis("driver-missing", summary, Fix(advice, commands))


SIGNATURES = [
    Signature(
        _dropped,
        "supported through the NVIDIA {branch}.xx Legacy",
        "in this system is not supported by the",
        "do not appear to have an NVIDIA GPU supported by the",
    ),
    Signature(
        Diagnosis(
            "driver-drops-gpu",
            "The open kernel module cannot drive a GPU older than Turing.",
            Fix("Install the proprietary kernel module of a branch that supports this GPU."),
        ),
        "does not include the required GPU ... System Processor",
        "is not supported by open ... nvidia.ko",
    ),
    Signature(
        Diagnosis(
            "driver-drops-gpu",
            "This GPU works only with the open kernel module, and the proprietary one is loaded.",
            Fix("Install the `-open` variant of the driver, and reboot."),
        ),
        "requires use of the NVIDIA open kernel modules",
    ),
    Signature(
        _mismatch,
        "kernel version {module} does not match DSO version {client}",
        "API mismatch: the client ... has the version {client} ... has the version {module}",
        "NVRM: API mismatch",
        "but this NVIDIA driver component has version",
        "Driver/library version mismatch",
        "NVML library version: {client}",
        "NVML_ERROR_LIB_RM_VERSION_MISMATCH",
        "NVMLError_LibRmVersionMismatch",
        "RM has detected an NVML/RM version mismatch",
        "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
        "cudaErrorSystemDriverMismatch",
        "system has unsupported display driver / cuda driver combination",
        "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
        "forward compatibility was attempted on non supported HW",
        "failed call to cuInit: UNKNOWN ERROR (<803|804>)",
    ),
    Signature(
        too_old,
        "driver version is insufficient for CUDA runtime version",
        "cudaErrorInsufficientDriver",
        "CUDA_ERROR_INSUFFICIENT_DRIVER",
        "cuda runtime error (35)",
        "CUDA initialization failure with error<:|> 35",
        "cudaErrorUnsupportedPtxVersion",
        "Creating a CUDA context requires CUDA driver {cuda}",
        "This container was built for NVIDIA Driver Release ... compatibility mode is UNAVAILABLE",
        "NVIDIA driver on your system is too old (found version {found}",
        "NVIDIA driver on your system is too old",
        "provided PTX was compiled with an unsupported toolchain",
        "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        "ptxas application ptx input, line ... Unsupported .version",
        "Insufficient cuda driver. Cannot use cuda",
        "CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER",
        "CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER",
        "This is usually caused by stale driver version",
        "The CUDA linking API did not work",
        "XLA only uses the driver JIT if it cannot find ptxas",
        "API call is not supported in the installed CUDA driver",
        explained_by=("driver-mismatch",),
    ),
    Signature(too_old, "unsatisfied condition: cuda>={cuda}", fatal=True),
    Signature(
        _module(
            "Secure Boot refuses the NVIDIA kernel module, whose signature it does not trust.",
            "Enrol the key that signs the module, or install the distribution's signed module.",
            "mokutil --sb-state",
        ),
        "could not insert 'nvidia ... Key was rejected by service",
        "could not insert 'nvidia ... Required key not available",
    ),
    Signature(
        _module(
            "Another driver, usually nouveau, holds the GPU.",
            "Blacklist nouveau, rebuild the initramfs and reboot.",
        ),
        "The NVIDIA probe routine was not called for",
        "Nouveau kernel driver is currently in use",
        explained_by=("driver-drops-gpu",),
    ),
    Signature(
        _module(
            "The NVIDIA kernel module does not load into the running kernel.",
            "Install this kernel's headers, rebuild the module and reboot.",
            "dkms status",
        ),
        "FATAL: Module nvidia ... not found",
        "ERROR: could not insert 'nvidia",
        "could not find module by name='nvidia",
        "nvidia: disagrees about version of symbol",
        "Failed to load the NVIDIA kernel module",
        "Bad return status for module build ... dkms/nvidia",
        "Unable to load the kernel module 'nvidia",
        "NVIDIA kernel module <missing|not found>. Falling back to nouveau",
        explained_by=("driver-drops-gpu", "driver-mismatch"),
        hides_gpu=True,
    ),
    Signature(
        _module(
            "The toolkit's stub libcuda was loaded in place of the driver's.",
            "Take the `stubs` folder off LD_LIBRARY_PATH, and check that a driver is installed.",
        ),
        "CUDA driver is a stub library",
        "CUDA_ERROR_STUB_LIBRARY",
        "failed call to cuInit: UNKNOWN ERROR (34)",
    ),
    Signature(
        _absent,
        "libcuda.so<.1|>: cannot open shared object file",
        "Could not <load dynamic|dlopen> library 'libcuda.so",
        "Could not load dynamic library 'nvcuda.dll",
        "Could not <find|find module> 'nvcuda.dll",
        "Couldn't open CUDA library <libcuda.so|nvcuda.dll>",
        "dlerror: nvcuda.dll not found",
        "libcuda.so cannot found",
        "Cannot load CUDA driver library (libcuda.so",
        "PTX JIT compiler library not found",
        "libnvidia-ml.so<.1|>: cannot open shared object file",
        "libnvidia-fatbinaryloader.so ... cannot open shared object file",
        "NVIDIA-SMI couldn't find <libnvidia-ml.so|nvml.dll>",
        "couldn't communicate with the NVIDIA driver",
        "kernel driver does not appear to be running on this host",
        "Found no NVIDIA driver on your system",
        "The NVIDIA Driver was not detected",
        "NVML Shared Library Not Found",
        "NVMLError_LibraryNotFound",
        "was unable to find libcuda.so DSO loaded into this program",
        "No such file or directory: 'nvidia-smi",
        "NVMLError_DriverNotLoaded",
        "NVML_ERROR_DRIVER_NOT_LOADED",
        "initialization error: driver error: failed to process request",
        "WSL environment detected but no adapters were found",
        "<initialize NVML|nvml error>: Driver Not Loaded",
        "nvidia-smi: <command |>not found",
        "Command 'nvidia-smi' not found",
        "nvidia-smi' is not recognized as",
        "failed call to cuInit: ... UNKNOWN ERROR (303)",
        explained_by=("driver-drops-gpu", "driver-mismatch"),
        hides_gpu=True,
    ),
]

SLOW_COMPILATION = Signature(
    _slow_compilation,
    "which is older than the <ptxas CUDA|PTX compiler> version <(|>{cuda}",
)
