"""Digests for detecting changed facts."""

import hashlib

from google.protobuf.message import Message

from gpufleet_proto.facts_pb2 import Snapshot


def digest(*messages: Message) -> bytes:
    total = hashlib.blake2b(digest_size=16)
    for message in messages:
        total.update(message.SerializeToString(deterministic=True))
    return total.digest()


def digest_of_bytes(serialised: bytes) -> bytes:
    """Return what `digest` gives for the message that was serialised, deterministically."""
    return hashlib.blake2b(serialised, digest_size=16).digest()


def snapshot_digest(snapshot: Snapshot) -> bytes:
    copy = Snapshot()
    copy.CopyFrom(snapshot)
    copy.ClearField("activity")
    return digest(copy)
