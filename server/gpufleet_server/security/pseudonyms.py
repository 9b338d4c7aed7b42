"""The setting that hides user names. They are stored as they are, and replaced on the way out."""

import hmac
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeVar

from google.protobuf.message import Message

from gpufleet_proto.rewriting import rewrite
from gpufleet_proto.text import ALIAS

AnyMessage = TypeVar("AnyMessage", bound=Message)

_NAME_FIELDS = ("owner", "user", "users")
# Programs match on these, and a user may well be called "ok" or "nvidia".
_UNTOUCHED_FIELDS = {
    *("id", "host", "host_id", "name", "groups", "group", "kind", "state", "resolution", "tool"),
    *("status", "was", "now", "cause", "docs", "presence", "os", "os_version"),
    *("gpu", "gpu_id", "uuid", "bound_to", "cpu_flags", "cpu_model", "action", "component"),
    *("maker", "model", "serial", "asset_tag", "part_number", "bios_version", "vbios", "slot"),
}
_PACKAGE_FIELDS = ("framework", "distribution", "what")
# A package may be named after its author, as user1-kernels is. NVIDIA's and one-word names stay.
_MAY_NAME_A_USER = re.compile(r"(?!nvidia-|jax-|tensorflow-)(?:.* of )?[a-z0-9]+(?:-[a-z0-9]+)+")
_HOME = r"(?:(?<=/home/)|(?<=[\\/]Users[\\/]))[^\\/\s:;'\"]+"


class Privacy:
    """Replaces user names, if given a key. The key stops anyone from checking guessed names."""

    def __init__(self, key: bytes | None = None) -> None:
        self._key, self.hides = key, bool(key)

    def alias(self, name: str) -> str:
        if not self._key or name in ("", "root"):
            return name
        return f"user-{hmac.digest(self._key, name.encode(), 'sha256').hex()[:8]}"

    def text(self, text: str, users: frozenset[str]) -> str:
        if not self._key:
            return text
        spellings = {user.lower(): user for user in users}

        def replace(match: re.Match[str]) -> str:
            name = match[0]
            return self.alias(name if name in users else spellings.get(name.lower(), name))

        return _pattern(users).sub(replace, text)

    def package(self, name: str, users: frozenset[str]) -> str:
        return self.text(name, users) if self._key and _MAY_NAME_A_USER.fullmatch(name) else name

    def hidden(self, message: AnyMessage, users: Iterable[str] = ()) -> AnyMessage:
        """Hide, in place, `users`, the users that the message names, and home folders' names."""
        if not self._key:
            return message
        known = set(users)

        def note(field: str, text: str) -> str:
            if field in _NAME_FIELDS:
                known.add(text)
            return text

        def hide(field: str, text: str) -> str:
            if field in _NAME_FIELDS:
                return self.alias(text)
            if field in _PACKAGE_FIELDS:
                return self.package(text, everyone)
            return text if field in _UNTOUCHED_FIELDS else self.text(text, everyone)

        rewrite(message, note)
        everyone = frozenset(known)
        rewrite(message, hide)
        return message

    def revealed(self, text: str, users: Iterable[str]) -> str:
        names = {self.alias(user): user for user in users}
        return ALIAS.sub(lambda match: names.get(match[0], match[0]), text)


def is_shown_name(name: str) -> bool:
    return name == "root" or bool(ALIAS.fullmatch(name))


@lru_cache(maxsize=256)
def _pattern(users: frozenset[str]) -> re.Pattern[str]:
    names = "|".join(map(re.escape, sorted(users - {""}, key=len, reverse=True))) or "(?!)"
    word = rf"(?<![^\W_])(?:{names})"
    # As in an environment called alice2. A short name would be found in too much else.
    numbered = r"(?<=[^\W\d_]{4})(?=\d)"
    return re.compile(rf"{word}(?=[\\/]|$)|{_HOME}|{word}(?:(?![^\W_])|{numbered})", re.IGNORECASE)
