"""The mode in which an image's engine gets the GPU on a host, with that engine's usual flag."""

from typing import Literal, NamedTuple

from gpufleet_compat.model.versions import is_older
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import CdiSpec, ContainerRuntime, Image, Probe

# From this release `docker run --gpus` takes a CDI spec, and the hook only if there is none.
_DOCKER_PREFERS_CDI = "29.2"


class Mode(NamedTuple):
    # "hook" is nvidia-container-cli, which alone enforces an image's conditions. "cdi" goes by a
    # spec, "bind" is Apptainer's own way, and "none" means that the host lacks what it needs.
    kind: Literal["hook", "cdi", "bind", "none"]
    command: str
    # None where nvidia-container-runtime makes a spec for each container.
    spec: CdiSpec | None = None


def specs_in_use(runtime: ContainerRuntime) -> list[CdiSpec]:
    """Return the specs whose devices no later folder's spec takes over."""
    specs = list(runtime.cdi_specs)
    return [
        spec
        for index, spec in enumerate(specs)
        if not any(
            paths.parent(later.path) != paths.parent(spec.path) and share_a_device(spec, later)
            for later in specs[index + 1 :]
        )
    ]


def share_a_device(one: CdiSpec, other: CdiSpec) -> bool:
    return not set(one.devices).isdisjoint(other.devices)


def driver_of(spec: CdiSpec) -> str:
    """Return the driver that a spec was made for, or "" if its files do not say, as in WSL."""
    version = spec.libcuda.partition("libcuda.so.")[2]
    return version if len(version.partition(".")[0]) >= 3 else ""


def modes_of(image: Image, runtime: ContainerRuntime) -> list[Mode]:
    """Return the mode, or each that is possible where the facts do not decide."""
    programs = runtime.programs
    has_hook = "nvidia-container-runtime-hook" in programs
    specs = sorted(specs_in_use(runtime), key=lambda spec: spec.probe.state != Probe.READ)
    spec = next((spec for spec in specs if "all" in spec.devices), next(iter(specs), None))
    if image.engine == "podman":
        if spec:
            return [Mode("cdi", "podman run --device nvidia.com/gpu=all", spec)]
        return [Mode("hook" if has_hook and runtime.has_oci_hook else "none", "podman run")]
    if image.engine == "docker":
        command, version = "docker run --gpus all", runtime.docker_version
        hook, cdi = Mode("hook", command), Mode("cdi", command, spec)
        if has_hook and spec:
            by_version = [hook if is_older(version, _DOCKER_PREFERS_CDI) else cdi]
            return by_version if version else [hook, cdi]
        if spec:
            return [Mode("cdi", "docker run --device nvidia.com/gpu=all", spec)]
        if not has_hook and "nvidia-container-runtime" in programs:
            return [Mode("cdi", "docker run --runtime nvidia")]
        return [hook if has_hook else Mode("none", command)]
    # Apptainer runs a plain squashfs too.
    if image.engine == "enroot" and "enroot" in programs:
        return [Mode("hook" if "nvidia-container-cli" in programs else "none", "enroot start")]
    if image.engine in ("apptainer", "enroot"):
        return [Mode("bind", "apptainer exec --nv")]
    return [Mode("bind", "its engine"), *([Mode("hook", "NVIDIA's hook")] if has_hook else [])]
