"""A host's verdicts as memory holds them: summaries, and where to find the rest."""

from collections.abc import Iterable, Iterator, Sequence
from sys import intern
from typing import NamedTuple, Protocol

from gpufleet_compat.judge.cache_key import Identity
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.verdict_cache_pb2 import StoredHost, StoredStack
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.verdict_cache.summaries import AddonFault, VerdictSummary, shared, text_of


class Source(Protocol):
    def serialised(self, stacks: Iterable["CachedVerdicts"]) -> Iterator[list[bytes]]: ...

    def snapshot(self, stack: "CachedVerdicts") -> Snapshot: ...


class CachedVerdicts:
    """The verdicts on one stack. Those of two hosts are equal if their normalised facts are."""

    __slots__ = ("digest", "in_memory", "key", "shared", "snapshot_id", "source")

    def __init__(
        self, source: Source, snapshot_id: int, stored: StoredStack, in_memory: list[bytes] | None
    ) -> None:
        self.source, self.key, self.shared = source, stored.key, shared(stored.summaries)
        # Where its facts are stored.
        self.snapshot_id, self.digest = snapshot_id, stored.digest
        # The verdicts themselves, if they are on GPUs alone.
        self.in_memory = in_memory

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CachedVerdicts) and (
            (self.key, self.in_memory) == (other.key, other.in_memory)
        )

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def summaries(self) -> list[VerdictSummary]:
        return self.shared.each

    @property
    def worst(self) -> list[VerdictSummary]:
        return self.shared.worst

    @property
    def addon_faults(self) -> tuple[AddonFault, ...]:
        return self.shared.addon_faults

    def snapshot(self) -> Snapshot:
        """Read the facts that were judged."""
        return self.source.snapshot(self)


class EnvironmentVerdicts(NamedTuple):
    """A stack bound to one environment or, with no path, to the host's GPUs and driver."""

    stack: CachedVerdicts
    identity: Identity = Identity()

    @property
    def path(self) -> str:
        return self.identity.path

    @property
    def owner(self) -> str:
        return self.identity.owner

    def verdicts(self, serialised: Sequence[bytes] | None = None) -> list[Verdict]:
        """Return the stored verdicts, or else the given ones, with this environment's names."""
        if serialised is None:
            (serialised,) = self.stack.source.serialised([self.stack])
        verdicts = list(map(Verdict.FromString, serialised))
        # Those on GPUs of one model differ only in `gpu_id`, and copying is far quicker.
        restored: dict[bytes, Verdict] = {}
        for verdict in verdicts:
            gpu = Verdict(gpu_id=verdict.gpu_id if verdict.HasField("gpu_id") else None)
            verdict.ClearField("gpu_id")
            twin = restored.setdefault(verdict.SerializeToString(deterministic=True), verdict)
            if twin is verdict:
                self.identity.restore(verdict)
            else:
                verdict.CopyFrom(twin)
                verdict.ClearField("gpu_id")
            verdict.MergeFrom(gpu)
        return verdicts


class HostVerdicts:
    """The stacks that make up what `judge` would say of a Snapshot."""

    def __init__(self, source: Source, snapshot_id: int, host: StoredHost) -> None:
        on_gpus = list(host.on_gpus)
        self.bare = EnvironmentVerdicts(CachedVerdicts(source, snapshot_id, host.bare, on_gpus))
        self.environments = [
            EnvironmentVerdicts(CachedVerdicts(source, snapshot_id, one, None), _identity(one))
            for one in host.stacks
        ]
        # The environments that have verdicts, and then the GPUs that get a verdict of their own.
        self.listed = [judged for judged in self.environments if judged.stack.summaries]
        alone = set(range(len(on_gpus)))
        for judged in self.listed:
            alone.intersection_update(judged.stack.shared.gpus_listed_alone)
        if len(alone) == len(on_gpus):
            self.listed.append(self.bare)
        elif alone:
            chosen = [on_gpus[index] for index in sorted(alone)]
            text = text_of(list(map(Verdict.FromString, chosen)))
            some = StoredStack(key=host.bare.key, summaries=text)
            self.listed.append(
                EnvironmentVerdicts(CachedVerdicts(source, snapshot_id, some, chosen))
            )


def stored_stack(key: bytes, text: str, digest: str, identity: Identity) -> StoredStack:
    return StoredStack(key=key, summaries=text, digest=digest, **identity._asdict())


def _identity(stored: StoredStack) -> Identity:
    changed = stored.last_changed if stored.HasField("last_changed") else None
    owner, user = intern(stored.owner), intern(stored.user)
    return Identity(stored.path, owner, changed, user, stored.name, tuple(stored.users))
