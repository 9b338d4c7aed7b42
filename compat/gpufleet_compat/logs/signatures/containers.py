"""A container that is not given the GPU, or not all of the driver."""

from gpufleet_compat.logs.signature import Diagnosis, Signature, fault


def _runtime(summary: str, advice: str, *commands: str) -> Diagnosis:
    return fault("container-runtime", summary, advice, *commands)


SIGNATURES = [
    Signature(
        _runtime(
            "The container runtime cannot hand the driver to the container.",
            "Install the NVIDIA Container Toolkit on the host, then set Docker up for it.",
            "sudo nvidia-ctk runtime configure --runtime=docker",
            "sudo systemctl restart docker",
        ),
        "could not select device driver ... with capabilities: [[<gpu|compute|utility>",
        "<unknown or invalid runtime name:|Unknown runtime specified> nvidia",
        "nvidia-container-runtime<|-hook>': executable file not found",
        "sandbox runtime: no runtime for 'nvidia",
        "failed to discover GPU vendor from CDI",
        fatal=True,
    ),
    Signature(
        _runtime(
            "The host's CDI specification is missing, or names the files of an earlier driver.",
            "Generate it again on the host, as after every upgrade of the driver.",
            "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml",
        ),
        "unresolvable CDI devices",
        "failed to stat CDI host device",
        "<crun: cannot stat|failed to fulfil mount request:|error mounting> ... "
        "<libcuda.so|libnvidia|_nvidia.so> ... no such file or directory",
        fatal=True,
        explained_by=("driver-missing", "driver-mismatch"),
    ),
    Signature(
        _runtime(
            "CUDA lacks a part of the driver. In a container on Windows, an older container "
            "toolkit leaves out a library that drivers need from 555 on.",
            "Update Docker Desktop, or the NVIDIA Container Toolkit inside WSL.",
        ),
        "Error 500: named symbol not found",
        "cuInit ... CUDA_ERROR_NOT_FOUND: named symbol not found",
        hides_gpu=True,
    ),
    Signature(
        _runtime(
            "The image holds its own copy of a driver's library, where the host's has to go.",
            "Remove libcuda and libnvidia-* from the image, and build it with the plain runtime.",
        ),
        "nvidia-container-cli: mount error: file creation failed: ... file exists",
        fatal=True,
    ),
    Signature(
        _runtime(
            "The container toolkit may not set the rules for devices, as in a rootless container.",
            "Pass the GPU by CDI (--device nvidia.com/gpu=all), or set no-cgroups = true in the "
            "toolkit's config.toml.",
        ),
        "mount error: failed to add device rules",
        "container error: cgroup subsystem devices not found",
        fatal=True,
    ),
    Signature(
        _runtime(
            "The container toolkit failed to set the GPU up.",
            "Check the GPUs that the container asks for against the host's, and upgrade the NVIDIA "
            "Container Toolkit.",
            "nvidia-container-cli info",
        ),
        "nvidia-container-cli: <mount|device|ldcache|detection|initialization> error",
        fatal=True,
        explained_by=(
            "container-runtime",
            "driver-missing",
            "driver-mismatch",
            "driver-stuck",
            "no-gpu",
        ),
    ),
]
