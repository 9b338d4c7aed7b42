"""Holds this machine's images as last read. Each is read once, until its content changes."""

import time
from collections import Counter

from gpufleet_agent.scanning import known_images, quota
from gpufleet_agent.scanning.image_reading import ImageReading
from gpufleet_agent.scanning.packed_environments import PackedEnvironment
from gpufleet_agent.scanning.running_containers import ContainerTracker, RunningContainer
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.scanning.worker_client import WorkerClient
from gpufleet_proto import __version__
from gpufleet_proto.facts_pb2 import Gap, Image
from gpufleet_proto.scan_pb2 import AgentMemory, ImageSource, KnownImage, ScanRequest

MAX_IMAGES_OF_AN_OWNER = 1000
# Deflated, in the daemon's memory and its state folder.
MAX_BYTES_OF_AN_OWNER = 8 << 20
# After a failure. Each further one makes the wait four times as long, up to a day.
RETRY_SECONDS = 300
# The subjects that the scanner passes on. Not being paths, they have all their files polled.
_PLACE = "images in "
CONTAINERS = "running containers"


class ImageScanner:
    def __init__(self, scope: Scope, memory: AgentMemory, workers: WorkerClient) -> None:
        self._scope, self._workers, self._known = scope, workers, memory.images
        for key, known in list(self._known.items()):
            if not (scope.reads_images and scope.covers(known.place)):
                del self._known[key]
        # The owner of each store, file and folder.
        self._places = {
            known.place: known.uid
            for known in self._known.values()
            if not known.image.read_while_running
        }
        self._gaps: dict[str, str] = {}
        # For each place, by the id of a container: its image's key, and that image's names.
        self._containers_in: dict[str, dict[str, tuple[str, Image]]] = {}
        # By key: the stamp that failed, when to try again, and the last wait.
        self._failures: dict[str, tuple[str, float, float]] = {}
        self._tracker = ContainerTracker()
        self._running: list[RunningContainer] = []
        self._reported: list[bytes] = []
        self._reports: dict[str, known_images.ImageReport] = {}

    @staticmethod
    def reads(subject: str) -> bool:
        return subject == CONTAINERS or subject.startswith(_PLACE)

    def subjects(self) -> dict[str, int]:
        """Return the subject of each known place, with its owner."""
        return {_PLACE + place: uid for place, uid in self._places.items()}

    def add(self, place: str, uid: int) -> str | None:
        """Note a place that a search found. Return its subject if it is new."""
        if not self._scope.reads_images or self._places.get(place) == uid:
            return None
        self._places[place] = uid
        return _PLACE + place

    def to_retry(self) -> set[str]:
        """Return the subjects that failed, and forget the images that have expired."""
        for key in [key for key, known in self._known.items() if known_images.has_expired(known)]:
            del self._known[key]
        self._failures = {key: f for key, f in self._failures.items() if key in self._known}
        due = [key for key, (_, at, _) in self._failures.items() if at <= time.monotonic()]
        places = {*self._gaps, *(self._known[key].place for key in due)}
        return {_PLACE + place for place in places if place in self._places}

    def note_running(self) -> bool:
        """Look at the running containers. Return True if CONTAINERS is to be read."""
        running = self._tracker.running() if self._scope.reads_images else []
        self._running = [c for c in running if self._scope.covers(c.place)]
        is_news = [self._note_runs(c) or c.is_due for c in self._running]
        return any(is_news) or self._state() != self._reported

    def read(self, subject: str) -> dict[str, str] | None:
        """Return the fingerprints to watch for the subject, or None if there are none to watch."""
        if subject != CONTAINERS:
            return self._read_place(subject.removeprefix(_PLACE))
        for container in self._running:
            if container.is_due:
                container.is_due = False
                self._read_container(container)
                self._note_runs(container)
        self._reported = self._state()
        return None

    def report(self, max_count: int, free_bytes: int) -> tuple[list[PackedEnvironment], list[Gap]]:
        """Return the environments of the images that fit, and what was not scanned."""
        gaps = [Gap(path=place, reason=reason) for place, reason in self._gaps.items()]
        reports, taken = {}, Counter[tuple[int, str]]()
        # Those at rest first, so that a container cannot take their names.
        for key in sorted(self._known, key=lambda k: (self._known[k].image.read_while_running, k)):
            if (known := self._known[key]).facts:
                taken[known.uid, known.image.name] += 1
                count = taken[known.uid, known.image.name]
                name = known.image.name + (f" ({count})" if count > 1 else "")
                running = [c.facts for c in self._running if c.images[-1:] == [key]]
                reports[key] = known_images.report(known, name, running, self._reports.get(key))
        self._reports = reports
        sizes = {key: sum(map(quota.size_of, one.environments)) for key, one in reports.items()}
        fitting = set()
        for key in quota.in_fair_order(sizes, {key: self._known[key].uid for key in sizes}):
            name, count = reports[key].header.name, len(reports[key].environments)
            if sizes[key] <= free_bytes and count <= max_count:
                free_bytes -= sizes[key]
                max_count -= count
                fitting.add(key)
            else:
                gaps.append(Gap(path=name, reason="the host has more images than a report holds"))
        environments = []
        for key in filter(fitting.__contains__, reports):
            environments += reports[key].environments
            gaps += reports[key].gaps
        return environments, gaps

    def _state(self) -> list[bytes]:
        shown = (c for c in self._running if any(map(self._has_facts, c.images)))
        return sorted(c.facts.SerializeToString(deterministic=True) for c in shown)

    def _has_facts(self, key: str) -> bool:
        return key in self._known and bool(self._known[key].facts)

    def _note_runs(self, container: RunningContainer) -> bool:
        known = [self._known[key] for key in container.images if key in self._known]
        return sum(known_images.note_run(image, container.facts.user) for image in known) > 0

    def _read_place(self, place: str) -> dict[str, str] | None:
        if place not in self._places:
            return None
        uid = self._places[place]
        reply = self._workers.ask(uid, place, ScanRequest(list_images=place))
        fingerprints = dict(reply.fingerprints)
        self._gaps.pop(place, None)
        if reply.error:
            self._gaps[place] = reply.error
            return fingerprints
        sources = {
            f"{uid} {place} {source.image.digest}": source
            for source in reply.images
            if self._scope.wants(source.image)
        }
        self._containers_in[place] = {
            id_: (key, _names_of(source.image))
            for key, source in sources.items()
            for id_ in source.container_ids
        }
        for key, known in list(self._known.items()):
            if known.place == place and key not in sources and not known.image.read_while_running:
                del self._known[key]
        for key, source in sources.items():
            if source.image.read_while_running:
                continue
            if not self._has_room(key, uid):
                self._gaps[place] = "its owner's images are too many or too large"
                continue
            fingerprints |= self._read_at_rest(key, uid, source)
        if reply.nearest_folder != place:
            del self._places[place], self._containers_in[place]
            return None
        return fingerprints

    def _has_room(self, key: str, uid: int) -> bool:
        if key in self._known:
            return True
        sizes = [known.ByteSize() for known in self._known.values() if known.uid == uid]
        return len(sizes) < MAX_IMAGES_OF_AN_OWNER and sum(sizes) < MAX_BYTES_OF_AN_OWNER

    def _read_at_rest(self, key: str, uid: int, source: ImageSource) -> dict[str, str]:
        known = self._copy(key, uid, source.image.location, _names_of(source.image))
        # It may have been seen running before it was found.
        if (as_run := f"{uid} {known.image.name}") in self._known:
            if not known.image.containers:
                known.image.containers.extend(self._known[as_run].image.containers)
            del self._known[as_run]
        read_as = source.stamp and f"{source.stamp} {__version__}"
        failed_as, retry_at, wait = self._failures.get(key, ("", 0, 0))
        is_waiting = read_as == failed_as and time.monotonic() < retry_at
        reading = ImageReading(self._workers, uid, None, source)
        if not read_as or not (read_as == known.read_as or is_waiting):
            reading.survey()
            reading.read_into(known, reading.reply.stamps)
            known.read_as = "" if reading.has_failed else read_as
            self._failures.pop(key, None)
            if reading.has_failed:
                wait = min(4 * wait, 24 * 3600) or RETRY_SECONDS
                self._failures[key] = read_as, time.monotonic() + wait, wait
        self._store(key, known)
        return reading.fingerprints

    def _read_container(self, container: RunningContainer) -> None:
        """Read what the container has that its image, if that is known, does not."""
        base_key, names = self._image_of(container)
        if not names and self._scope.names_images_in(container.place):
            return
        names = _names_of(names or container.source.image)
        names.read_while_running, names.location = True, ""
        base = self._known.get(base_key)
        if base:
            names.name += " (container)"
            del names.other_names[:]
        key = f"{container.uid} {names.name}"
        container.images = container.images or [base_key if base else key]
        reading = ImageReading(self._workers, container.uid, container.gid, container.source)
        reading.survey()
        if not reading.reply.error:
            container.note_gpu_node(reading.reply.has_gpu_device)
        elif base or key in self._known or not container.has_python or not reading.still_runs():
            return
        at_rest = base.stamps if base and (base.read_as or not base.image.digest) else {}
        own = {p: stamp for p, stamp in reading.reply.stamps.items() if at_rest.get(p) != stamp}
        if not (own or reading.reply.error) or not self._has_room(key, container.uid):
            return
        known = self._copy(key, container.uid, container.place, names)
        # A container that was given another driver or other variables is another reading.
        read_as = f"{reading.digest()} {__version__}"
        if known.read_as != read_as or dict(known.stamps) != own:
            reading.read_into(known, own)
            if reading.has_failed and not reading.still_runs():
                return
            known.read_as = "" if reading.has_failed else read_as
        known_images.note_run(known, container.facts.user)
        self._store(key, known)
        container.images = [base_key] * bool(base) + [key] * bool(known.facts or not base)

    def _image_of(self, container: RunningContainer) -> tuple[str, Image | None]:
        """Return the key and the names of the container's image, if a scanned place has it."""
        if (uid := self._places.get(container.place)) is not None:
            key = f"{uid} {container.place} "
            return key, self._known[key].image if key in self._known else None
        stores = [p for p, uid in self._places.items() if uid in (0, container.uid)]
        for place in [None, *filter(self._is_store, stores)] if container.ids else ():
            # A store's containers are not watched, so a new one needs a new listing.
            if place:
                self._read_place(place)
            for id_ in container.ids:
                for listed in self._containers_in.values():
                    if id_ in listed:
                        return listed[id_]
        return "", None

    def _is_store(self, place: str) -> bool:
        return f"{self._places[place]} {place} " not in self._known

    def _copy(self, key: str, uid: int, place: str, names: Image) -> KnownImage:
        """Return what is remembered, under new names. It keeps its name while that is a tag."""
        known = KnownImage()
        if key in self._known:
            known.CopyFrom(self._known[key])
        if known.image.name in names.other_names:
            tags = {names.name, *names.other_names} - {known.image.name}
            names.name, names.other_names[:] = known.image.name, sorted(tags)
        names.containers.extend(known.image.containers)
        known.uid, known.place = uid, place
        known.image.CopyFrom(names)
        return known

    def _store(self, key: str, known: KnownImage) -> None:
        # Protobuf frees nothing written to a message until the whole message is freed.
        if known != self._known[key]:
            self._known[key].CopyFrom(known)


def _names_of(image: Image) -> Image:
    return Image(
        name=image.name,
        other_names=image.other_names,
        digest=image.digest,
        engine=image.engine,
        location=image.location,
    )
