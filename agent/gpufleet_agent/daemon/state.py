"""The agent's state folder, which holds its identity and its memory of the machine."""

import logging
import os
from pathlib import Path

from google.protobuf import json_format
from google.protobuf.message import Message

from gpufleet_agent.daemon import memory_changes
from gpufleet_agent.system import runtime
from gpufleet_common.private_files import private_folder, write_private
from gpufleet_proto.agent_pb2 import Token
from gpufleet_proto.digest import digest_of_bytes
from gpufleet_proto.errors import InputError
from gpufleet_proto.scan_pb2 import AgentMemory, Identity
from gpufleet_proto.tokens import decode_token

# An upper bound on the size of a stored identity.
_IDENTITY_BYTES = 8 << 10
_MEMORY, _CHANGES = "memory.json", "memory-changes.json"
# A memory with fewer environments and images is always saved whole.
MIN_ENTRIES_FOR_CHANGES = 20

log = logging.getLogger(__name__)


def has_joined(folder: Path) -> bool:
    return (folder / "identity.json").exists()


def read_token(folder: Path) -> Token | None:
    """Return the agent's credential, or None if it has not joined. It takes no lock."""
    identity, path = Identity(), folder / "identity.json"
    if _load(path, identity) is None:
        raise InputError(
            f"{path} cannot be read. Run this as root or an administrator. "
            "If the file is damaged, restore it, or delete it and join again."
        )
    return decode_token(identity.token) if identity.token else None


def read_memory(folder: Path) -> AgentMemory | None:
    """Return what the agent in `folder` remembers, or None if that cannot be read.

    It needs no lock, because the agent replaces each file in one step.
    """
    memory, changes = AgentMemory(), AgentMemory()
    if (content := _load(folder / _MEMORY, memory)) is None:
        return None
    _load(folder / _CHANGES, changes)
    are_to_this = changes.changes_to == digest_of_bytes(content)
    return memory_changes.apply(changes, memory) if are_to_this else memory


def _load(path: Path, into: Message) -> bytes | None:
    """Return the file's content, which is empty if there is none, or None if it is unreadable."""
    try:
        json_format.Parse(content := path.read_bytes(), into, ignore_unknown_fields=True)
    except FileNotFoundError:
        return b""
    except (OSError, ValueError, json_format.ParseError):
        into.Clear()
        return None
    return content


class State:
    def __init__(self, folder: Path) -> None:
        self.folder = private_folder(folder, "--state-dir")
        self._lock = (self.folder / "lock").open("a")
        if not runtime.try_to_lock(self._lock):
            self._lock.close()
            raise InputError(
                f"Another agent is using {folder}. Stop it, or choose another --state-dir."
            )
        self.identity = Identity()
        if _load(self.folder / "identity.json", self.identity) is None:
            self.close()
            raise InputError(
                f"{folder / 'identity.json'} cannot be read. "
                "Restore it, or delete it and join again."
            )
        if (memory := read_memory(self.folder)) is None:
            log.warning("%s cannot be read, so the agent starts with none", folder / _MEMORY)
        self.memory = memory or AgentMemory()
        # What this run last saved whole, and that file's digest.
        self._saved: memory_changes.Checksums = {}
        self._saved_digest = b""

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
            self._save_memory()
        except OSError as error:
            log.warning("Cannot write to %s: %s", self.folder, error.strerror)

    def close(self) -> None:
        self._lock.close()

    def _save_memory(self) -> None:
        if len(self._saved) >= MIN_ENTRIES_FOR_CHANGES:
            changes = memory_changes.changes_since(self._saved, self.memory)
            if 4 * (len(changes.environments) + len(changes.images)) < len(self._saved):
                changes.changes_to = self._saved_digest
                self._save(_CHANGES, changes)
                return
        self._saved_digest = digest_of_bytes(self._save(_MEMORY, self.memory))
        # `service install` looks for the first report's digest in the whole file.
        self._saved = memory_changes.checksums_of(self.memory) if self.memory.digest else {}
        (self.folder / _CHANGES).unlink(missing_ok=True)

    def _save(self, name: str, message: Message) -> bytes:
        text = json_format.MessageToJson(message, preserving_proto_field_name=True, sort_keys=True)
        write_private(self.folder / name, content := text.encode())
        return content
