"""What a URL asks for, and the part of a long list that answers it."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qsl, urlencode

from flask import g, render_template, request
from werkzeug.exceptions import NotFound

from gpufleet_compat.vocabulary import WORST_FIRST
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Selection
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import Member

MAX_VALUE_CHARACTERS = 4000
_MAX_SEARCH_WORDS = 10

T = TypeVar("T")


def values() -> dict[str, str]:
    """Those that are not empty. Unlike `request.args`, it copes with bytes that are not UTF-8."""
    if "query" not in g:
        g.query = dict(parse_qsl(request.query_string.decode(errors="replace")))
    return dict(g.query)


def text(key: str) -> str:
    value = values().get(key, "")
    if len(value) > MAX_VALUE_CHARACTERS:
        raise InputError(f"'{key}' is too long. Give at most {MAX_VALUE_CHARACTERS:,} characters.")
    return value


def required(key: str) -> str:
    if not (value := text(key)):
        raise InputError(f"This address lacks '{key}='. Follow a link from the fleet's page.")
    return value


def choice(key: str, choices: Collection[str]) -> str:
    value = text(key).strip().lower()
    if value and value not in choices:
        raise InputError(f"There is no {key} '{value[:80]}'. Give {', '.join(choices)}.")
    return value


def number(key: str, default: int) -> int:
    value = text(key).strip() or str(default)
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", value):
        raise InputError(f"'{key}' takes a whole number from 1 up, not '{value[:80]}'.")
    return int(value)


def status() -> str:
    return choice("status", WORST_FIRST)


def search_words() -> list[str]:
    words = list(dict.fromkeys(text("q").casefold().split()))
    if len(words) > _MAX_SEARCH_WORDS:
        raise InputError(f"Search for at most {_MAX_SEARCH_WORDS} words.")
    return words


def selection(fleet: Fleet) -> Selection:
    """All but the status, which a list counts before it narrows by it."""
    return Selection(
        hosts=_hosts(fleet),
        groups=_given(text("group")),
        # A phone's keyboard adds a space after a word.
        owners=dict.fromkeys(_given(text("owner")) + _given(text("owner").strip())),
        gpus=_given(text("gpu")),
        versions=_given(text("version").strip()),
    )


def _given(value: str) -> list[str]:
    return [value] if value else []


def _hosts(fleet: Fleet) -> list[str]:
    if not (name := text("host")):
        return []
    exact = [one.row.id for one in fleet.select(Selection()) if one.row.label == name]
    return exact or [name.strip()]


def host_named(fleet: Fleet, name: str) -> Member:
    """A label is first of all itself, even if it reads as a pattern or has a twin in capitals."""
    try:
        found = fleet.select(Selection(hosts=[name]))
    except InputError:
        raise NotFound(
            f"No host is called '{name}'. It may have been renamed or retired."
        ) from None
    return next((one for one in found if one.row.label == name), None) or fleet.one(name)


def here(**changes: object) -> str:
    """This page's address with some values changed. Another filter starts from the first page."""
    kept = {**values(), "page": None, **changes}
    return f"{request.path}?{urlencode({k: v for k, v in kept.items() if v})}".removesuffix("?")


@dataclass(frozen=True)
class Paged(Generic[T]):
    rows: Sequence[T]
    number: int
    last: int
    # How many come before `rows`.
    skipped: int
    total: int


def paged(rows: Sequence[T], size: int) -> Paged[T]:
    """A list can shrink under its reader, so a page past the end is the last one."""
    last = max(1, -(-len(rows) // size))
    wanted = min(number("page", 1), last)
    skipped = (wanted - 1) * size
    return Paged(rows[skipped : skipped + size], wanted, last, skipped, len(rows))


def form_and_answer(
    template: str, answer: Callable[[], Mapping[str, Any]], **context: object
) -> tuple[str, int]:
    """A mistake is shown beside the form, with what was typed still in it."""
    try:
        found, problem = answer(), None
    except InputError as error:
        found, problem = {}, str(error)
    page = render_template(template, asked=values(), problem=problem, **context, **found)
    return page, 400 if problem else 200
