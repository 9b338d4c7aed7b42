"""Follows the running containers between heartbeats, by what the kernel says of their processes."""

import time
from contextlib import suppress

import psutil

from gpufleet_agent.images.variables import reported_variables
from gpufleet_agent.system import accounts, files, processes
from gpufleet_agent.system.processes import containers
from gpufleet_agent.system.processes.base import frameworks_in
from gpufleet_agent.system.processes.containers import ProcessRoot
from gpufleet_agent.system.processes.hints import environment_hint, is_python
from gpufleet_proto.facts_pb2 import Container, Image
from gpufleet_proto.scan_pb2 import ImageSource

# A new Python in a container may follow an install, but so many start that it is checked rarely.
RECHECK_SECONDS = 300
_MAX_PYTHONS = 32
_MAX_MOUNT_POINTS = 200
_OF_THE_JOB = ("CUDA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "NVIDIA_VISIBLE_DEVICES")


class RunningContainer:
    def __init__(self, root: ProcessRoot) -> None:
        self.ids = root.ids()
        self.facts = Container(is_running=True, driver_version=root.driver_version())
        self.source = ImageSource(image=Image(read_while_running=True))
        # Whose rights read it.
        self.uid = self.gid = 0
        # Its file or folder on the host, if that is known.
        self.place = ""
        # The keys of the images that it counts as a run of. The last one has its present state.
        self.images: list[str] = []
        self.is_due = True
        # Whether its /dev has a GPU, once a worker has looked.
        self._has_gpu_node: bool | None = None
        self._is_denied_gpus = False
        self._host_folder = files.printable_path(root.host_folder())
        self._pythons: set[int] = set()
        self._checked_at = time.monotonic()

    @property
    def has_python(self) -> bool:
        return bool(self.source.hints)

    def update(self, root: ProcessRoot, pythons: list[int]) -> None:
        """Raises OSError or psutil.Error if its process has ended."""
        hints = {*self.source.hints}
        loaded = {*self.facts.frameworks}
        for pid in pythons[:_MAX_PYTHONS]:
            with suppress(OSError, psutil.Error):
                hints.update(root.inside(hint) for hint in _hints(pid))
                loaded |= frameworks_in(mapped := processes.loaded_files(pid))
                # It came with a folder that was mounted, or with the image.
                if "/libcuda.so" in mapped and not self.facts.driver_version:
                    self.facts.ClearField("driver_version")
        self.facts.frameworks[:] = sorted(loaded)
        self.facts.uses_gpu = any(map(processes.has_gpu_mapped, pythons[:_MAX_PYTHONS]))
        self._is_denied_gpus = root.is_denied_gpus()
        self.note_gpu_node(self._has_gpu_node)
        has_waited = time.monotonic() - self._checked_at > RECHECK_SECONDS
        is_new = len(self.source.hints) < min(len(hints), _MAX_PYTHONS)
        if is_new or (has_waited and {*pythons} - self._pythons):
            self.is_due = True
        if self.is_due:
            self.source.hints[:] = sorted(hints)[:_MAX_PYTHONS]
            self._describe(root, (pythons or root.pids)[0])
            self._pythons, self._checked_at = {*pythons}, time.monotonic()

    def note_gpu_node(self, is_there: bool | None) -> None:
        self._has_gpu_node = is_there
        if is_there is not None:
            self.facts.has_gpu_device = is_there and not self._is_denied_gpus

    def _describe(self, root: ProcessRoot, pid: int) -> None:
        variables = psutil.Process(pid).environ()
        maker = containers.namespace_owner(pid)
        owner = accounts.account_of(maker)
        self.uid, self.gid = (maker, owner.gid) if maker else containers.real_ids(pid)
        self.facts.user = accounts.account_of(containers.started_by(pid)).name
        file = variables.get("APPTAINER_CONTAINER") or variables.get("SINGULARITY_CONTAINER")
        self.place = files.printable_path(file or "")[:4096] or self._host_folder

        image = self.source.image
        image.engine = (
            "apptainer" if file else "enroot" if "ENROOT_PID" in variables else "container"
        )
        is_named = file or (self.place and not (root.top and root.top.kind == "overlay"))
        image.name = self.place if is_named else f"container {root.layers_hash()}"
        kept = reported_variables(variables, for_scripts=True)
        self.facts.variables.clear()
        self.facts.variables.update(
            {name: kept[name][:200] for name in _OF_THE_JOB if name in kept}
        )
        # It says nothing of the image, and differs from one job to the next.
        kept.pop("CUDA_VISIBLE_DEVICES", None)
        image.variables.clear()
        image.variables.update(kept)
        points = sorted({mount.point for mount in root.mounts} - {"/"}, key=len)
        self.source.mount_points[:] = points[:_MAX_MOUNT_POINTS]
        self.source.process = pid


def _hints(pid: int) -> list[str]:
    process = psutil.Process(pid)
    hints = [environment_hint(process, process.environ()), process.exe()]
    return [hint for hint in hints if hint and files.is_utf8(hint)]


class ContainerTracker:
    def __init__(self) -> None:
        self._running: dict[tuple[object, ...], RunningContainer] = {}

    def running(self) -> list[RunningContainer]:
        before, self._running = self._running, {}
        for root in containers.other_roots():
            with suppress(OSError, psutil.Error):
                pythons = list(filter(is_python, root.pids))
                if pythons or root.is_whole_container:
                    # The kernel gives an ended namespace's number to the next one.
                    key = root.key, root.top, psutil.Process(root.pids[0]).create_time()
                    container = before.get(key) or RunningContainer(root)
                    container.update(root, pythons)
                    self._running[key] = container
        return list(self._running.values())
