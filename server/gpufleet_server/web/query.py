"""Reading a URL's query parameters, and paging long lists."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qs, urlencode

from flask import g, render_template, request

from gpufleet_proto.errors import InputError

MAX_VALUE_CHARACTERS = 4000

T = TypeVar("T")


def _parameters() -> dict[str, list[str]]:
    """Return the non-empty parameters. Unlike `request.args`, this copes with invalid UTF-8."""
    if "query" not in g:
        g.query = parse_qs(request.query_string.decode(errors="replace"))
    return {key: list(dict.fromkeys(given)) for key, given in g.query.items()}


def values() -> dict[str, str]:
    """Return the last value of each key, to fill a form with."""
    return {key: given[-1] for key, given in _parameters().items()}


def typed(key: str) -> list[str]:
    """Return every value of a key, even one that will be refused, to fill a form with."""
    return _parameters().get(key, [])


def texts(key: str) -> list[str]:
    if any(len(value) > MAX_VALUE_CHARACTERS for value in typed(key)):
        raise InputError(f"'{key}' is too long. Give at most {MAX_VALUE_CHARACTERS:,} characters.")
    return [value for value in typed(key) if value.strip(" ")]


def text(key: str) -> str:
    if len(given := texts(key)) > 1:
        raise InputError(f"This address gives '{key}=' {len(given)} times. Give it once.")
    return given[0] if given else ""


def only(*keys: str) -> None:
    """Raise InputError for any other key, which the answer would otherwise ignore."""
    for key in sorted(_parameters().keys() - {*keys}):
        raise InputError(f"This page does not take '{key[:80]}='. It takes {', '.join(keys)}.")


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
    """Return this page's URL with some parameters changed, on page 1 unless `page` is given."""
    kept = {
        key: value for key, value in {**_parameters(), "page": None, **changes}.items() if value
    }
    return f"{request.path}?{urlencode(kept, doseq=True)}".removesuffix("?")


@dataclass(frozen=True)
class Paged(Generic[T]):
    rows: Sequence[T]
    number: int
    last: int
    # How many come before `rows`.
    skipped: int
    total: int


def paged(rows: Sequence[T], size: int) -> Paged[T]:
    """Return the requested page, or the last if it is past the end, since a list can shrink."""
    last = max(1, -(-len(rows) // size))
    wanted = min(number("page", 1), last)
    skipped = (wanted - 1) * size
    return Paged(list(rows[skipped : skipped + size]), wanted, last, skipped, len(rows))


def form_and_answer(
    template: str, answer: Callable[[], Mapping[str, Any]], **context: object
) -> tuple[str, int]:
    """Render a form and its answer. An InputError is shown beside the form, which stays filled."""
    try:
        result, problem = answer(), None
    except InputError as error:
        result, problem = {}, str(error)
    page = render_template(template, asked=values(), problem=problem, **context, **result)
    return page, 400 if problem else 200
