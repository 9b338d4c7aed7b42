"""The server's settings, and the parsing of the settings file's tables."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from gpufleet_proto.errors import InputError


@dataclass(frozen=True)
class ServerSettings:
    data_dir: Path
    listen: str
    http_listen: str
    advertise: tuple[str, ...] = ()
    database: str | None = None
    webhook: str | None = None
    # "auto" asks for TLS and a viewer token off loopback; "token" and "open" hold everywhere.
    http_access: str = "auto"
    http_host: tuple[str, ...] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    keep_history: float | None = None
    hide_users: bool = False
    silent_after: float = 300
    cpu_job_after: float = 600
    digest_window: float = 300
    # The settings file's `channel`, `smtp`, `owners` and `groups`.
    tables: Mapping[str, Any] = field(default_factory=dict)


class Table:
    """One table of the settings file, with errors that say where and what."""

    def __init__(self, name: str, content: object, keys: Collection[str] = ()) -> None:
        """Allow only `keys`. With none, allow any and keep their spelling, as user names need."""
        if not isinstance(content, dict):
            raise InputError(f"In the settings file, {name} must be a table.")
        self.name = name
        self.content: dict[str, Any] = {}
        for written, value in content.items():
            key = written.lower().replace("_", "-") if keys else written
            if key in self.content:
                raise self.error(f"has '{key}' twice. Keep one.")
            if keys and key not in keys:
                close = difflib.get_close_matches(key, keys, n=1)
                hint = f"Did you mean '{close[0]}'?" if close else f"It takes: {', '.join(keys)}."
                raise self.error(f"has no setting '{key}'. {hint}")
            self.content[key] = value

    def error(self, what: str) -> InputError:
        return InputError(f"In the settings file, {self.name} {what}")

    def text(self, key: str, default: str | None = None) -> str:
        value = self.content.get(key, default)
        if not isinstance(value, str):
            raise self.error(f"needs '{key}', as text in quotes.")
        return value

    def texts(self, key: str) -> list[str]:
        value = self.content.get(key, [])
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in values):
            raise self.error(f"needs '{key}' as a list of text in quotes.")
        return values

    def choice(self, key: str, options: Collection[str], default: str | None = None) -> str:
        value = self.text(key, default).lower()
        if value not in options:
            raise self.error(f"needs '{key}' as one of {', '.join(options)}.")
        return value

    def flag(self, key: str) -> bool:
        value = self.content.get(key, False)
        if not isinstance(value, bool):
            raise self.error(f"needs '{key}' as true or false.")
        return value


class Groups:
    """Rooms and research groups, by patterns of host names. Agents have no say in them."""

    def __init__(self, content: object) -> None:
        table = Table("[groups]", content)
        self._patterns = {name: table.texts(name) for name in table.content}

    def of(self, *host_names: str) -> list[str]:
        """Return the groups that match any of these names: a host's own, or its label."""
        return [
            group
            for group, patterns in self._patterns.items()
            if any(name_matches(name, patterns) for name in host_names)
        ]

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._patterns:
                known = ", ".join(self._patterns) or "none; add [groups] to the server's settings"
                raise InputError(f"There is no group '{name}'. The groups are: {known}.")


def name_matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == glob or fnmatchcase(name.lower(), glob.lower()) for glob in patterns)
