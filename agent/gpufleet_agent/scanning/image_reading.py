"""Asks a worker for one image's facts, an environment at a time."""

from collections.abc import Mapping

import psutil

from gpufleet_agent.environments.distributions import TOO_SLOW
from gpufleet_agent.scanning import known_images
from gpufleet_agent.scanning.worker_client import WorkerClient
from gpufleet_agent.system.deadline import Deadline
from gpufleet_proto.digest import digest
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.scan_pb2 import ImageSource, KnownImage, ScanReply, ScanRequest

MAX_SECONDS = 120
MAX_FACTS_BYTES = 4 << 20
MAX_GAPS = 3


class ImageReading:
    def __init__(
        self, workers: WorkerClient, uid: int, gid: int | None, source: ImageSource
    ) -> None:
        self._workers, self._uid, self._gid, self._source = workers, uid, gid, source
        self._deadline = Deadline(MAX_SECONDS, workers.cpu_time)
        # The answer to `survey`.
        self.reply = ScanReply()
        self.fingerprints: dict[str, str] = {}
        self.has_failed = False

    def survey(self) -> None:
        self.reply = ScanReply(error=self._source.error) if self._source.error else self._ask("")

    def digest(self) -> str:
        return digest(self.reply.image).hex()

    def still_runs(self) -> bool:
        try:
            return psutil.Process(self._source.process).status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def read_into(self, known: KnownImage, stamps: Mapping[str, str]) -> None:
        """Replace what is known with these environments of the survey."""
        before, facts = known_images.facts_of(known), Snapshot()
        self.has_failed = bool(self.reply.error)
        if self.reply.error:
            facts.image_environments.append(known_images.unreadable("/", before, self.reply.error))
        for path in sorted(stamps):
            if facts.ByteSize() > MAX_FACTS_BYTES or self._deadline.has_passed:
                reply = ScanReply(
                    error="the image's environments are too large or too slow to read"
                )
            else:
                reply = self._ask(path)
            was_slow = any(
                s.distributions_probe.detail == TOO_SLOW for s in reply.environment.sites
            )
            self.has_failed |= bool(reply.error) or was_slow
            if reply.error:
                facts.image_environments.append(known_images.unreadable(path, before, reply.error))
            elif reply.HasField("environment"):
                reply.environment.image.CopyFrom(self.reply.image)
                facts.image_environments.append(reply.environment)
        facts.not_scanned.extend(self.reply.gaps[:MAX_GAPS])
        known.facts = known_images.packed(facts)
        known.stamps.clear()
        known.stamps.update({} if self.has_failed else stamps)

    def _ask(self, environment: str) -> ScanReply:
        task = ScanRequest.ReadImage(source=self._source, environment=environment)
        name = self._source.image.name
        reply = self._workers.ask(self._uid, name, ScanRequest(read_image=task), self._gid)
        self.fingerprints.update(reply.fingerprints)
        return reply
