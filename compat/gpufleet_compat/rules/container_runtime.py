"""Whether the host can give a container its GPU, and whether a running one has it."""

from collections.abc import Iterator

from gpufleet_compat.containers.modes import Mode, driver_of, share_a_device, specs_in_use
from gpufleet_compat.fixes import quoting
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import Fix, finding, unknown
from gpufleet_compat.model.versions import prefix_matches
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import CdiSpec, Container, Driver, Image, Probe
from gpufleet_proto.text import counted
from gpufleet_proto.verdicts_pb2 import Finding

_UNRESOLVABLE = "unresolvable CDI devices nvidia.com/gpu=all"
_MAX_FILES = 3


def cdi_specs_fit(host_gpu: HostGpu) -> Iterator[Finding]:
    specs = specs_in_use(host_gpu.snapshot.container_runtime) if host_gpu.gpu else ()
    faults = (fault for spec in specs for fault in _spec_faults(spec, host_gpu))
    yield from {fault.summary: fault for fault in faults}.values()


def _spec_faults(spec: CdiSpec, host_gpu: HostGpu) -> Iterator[Finding]:
    twins = [
        other.path
        for other in host_gpu.snapshot.container_runtime.cdi_specs
        if paths.parent(other.path) == paths.parent(spec.path) and share_a_device(spec, other)
    ]
    if len(twins) > 1:
        yield _broken(
            f"Several CDI specs in {paths.parent(spec.path)} define the same GPUs, so none counts.",
            [f"They are {', '.join(twins)}."],
            _UNRESOLVABLE,
            Fix("Remove all but the newest; that takes root."),
        )
    # The restart that the driver needs will write it anew.
    if spec.missing_files and (host_gpu.driver.nvml == Driver.ANSWERED or not spec.is_regenerated):
        first, more = spec.missing_files[:_MAX_FILES], len(spec.missing_files) - _MAX_FILES
        evidence = [f"{path} is not there." for path in first]
        evidence += [f"The same goes for {counted(more, 'other file')}."] if more > 0 else []
        made_for, now = driver_of(spec), host_gpu.driver_version
        if made_for and now and not prefix_matches(made_for, now):
            evidence.insert(0, f"It was made for driver {made_for}, and the driver is {now}.")
        yield _broken(
            f"The CDI spec {spec.path} names files that are gone. "
            "No container starts with it until it is generated again.",
            evidence,
            f"cannot stat `{first[0]}`: No such file or directory",
            _regenerate(spec),
        )


def _regenerate(spec: CdiSpec) -> Fix:
    if spec.is_regenerated:
        restart = "sudo systemctl restart nvidia-cdi-refresh.service"
        return Fix("Have its unit write it again.", (restart,))
    command = quoting.line(
        "linux", ["sudo", "nvidia-ctk", "cdi", "generate", "--output", spec.path]
    )
    advice = "Generate it again once the new driver runs, and after every upgrade of the driver."
    return Fix(advice, (command,) if quoting.is_safe(command) else ())


def runtime_is_there(image: Image, mode: Mode, host_gpu: HostGpu) -> Iterator[Finding]:
    runtime = host_gpu.snapshot.container_runtime
    if mode.spec and mode.spec.probe.state != Probe.READ:
        summary = f"The CDI spec {mode.spec.path} could not be read."
        fix = Fix("Let everyone read it, or generate it again with nvidia-ctk cdi generate.")
        yield unknown(summary, f"{mode.spec.probe.detail}.", cause="container-runtime", fix=fix)
    elif mode.spec:
        yield from _spec_faults(mode.spec, host_gpu)
    elif mode.kind == "none" and runtime.probe.state != Probe.READ:
        yield unknown(
            "Whether the host can give a container its GPU is not known.",
            f"{runtime.probe.detail or 'Its agent did not look'}.",
            cause="container-runtime",
            fix=Fix("See whether NVIDIA's container toolkit is there.", ("nvidia-ctk --version",)),
        )
    elif mode.kind == "none" and image.engine == "podman" and "nvidia-ctk" in runtime.programs:
        yield _broken(
            "Podman cannot give a container the GPU: the host has no CDI spec.",
            ["Neither /etc/cdi nor /var/run/cdi has one for nvidia.com/gpu."],
            _UNRESOLVABLE,
            Fix("Generate one.", ("sudo nvidia-ctk cdi generate --output /etc/cdi/nvidia.yaml",)),
        )
    elif mode.kind == "none":
        symptoms = {
            "docker": 'could not select device driver "" with capabilities: [[gpu]]',
            "enroot": "Command not found: nvidia-container-cli",
        }
        then = {"docker": ", and restart Docker", "podman": ", and generate a CDI spec"}
        yield _broken(
            f"{image.engine.title()} cannot give a container the GPU: "
            "the NVIDIA Container Toolkit is not installed.",
            [f"The host has neither its programs for `{mode.command}` nor a CDI spec to use."],
            symptoms.get(image.engine, _UNRESOLVABLE),
            Fix(f"Install nvidia-container-toolkit on the host{then.get(image.engine, '')}."),
        )


def containers_have_gpu(image: Image, framework: str, host_gpu: HostGpu) -> Iterator[Finding]:
    """Report the running containers that have loaded this framework, and cannot reach a GPU."""
    for container in image.containers:
        is_job = container.is_running and framework in container.frameworks
        if not is_job or container.uses_gpu or _wants_no_gpu(container):
            continue
        whose = f"The container of {container.user or 'one user'} has loaded {framework}"
        mounted, loaded = container.driver_version, host_gpu.driver.module_version
        flags = "--gpus all for Docker, --device nvidia.com/gpu=all for Podman, --nv for Apptainer"
        ask = Fix(f"Start it again with the GPU: {flags}. For the CPU, set CUDA_VISIBLE_DEVICES=.")
        summary, symptom = "A running container was not given the GPU.", "Found no NVIDIA driver"
        if container.HasField("has_gpu_device") and not container.has_gpu_device and not mounted:
            yield _broken(summary, [f"{whose}, and has no GPU device."], symptom, ask)
        elif container.HasField("driver_version") and not mounted:
            yield _broken(summary, [f"{whose}, and has no libcuda from the host."], symptom, ask)
        elif container.HasField("has_gpu_device") and not container.has_gpu_device:
            yield _lost(f"{whose}, and has the driver's libraries but may not open a GPU.")
        elif mounted and loaded and not host_gpu.is_wsl and not prefix_matches(mounted, loaded):
            yield _lost(f"{whose}, with libcuda {mounted}; the kernel module is now {loaded}.")


def _wants_no_gpu(container: Container) -> bool:
    first = container.variables.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    # Not "void", which CDI sets in every container.
    return first in ("", "-1") or container.variables.get("NVIDIA_VISIBLE_DEVICES") == "none"


def _lost(evidence: str) -> Finding:
    symptom, fix = "Failed to initialize NVML", Fix("Start the container anew.")
    return _broken("A running container has lost the GPU.", [evidence], symptom, fix)


def _broken(summary: str, evidence: list[str], symptom: str, fix: Fix) -> Finding:
    return finding(
        "broken",
        "container-runtime",
        summary,
        evidence=evidence,
        symptom=symptom,
        fix=fix,
        component="driver",
    )
