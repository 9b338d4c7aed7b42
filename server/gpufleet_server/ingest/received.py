"""Parses a report, whole or partial, and checks it against the limits."""

import zlib
from dataclasses import dataclass
from typing import TypeVar

from google.protobuf.message import DecodeError

from gpufleet_proto.agent_pb2 import PartialReportRequest, ReportRequest
from gpufleet_proto.digest import digest_of_bytes
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment
from gpufleet_proto.images import every_environment
from gpufleet_proto.limits import (
    MAX_ENVIRONMENT_BYTES,
    MAX_ENVIRONMENTS,
    MAX_FACTS_BYTES,
    MAX_GPUS,
    MAX_PAIRS,
)

_MAX_DIGEST_BYTES = 64
_MAX_SEQUENCE = 1 << 62
_ENVIRONMENT_DIGEST_BYTES = len(digest_of_bytes(b""))
_NARROW = "Narrow the agent with --scan or --exclude."

_Message = TypeVar("_Message", ReportRequest, PartialReportRequest, Environment)


@dataclass(frozen=True)
class Received:
    # Its Snapshot has no environments.
    report: ReportRequest
    # Of all the host's environments. One that is listed twice counts once.
    digests: list[str]
    # The environments that came with it, by the digest that the server has worked out.
    carried: dict[str, bytes]
    # Their sizes when they are not compressed.
    sizes: dict[str, int]
    is_compressed: bool

    def packed(self, digest: str) -> bytes:
        carried = self.carried[digest]
        return carried if self.is_compressed else zlib.compress(carried)


def parse_whole(body: bytes) -> Received:
    report = _parsed(ReportRequest, body)
    environments = every_environment(report.snapshot)
    _check(report, len(environments))
    serialised = (one.SerializeToString(deterministic=True) for one in environments)
    carried = {digest_of_bytes(facts).hex(): facts for facts in serialised}
    report.snapshot.ClearField("environments")
    report.snapshot.ClearField("image_environments")
    # A message keeps the memory of its cleared fields.
    rest = ReportRequest.FromString(report.SerializeToString())
    sizes = {digest: len(facts) for digest, facts in carried.items()}
    return Received(rest, list(carried), carried, sizes, is_compressed=False)


def parse_partial(body: bytes) -> Received:
    request = _parsed(PartialReportRequest, body)
    report, named = request.report, request.environment_digests
    _check(report, max(len(named), len(request.environments)))
    if every_environment(report.snapshot) or set(map(len, named)) - {_ENVIRONMENT_DIGEST_BYTES}:
        raise InputError("A partial report names each of its environments by a digest of 16 bytes.")
    digests = dict.fromkeys(digest.hex() for digest in named)
    carried, sizes, total = {}, {}, 0
    for packed in request.environments:
        facts = _unpacked(packed)
        check_size(total := total + len(facts))
        if (digest := digest_of_bytes(facts).hex()) not in digests:
            raise InputError("The report carries an environment whose digest it does not name.")
        _parsed(Environment, facts)
        carried[digest], sizes[digest] = packed, len(facts)
    rest = ReportRequest.FromString(report.SerializeToString())
    return Received(rest, list(digests), carried, sizes, is_compressed=True)


def check_size(total: int) -> None:
    if total > MAX_FACTS_BYTES:
        raise InputError(f"A host's environments may have {MAX_FACTS_BYTES >> 20} MiB. {_NARROW}")


def _parsed(kind: type[_Message], body: bytes) -> _Message:
    try:
        return kind.FromString(body)
    except DecodeError:
        raise InputError("That is not a report.") from None


def _check(report: ReportRequest, environments: int) -> None:
    gpus = len(report.snapshot.gpus)
    if environments > MAX_ENVIRONMENTS or gpus > MAX_GPUS or environments * gpus > MAX_PAIRS:
        raise InputError(
            f"A host may report {MAX_ENVIRONMENTS} environments and {MAX_GPUS} GPUs, and "
            f"{MAX_PAIRS:,} pairs of the two. {_NARROW}"
        )
    if not 0 < report.sequence < _MAX_SEQUENCE or not report.HasField("snapshot"):
        raise InputError("A report needs a Snapshot and a sequence number.")
    if len(report.digest) > _MAX_DIGEST_BYTES:
        raise InputError(f"A digest may have {_MAX_DIGEST_BYTES} bytes.")


def _unpacked(packed: bytes) -> bytes:
    stream = zlib.decompressobj()
    try:
        facts = stream.decompress(packed, MAX_ENVIRONMENT_BYTES + 1)
    except zlib.error:
        facts = b""
    if len(facts) > MAX_ENVIRONMENT_BYTES:
        raise InputError(f"An environment may have {MAX_ENVIRONMENT_BYTES >> 20} MiB. {_NARROW}")
    # It is stored as it came, for other hosts too, so it may not be padded.
    if not stream.eof or stream.unused_data or len(packed) > 2 * len(facts) + 64:
        raise InputError("An environment in the report is not compressed with zlib.")
    return facts
