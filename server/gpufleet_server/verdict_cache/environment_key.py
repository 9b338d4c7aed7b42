"""An environment's facts, less its owner's name and its own."""

import hashlib
import re
import secrets
import zlib
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from gpufleet_compat.model.environment_names import environment_name
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Environment
from gpufleet_proto.rewriting import rewrite

# Random, so that no agent can send one.
_USER, _NAME = (f"x{secrets.token_hex(8)}" for _ in range(2))
# A name that no shell needs quoted, and in which no rule finds a meaning.
_PLAIN = re.compile(r"(?!.*(?:cuda|nvidia|stubs))[A-Za-z0-9][A-Za-z0-9_.-]*", re.IGNORECASE)
# Stored sketches hold keys. Change this with any change to what is taken out, or when.
_KEY_VERSION = b"1"


@dataclass(frozen=True, eq=False)
class NormalisedEnvironment:
    compressed: bytes

    def environment(self) -> Environment:
        return Environment.FromString(zlib.decompress(self.compressed))


class Names(NamedTuple):
    """What was taken out. Empty for what was left in."""

    user: str
    name: str

    def put_back(self, text: str) -> str:
        return text.replace(_USER, self.user).replace(_NAME, self.name)


def has_marks(text: str) -> bool:
    return _USER in text or _NAME in text


# A shape lasts as long as some host has it.
_known: WeakValueDictionary[bytes, NormalisedEnvironment] = WeakValueDictionary()


def known_environment(key: bytes) -> NormalisedEnvironment | None:
    return _known.get(key)


def names_of(environment: Environment, host_facts: bytes) -> Names:
    """Those that its shape lacks. A shape depends on the host's facts only through these."""
    return _names(*_places(environment, host_facts))


def normalise_environment(
    environment: Environment, host_facts: bytes
) -> tuple[NormalisedEnvironment, bytes, Names]:
    """With a key for it that is the same in every process. `host_facts` are `folded`."""
    bare = Environment()
    bare.CopyFrom(environment)
    bare.ClearField("last_changed")
    parts, user_at, name_at = _places(environment, host_facts)
    names = _names(parts, user_at, name_at)
    if names.user:
        bare.ClearField("owner")
    # The deeper folder first, as it lies under the other.
    ends = [at + 1 for at in (name_at, user_at) if at]

    # Rewriting a message is slow, and its bytes only allow names of the same length. So the quick
    # key holds the lengths, and only the first of each is rewritten. No UTF-8 has these bytes.
    facts = bare.SerializeToString(deterministic=True)
    blanks = {user_at: b"\xff", name_at: b"\xfe"}
    for end in ends:
        encoded = [part.encode() for part in parts[:end]]
        blanked = [*encoded[:-1], blanks[end - 1] * len(encoded[-1])]
        facts = facts.replace(b"".join(encoded), b"".join(blanked))
    if shape := _known.get(quick_key := key_of(_KEY_VERSION + facts)):
        return shape, quick_key, names

    marks = {user_at: _USER, name_at: _NAME}
    renamed = [("".join(parts[:end]), "".join([*parts[: end - 1], marks[end - 1]])) for end in ends]

    def take_out(_field: str, text: str) -> str:
        for folder, marked in renamed:
            text = text.replace(folder, marked)
        return text

    rewrite(bare, take_out)
    if names.user:
        bare.owner = _USER
    facts = bare.SerializeToString(deterministic=True)
    shape = _known[quick_key] = _known.setdefault(
        key_of(facts), NormalisedEnvironment(zlib.compress(facts, 1))
    )
    return shape, quick_key, names


def folded(text: bytes) -> bytes:
    """As Windows compares paths: in any letter case, with either slash, doubled or not."""
    return re.sub(rb"//+", b"/", text.lower().replace(b"\\", b"/"))


def key_of(facts: bytes) -> bytes:
    return hashlib.sha256(facts).digest()[:20]


def _names(parts: list[str], user_at: int, name_at: int) -> Names:
    return Names(*(parts[at] if at else "" for at in (user_at, name_at)))


def _places(environment: Environment, host_facts: bytes) -> tuple[list[str], int, int]:
    """Its path's folders and separators, and which are its owner's and its own name, or 0."""
    parts, name = re.split(r"([\\/])", environment.path), environment_name(environment.path)
    plain = [at for at, part in enumerate(parts) if at and _PLAIN.fullmatch(part)]
    user_at = next((at for at in plain if parts[at] == environment.owner), 0)
    named = [at for at in plain if at > user_at and f"{name}.".startswith(f"{parts[at]}.")]
    name_at = named[-1] if named and environment.kind in ("venv", "conda") else 0
    folder = "".join(parts[: (user_at or name_at) + 1])
    # Renaming must reach every mention: none in the host's facts, and none that is spelt otherwise.
    if folded(folder.encode()) in host_facts or _is_spelt_otherwise(environment, parts, name_at):
        return parts, 0, 0
    return parts, user_at, name_at


def _is_spelt_otherwise(environment: Environment, parts: list[str], name_at: int) -> bool:
    if not paths.is_windows(environment.path):
        return False
    facts = environment.SerializeToString()
    homes = [at for at, part in enumerate(parts) if part == environment.owner]
    folders = ("".join(parts[: at + 1]).encode() for at in (*homes[:1], name_at) if at)
    return any(folded(facts).count(folded(one)) != facts.count(one) for one in folders)
