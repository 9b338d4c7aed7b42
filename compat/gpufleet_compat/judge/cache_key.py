"""The facts that the rules see, which are also the key of the server's verdict cache.

`judge` hides from the rules what says *which* host or environment this is: the host's name, its
GPUs' UUIDs, and the owner's and the environment's names in paths. It also hides the facts that are
only for the register, and the next boot. It does so in `check` too, so a cached verdict cannot
differ from a direct one. Any other fact, present or future, reaches the rules and is in the key.
"""

import re
from functools import cached_property
from typing import NamedTuple

from gpufleet_compat.model.environment_names import environment_name
from gpufleet_compat.model.repeated_fields import remove_where
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Environment, Image, Snapshot
from gpufleet_proto.images import add_environment, place_of, users_of
from gpufleet_proto.rewriting import replace_text
from gpufleet_proto.verdicts_pb2 import Verdict

# Placeholders for the owner's and the environment's names while the rules run. They start alike, so
# that one search finds both.
_USER, _NAME = "x6b1f04d9e27a83c5", "x6b1f04d54e18f62b"
# A name is left in if a shell would need it quoted, or if it may show what a folder holds.
_PLAIN = re.compile(r"(?!.*(?:cuda|nvidia|stubs))[A-Za-z0-9][A-Za-z0-9_.-]*", re.IGNORECASE)
_FOR_THE_REGISTER = ("machine", "kernel", "cpu_count", "memory_bytes", "disks")


class NormalisedHost:
    """A host's facts, less its identity and its environments."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.with_uuids = facts = without_environments(snapshot)
        for field in ("name", *_FOR_THE_REGISTER):
            facts.host.ClearField(field)
        for gpu in facts.gpus:
            gpu.ClearField("board")
        facts.ClearField("next_boot")
        # It lists people's homes.
        facts.ClearField("not_scanned")
        self.facts = Snapshot()
        self.facts.CopyFrom(facts)
        for gpu in self.facts.gpus:
            if gpu.pci_address:
                gpu.ClearField("uuid")
        self.key = self.facts.SerializeToString(deterministic=True)

    @cached_property
    def folded(self) -> bytes:
        return _folded(self.key)


class Identity(NamedTuple):
    """What distinguishes an environment from its copies. The default stands for no environment."""

    path: str = ""
    owner: str = ""
    last_changed: int | None = None
    # The names that were taken out of its paths. Empty for one that was left in.
    user: str = ""
    name: str = ""
    # Those for whom its image has run.
    users: tuple[str, ...] = ()

    def restore_text(self, text: str) -> str:
        return text.replace(_USER, self.user or _USER).replace(_NAME, self.name or _NAME)

    def restore(self, verdict: Verdict) -> Verdict:
        """Turn a verdict on the normalised environment into one on this, in place."""
        if names := [pair for pair in ((_USER, self.user), (_NAME, self.name)) if pair[1]]:
            serialised = verdict.SerializeToString()
            verdict.ParseFromString(replace_text(serialised, Verdict, names))
        if verdict.HasField("environment"):
            verdict.environment_name = environment_name(self.path)
            verdict.users[:] = self.users
        if self.last_changed is not None:
            verdict.last_changed = self.last_changed
        return verdict


class NormalisedEnvironment:
    """An environment's facts, less its identity."""

    def __init__(self, environment: Environment, host: NormalisedHost) -> None:
        facts = Environment()
        facts.CopyFrom(environment)
        facts.ClearField("last_changed")
        if is_in_image := facts.HasField("image"):
            _forget_past_containers(facts.image)
        self._serialised = facts.SerializeToString(deterministic=True)
        # CUDA_VISIBLE_DEVICES may name a GPU by its UUID.
        self._names_a_gpu = b"GPU-" in self._serialised
        self.host_facts = host.with_uuids if self._names_a_gpu else host.facts
        folders = [] if is_in_image else _named_folders(environment, self._serialised, host)
        names = {mark: name for _, name, mark in folders}
        changed = environment.last_changed if environment.HasField("last_changed") else None
        user, name, users = names.get(_USER, ""), names.get(_NAME, ""), users_of(environment)
        place = place_of(environment)
        self.identity = Identity(place, environment.owner, changed, user, name, tuple(users))
        self._folders = folders
        if self.identity.user:
            facts.owner = _USER
            self._serialised = facts.SerializeToString(deterministic=True)

    @cached_property
    def facts(self) -> Environment:
        pairs = [(parent + name, parent + mark) for parent, name, mark in self._folders]
        return Environment.FromString(replace_text(self._serialised, Environment, pairs))

    @property
    def key(self) -> bytes:
        """Bytes that on one normalised host are equal only for equal facts, and quick to make.

        Serialised text cannot change its length, so names of other lengths give other keys.
        """
        blanked = self._serialised
        if self._names_a_gpu:
            blanked += " ".join(gpu.uuid for gpu in self.host_facts.gpus).encode()
        for parent, name, mark in self._folders:
            # No UTF-8 has these bytes.
            blank = (b"\xff" if mark == _USER else b"\xfe") * len(name)
            blanked = blanked.replace((parent + name).encode(), parent.encode() + blank)
        return blanked

    def snapshot(self) -> Snapshot:
        """Return the normalised host with this environment alone."""
        snapshot = Snapshot()
        snapshot.CopyFrom(self.host_facts)
        add_environment(snapshot, self.facts)
        return snapshot


def _forget_past_containers(image: Image) -> None:
    remove_where(image.containers, lambda container: not container.is_running)
    for container in image.containers:
        container.ClearField("last_running")


def without_environments(snapshot: Snapshot) -> Snapshot:
    left_out = ("environments", "image_environments", "activity")
    return Snapshot(
        **{f.name: value for f, value in snapshot.ListFields() if f.name not in left_out}
    )


def _named_folders(
    environment: Environment, serialised: bytes, host: NormalisedHost
) -> list[tuple[str, str, str]]:
    """Return the parent, name and mark of each folder that can be renamed, deepest first."""
    parts, name = re.split(r"([\\/])", environment.path), environment_name(environment.path)
    plain = [i for i, part in enumerate(parts) if i and _PLAIN.fullmatch(part)]
    user_index = next((i for i in plain if parts[i] == environment.owner), 0)
    named = [i for i in plain if i > user_index and f"{name}.".startswith(f"{parts[i]}.")]
    name_index = named[-1] if named and environment.kind in ("venv", "conda") else 0
    places = ((name_index, _NAME), (user_index, _USER))
    folders = [("".join(parts[:i]), parts[i], mark) for i, mark in places if i]
    if not folders or any(mark.encode() in serialised + host.key for mark in (_USER, _NAME)):
        return []
    # Renaming must reach every mention: none in the host's facts, and none spelt otherwise.
    spellings = [(parent + name).encode() for parent, name, _ in folders]
    if _folded(spellings[-1]) in host.folded:
        return []
    if paths.is_windows(environment.path):
        folded = _folded(serialised)
        if any(folded.count(_folded(path)) != serialised.count(path) for path in spellings):
            return []
    return folders


def _folded(text: bytes) -> bytes:
    """Spell paths as Windows compares them: in one letter case, with one kind of slash."""
    return re.sub(rb"//+", b"/", text.lower().replace(b"\\", b"/"))
