"""The API's endpoints, and the commands' flags that each takes as query parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpufleet_compat.questions import answers, projects, queries
from gpufleet_proto.errors import InputError

MAX_ITEMS = 100_000

# Converts all the values that a parameter was given.
Parser = Callable[[list[str]], Any]

_ALIASES = {"package": "packages", "free": "memory"}
_TRUTHS = {"": True, "true": True, "1": True, "false": False, "0": False}


def _texts(values: list[str]) -> list[str]:
    if not all(value.strip() for value in values):
        raise InputError("It is empty. Give it a value.")
    return values


def _text(values: list[str]) -> str:
    if len(values) > 1:
        raise InputError("It takes one value. Give it once.")
    return _texts(values)[0]


def _flag(values: list[str]) -> bool:
    if len(values) > 1 or values[0].lower() not in _TRUTHS:
        raise InputError("Give it once, as true or false.")
    return _TRUTHS[values[0].lower()]


def _number(least: int, most: int) -> Parser:
    def parse(values: list[str]) -> int:
        text = _text(values)
        if not (text.isdecimal() and len(text) < 12 and least <= int(text) <= most):
            raise InputError(f"It takes a whole number from {least} to {most}.")
        return int(text)

    return parse


def _packages(values: list[str]) -> object:
    return projects.typed(values)


@dataclass(frozen=True)
class Endpoint:
    answer: Callable[..., answers.Answer]
    # The answer's lists that are paged.
    lists: tuple[str, ...]
    flags: Mapping[str, Parser] = field(default_factory=dict)
    # The parameter that gives a page's size.
    size: str = "limit"
    # The command's own default, if it lists only so many.
    default_limit: int | None = None

    def parse(self, given: Mapping[str, list[str]]) -> dict[str, Any]:
        parsers = {**self.flags, self.size: _number(1, MAX_ITEMS), "offset": _number(0, 10**9)}
        merged: dict[str, list[str]] = {}
        for spelling, values in given.items():
            name = _ALIASES.get(spelling, spelling.replace("-", "_"))
            if name not in parsers:
                known = ", ".join(parsers).replace("_", "-")
                raise InputError(f"There is no parameter '{spelling[:80]}'. It takes: {known}.")
            merged.setdefault(name, []).extend(values)
        parsed = {}
        for name, values in merged.items():
            try:
                parsed[name] = parsers[name](values)
            except InputError as error:
                raise InputError(f"{name.replace('_', '-')}: {error}") from None
        return parsed


def _history(ask: queries.Ask, **flags: Any) -> answers.Answer:
    if not flags.keys() & {"from", "to", "against"}:
        return answers.history(ask, **flags)
    if unused := flags.keys() & {"group", "since", "limit"}:
        raise InputError(f"{min(unused)} is for the list of changes, not for a comparison.")
    return answers.compare(ask, start=flags.pop("from", None), end=flags.pop("to", None), **flags)


def _export(ask: queries.Ask, **filters: Any) -> answers.Answer:
    """Answer as `answers.export` does, without reading the verdicts to learn their hosts."""
    verdicts: Any = answers.envs(ask, **filters)["verdicts"]
    scope = {name: filters[name] for name in filters.keys() & _HOSTS}
    hosts: Any = answers.hosts(ask, **scope)["hosts"]
    ids = {key.host.id for key in verdicts.keys}
    return {
        "hosts": hosts.with_keys(m for m in hosts.keys if m.host.id in ids),
        "verdicts": verdicts,
    }


def _status(ask: queries.Ask, all: bool = True, **filters: Any) -> answers.Answer:
    """Answer in full whatever `all` says, as --json does."""
    return answers.status(ask, **filters)


_HOSTS: dict[str, Parser] = {"host": _texts, "group": _texts}
_OWNERS = _HOSTS | {"owner": _texts}
_STACKS = _OWNERS | {"status": _texts, "gpu": _texts, "version": _texts}
_SILENCES = Endpoint(answers.silences, ("silences",))

ENDPOINTS = {
    "status": Endpoint(_status, ("items",), {**_HOSTS, "all": _flag}),
    "hosts": Endpoint(answers.hosts, ("hosts",), {**_STACKS, "presence": _texts}),
    "envs": Endpoint(answers.envs, ("verdicts",), _STACKS),
    "export": Endpoint(_export, ("hosts", "verdicts"), _STACKS),
    "register": Endpoint(
        answers.register, ("hosts",), {**_HOSTS, "gpu": _texts, "search": _text, "all": _flag}
    ),
    "usage": Endpoint(
        answers.usage,
        ("usage",),
        {
            **_OWNERS,
            **dict.fromkeys(("by", "since", "until", "month"), _text),
            "user": _texts,
            "gpu": _texts,
            "timeline": _flag,
        },
    ),
    "alerts": Endpoint(answers.alerts, ("alerts",), {**_OWNERS, "since": _text}),
    "silence": _SILENCES,
    "silences": _SILENCES,
    "history": Endpoint(
        _history,
        ("history", "changes", "verdicts"),
        {
            **_HOSTS,
            **dict.fromkeys(("since", "from", "to", "against"), _text),
            "limit": _number(1, 1000),
        },
        # Its --limit is for each host.
        size="page_size",
    ),
    "plan": Endpoint(
        answers.plan,
        ("verdicts", "hosts"),
        {
            **_OWNERS,
            **dict.fromkeys(answers.EDITS, _text),
            "packages": _packages,
            "environment": _texts,
            "safe_drivers": _flag,
        },
    ),
    "find": Endpoint(
        answers.find,
        ("gpus",),
        {
            **_HOSTS,
            "gpu": _texts,
            "version": _texts,
            "packages": _packages,
            "python": _text,
            "memory": _text,
            "count": _number(1, 64),
        },
        default_limit=queries.LIMIT,
    ),
    "audit": Endpoint(
        answers.audit, ("actions",), {"since": _text}, default_limit=queries.AUDIT_LIMIT
    ),
}
