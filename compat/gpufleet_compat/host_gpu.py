"""One GPU of one host, with its driver: the input of the hardware rules."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, TypeVar

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.driver_sweep import ANY_DRIVER, EVERY_DRIVER, DriverSweep, Results
from gpufleet_compat.model.versions import prefix_matches
from gpufleet_proto.facts_pb2 import Driver, Folder, Gpu, Library, Probe, Snapshot, SystemLibraries

T = TypeVar("T")

# What NVML says of a card that is kept from this process.
_NO_PERMISSION = 4

_PCI_VENDOR = "10de"


@dataclass(frozen=True)
class HostGpu:
    snapshot: Snapshot
    # None where no GPU can be listed.
    gpu: Gpu | None
    # Set while every driver is tried in turn. No fix is then read.
    sweep: DriverSweep | None = None
    # The release whose libcuda the sweep's driver replaces.
    replaced_driver: str | None = None
    # What `once` has worked out. With no sweep, it is kept for a later one.
    results: Results | None = None
    # Gets an item whenever the driver's facts are read.
    _reads: list[None] = field(default_factory=list)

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
        self._reads.append(None)
        return self.snapshot.driver

    @property
    def driver_version(self) -> str | None:
        """For sentences, and for `ask`. A rule that compared it directly would mislead `plan`."""
        return self.driver.library_version or self.driver.module_version or None

    def ask(self, question: Callable[..., T], driver: str, *arguments: Hashable) -> T:
        """Return `question(driver, *arguments)`: the only way to decide on a driver's version.

        The answer may depend on its branch, and on how it compares with versions in `arguments`.
        """
        if self.sweep and driver == ANY_DRIVER:
            return self.sweep.ask(question, *arguments)
        return question(driver, *arguments)

    def once(self, function: Callable[..., T], subject: object, *others: Any) -> T:
        """Return `function(subject, *others)`, kept for the drivers that it holds for.

        `subject` must live as long as `results`, and determine `others`.
        """
        if self.results is None:
            return function(subject, *others)
        key = function, id(subject)
        if self.sweep:
            return self.sweep.once(self.results, key, function, subject, *others)
        reads, result = len(self._reads), function(subject, *others)
        if len(self._reads) == reads:
            self.results[key] = *EVERY_DRIVER, result
        return result

    def findings(self, rule: Callable[..., Iterable[T]], subject: object) -> Iterable[T]:
        """Apply a rule to a stack or an add-on and this GPU, as `once` does."""
        if self.results is None:
            return rule(subject, self)
        return self.once(_listing(rule), subject, self)

    def release_of(self, libcuda: Library) -> str:
        """Return the driver that a libcuda is of."""
        old = self.replaced_driver
        return ANY_DRIVER if old is not None and is_of_driver(libcuda, old) else libcuda.version

    def in_container(self, system: SystemLibraries) -> "HostGpu":
        """Return it as a container with these libraries sees it."""
        if id(system) not in self._containers:
            self._containers[id(system)] = self._in_container(system)
        return self._containers[id(system)]

    @cached_property
    def _containers(self) -> dict[int, "HostGpu"]:
        return {}

    def _in_container(self, system: SystemLibraries) -> "HostGpu":
        inside = Snapshot()
        inside.CopyFrom(self.snapshot)
        inside.system.CopyFrom(system)
        # The image's libraries, and not the host's distribution, decide what a fix can install.
        inside.host.ClearField("os_version")
        return replace(self, snapshot=inside, replaced_driver=None)

    @cached_property
    def model_facts(self) -> bytes:
        """The card's facts, less those that say which one it is."""
        card = Gpu()
        card.CopyFrom(self.gpu or Gpu())
        for name in ("uuid", "pci_address", "board"):
            card.ClearField(name)
        return card.SerializeToString()

    @cached_property
    def capability(self) -> str | None:
        return capability_of(self.gpu) if self.gpu else None

    @property
    def gpu_name(self) -> str:
        return name_of(self.gpu) if self.gpu else "the GPU"

    @property
    def has_no_gpu(self) -> bool:
        """Whether there is certainly no GPU. A mismatched kernel module shows that there is one."""
        if self.gpu:
            return False
        driver_hides_them = self.driver.nvml == Driver.VERSION_MISMATCH
        unread = Probe.UNREADABLE in (self.snapshot.gpus_probe.state, self.driver.probe.state)
        not_collected = self.snapshot.gpus_probe.state == Probe.NOT_COLLECTED
        return not (driver_hides_them or unread or not_collected)


@cache
def _listing(rule: Callable[..., Iterable[T]]) -> Callable[..., list[T]]:
    return lambda *given: list(rule(*given))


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


def is_of_driver(library: Library, version: str) -> bool:
    """Return True if it is that driver's libcuda, as far as its version tells."""
    return nvidia.library_of(library.name) == "cuda" and prefix_matches(library.version, version)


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
