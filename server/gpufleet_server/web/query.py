"""What a URL asks for, and the part of a long list that answers it."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qsl, urlencode

from flask import g, render_template, request

from gpufleet_proto.errors import InputError

MAX_VALUE_CHARACTERS = 4000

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
