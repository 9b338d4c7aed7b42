"""The agent's state folder, which holds its identity and its memory of the machine."""

import logging
import os
from pathlib import Path

from google.protobuf import json_format
from google.protobuf.message import Message

from gpufleet_agent.system import runtime
from gpufleet_common.private_files import private_folder, write_private
from gpufleet_proto.agent_pb2 import Token
from gpufleet_proto.errors import InputError
from gpufleet_proto.scan_pb2 import AgentMemory, Identity
from gpufleet_proto.tokens import decode_token

# An upper bound on the size of a stored identity.
_IDENTITY_BYTES = 8 << 10

log = logging.getLogger(__name__)


def has_joined(folder: Path) -> bool:
    return (folder / "identity.json").exists()


def read_token(folder: Path) -> Token | None:
    """Return the agent's credential, or None if it has not joined. It takes no lock."""
    identity, path = Identity(), folder / "identity.json"
    if not _load(path, identity):
        raise InputError(
            f"{path} cannot be read. Run this as root or an administrator. "
            "If the file is damaged, restore it, or delete it and join again."
        )
    return decode_token(identity.token) if identity.token else None


def read_memory(folder: Path) -> AgentMemory | None:
    """Return what the agent in `folder` remembers, or None if that cannot be read.

    It needs no lock, because the agent replaces the file in one step.
    """
    memory = AgentMemory()
    return memory if _load(folder / "memory.json", memory) else None


def _load(path: Path, into: Message) -> bool:
    try:
        json_format.Parse(path.read_bytes(), into, ignore_unknown_fields=True)
    except FileNotFoundError:
        pass
    except (OSError, ValueError, json_format.ParseError):
        into.Clear()
        return False
    return True


class State:
    def __init__(self, folder: Path) -> None:
        self.folder = private_folder(folder, "--state-dir")
        self._lock = (self.folder / "lock").open("a")
        if not runtime.try_to_lock(self._lock):
            self._lock.close()
            raise InputError(
                f"Another agent is using {folder}. Stop it, or choose another --state-dir."
            )
        self.identity, self.memory = Identity(), AgentMemory()
        if not _load(self.folder / "identity.json", self.identity):
            self.close()
            raise InputError(
                f"{folder / 'identity.json'} cannot be read. "
                "Restore it, or delete it and join again."
            )
        if not _load(self.folder / "memory.json", self.memory):
            log.warning("%s cannot be read, so the agent starts with none", folder / "memory.json")

    def check_room_for_identity(self) -> None:
        """Raise OSError unless an identity could be stored now."""
        trial = self.folder / "identity.trial"
        write_private(trial, os.urandom(_IDENTITY_BYTES))
        trial.unlink()

    def save_identity(self, identity: Identity) -> None:
        self._save("identity.json", identity)
        self.identity = identity

    def save_memory(self) -> None:
        """Store the memory. A full disk only warns; the server fixes a lost sequence number."""
        try:
            self._save("memory.json", self.memory)
        except OSError as error:
            log.warning("Cannot write to %s: %s", self.folder, error.strerror)

    def close(self) -> None:
        self._lock.close()

    def _save(self, name: str, message: Message) -> None:
        text = json_format.MessageToJson(message, preserving_proto_field_name=True, sort_keys=True)
        write_private(self.folder / name, text.encode())
