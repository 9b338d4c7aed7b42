"""What the agent remembers of an image, and how that goes into a report."""

import time
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from google.protobuf.message import DecodeError

from gpufleet_agent.scanning import known_environments
from gpufleet_agent.scanning.packed_environments import PackedEnvironment, pack
from gpufleet_agent.scanning.past_jobs import DAY_SECONDS
from gpufleet_agent.system import accounts
from gpufleet_proto.facts_pb2 import Container, Environment, Gap, Image, Snapshot
from gpufleet_proto.scan_pb2 import KnownEnvironment, KnownImage

MAX_USERS = 32


class ImageReport(NamedTuple):
    # What it was made from.
    header: Image
    checksum: int
    environments: list[PackedEnvironment]
    gaps: list[Gap]


def facts_of(known: KnownImage) -> Snapshot:
    try:
        return Snapshot.FromString(zlib.decompress(known.facts))
    except (zlib.error, DecodeError):
        return Snapshot()


def packed(facts: Snapshot) -> bytes:
    """Return the facts deflated, which takes a tenth of the memory."""
    return zlib.compress(facts.SerializeToString(deterministic=True)) if facts.ByteSize() else b""


def unreadable(path: str, before: Snapshot, reason: str) -> Environment:
    """Return an environment that was not read, with its former frameworks. "/" is a whole image."""
    known = KnownEnvironment(kind="image")
    for environment in before.image_environments:
        if path in ("/", environment.path):
            known.frameworks.update(known_environments.frameworks_of(environment))
    return known_environments.unreadable(path, known, reason)


def note_run(known: KnownImage, user: str) -> bool:
    """Record that it runs for this user today. Return True if that is news."""
    now = int(time.time())
    run = Container(user=user, last_running=now - now % DAY_SECONDS)
    if run in known.image.containers:
        return False
    others = [Container(user=c.user, last_running=c.last_running) for c in known.image.containers]
    del known.image.containers[:]
    known.image.containers.extend([run, *(c for c in others if c.user != user)][:MAX_USERS])
    return True


def has_expired(known: KnownImage) -> bool:
    """Return True for an image that is known only from a container of long ago."""
    last = max((run.last_running for run in known.image.containers), default=0)
    is_old = time.time() - last > known_environments.FORGET_AFTER_SECONDS
    return known.image.read_while_running and is_old


def report(
    known: KnownImage, name: str, running: Iterable[Container], last: ImageReport | None
) -> ImageReport:
    """Return its facts under its present names, with the state of its running containers."""
    header = Image()
    header.CopyFrom(known.image)
    header.name = name
    # Of a user's containers, one that has loaded a framework and uses no GPU says most.
    telling = sorted(running, key=lambda c: (bool(c.frameworks), not c.uses_gpu))
    by_user = {container.user: container for container in telling}
    for run in header.containers:
        run.MergeFrom(by_user.get(run.user, Container()))
    owner = accounts.account_of(known.uid).name
    checksum = hash((owner, known.facts))
    if last and (last.header, last.checksum) == (header, checksum):
        return last
    facts = facts_of(known)
    for environment in facts.image_environments:
        environment.owner = owner
        environment.image.MergeFrom(header)
    gaps = [Gap(path=f"{name}: {gap.path}", reason=gap.reason) for gap in facts.not_scanned]
    return ImageReport(header, checksum, list(map(pack, facts.image_environments)), gaps)
