"""One GPU of one host, with its driver: the input of the hardware rules."""

from dataclasses import dataclass
from functools import cached_property

from gpufleet_compat.catalogue import nvidia
from gpufleet_proto.facts_pb2 import Driver, Folder, Gpu, Probe, Snapshot

# What NVML says of a card that is kept from this process.
_NO_PERMISSION = 4

_PCI_VENDOR = "10de"


@dataclass(frozen=True)
class HostGpu:
    snapshot: Snapshot
    # None where no GPU can be listed.
    gpu: Gpu | None

    @property
    def os(self) -> str:
        """Which system's builds and file names apply."""
        return "windows" if self.snapshot.host.os == "windows" else "linux"

    @property
    def driver_os(self) -> str:
        """Which system's driver numbers apply. WSL runs on the Windows driver."""
        return "windows" if self.snapshot.host.os in ("windows", "wsl") else "linux"

    @property
    def is_wsl(self) -> bool:
        return self.snapshot.host.os == "wsl"

    @property
    def driver(self) -> Driver:
        return self.snapshot.driver

    @property
    def driver_version(self) -> str | None:
        return self.driver.library_version or self.driver.module_version or None

    @cached_property
    def capability(self) -> str | None:
        return capability_of(self.gpu) if self.gpu else None

    @property
    def gpu_name(self) -> str:
        return name_of(self.gpu) if self.gpu else "the GPU"

    @property
    def has_no_gpu(self) -> bool:
        """Whether there is certainly no GPU. A mismatched kernel module shows that there is one."""
        driver_hides_them = self.driver.nvml == Driver.VERSION_MISMATCH
        unread = Probe.UNREADABLE in (self.snapshot.gpus_probe.state, self.driver.probe.state)
        not_collected = self.snapshot.gpus_probe.state == Probe.NOT_COLLECTED
        return not (self.gpu or driver_hides_them or unread or not_collected)


def host_gpus(snapshot: Snapshot) -> list[HostGpu]:
    """Return the usable GPUs: not cards passed to a virtual machine or kept from a container."""
    any_listed = any(gpu.listed_by_nvml for gpu in snapshot.gpus)

    def withheld(gpu: Gpu) -> bool:
        # Only NVML gives a capability, so an unlisted card that has one was this host's before.
        dropped_out = bool(gpu.compute_capability) and gpu.nvml_error != _NO_PERMISSION
        has_failed = gpu.lost or _has_error(gpu) or dropped_out
        unlisted = any_listed and not gpu.listed_by_nvml and not has_failed
        return gpu.bound_to == "vfio-pci" or (unlisted and gpu.bound_to == "nvidia")

    usable = [gpu for gpu in snapshot.gpus if not withheld(gpu)]
    return [HostGpu(snapshot, gpu) for gpu in usable] or [HostGpu(snapshot, None)]


def present_gpus(snapshot: Snapshot) -> list[Gpu]:
    """Return the GPUs, without those that a running driver is bound to but has lost."""
    answered = snapshot.driver.nvml == Driver.ANSWERED
    return [
        gpu
        for gpu in snapshot.gpus
        if not gpu.lost
        if gpu.listed_by_nvml or _has_error(gpu) or not answered or gpu.bound_to != "nvidia"
    ]


def _has_error(gpu: Gpu) -> bool:
    return gpu.nvml_error not in (0, _NO_PERMISSION)


def all_folders(snapshot: Snapshot) -> list[Folder]:
    return [*snapshot.system.folders, *(f for env in snapshot.environments for f in env.folders)]


def capability_of(gpu: Gpu) -> str | None:
    return gpu.compute_capability or nvidia.capability_of_pci_device(gpu.pci_device_id)


def name_of(gpu: Gpu) -> str:
    if gpu.name:
        return gpu.name
    architecture = nvidia.architecture(capability_of(gpu) or "")
    words = ["NVIDIA", architecture.name if architecture else "", "GPU"]
    words.append(f"({_PCI_VENDOR}:{gpu.pci_device_id:04x})" if gpu.pci_device_id else "")
    return " ".join(filter(None, words))


def short_model(gpu_name: str) -> str:
    """Return a model's name without its brand, unless the model is known only by its PCI id."""
    short = gpu_name.removeprefix("NVIDIA ").removeprefix("GeForce ")
    return gpu_name if f"{_PCI_VENDOR}:" in gpu_name else short


def id_of(gpu: Gpu) -> str:
    """Return the PCI address, or else the UUID, which only a working driver reports."""
    return gpu.pci_address or gpu.uuid
