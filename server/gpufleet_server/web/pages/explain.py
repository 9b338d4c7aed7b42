"""One box for a log or a described stack. The text is neither stored nor logged."""

import logging
import threading
from typing import Any

from flask import render_template, request
from werkzeug.exceptions import (
    HTTPException,
    InternalServerError,
    RequestEntityTooLarge,
    TooManyRequests,
)

from gpufleet_compat.described.stack_verdicts import judge_stack
from gpufleet_compat.described.text.formats import parse_stack
from gpufleet_compat.explanation import explain
from gpufleet_proto.errors import InputError
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.web.http_server import MAX_PASTE_BODY_BYTES, MAX_PASTE_BYTES
from gpufleet_server.web.sessions import require_own_form

# These keep a paste from holding up the agents and the scrapes.
MAX_GPU_MODELS = 4
MAX_PACKAGES = 2000
_AT_ONCE = threading.BoundedSemaphore(1)
_WAIT_SECONDS = 2

_log = logging.getLogger(__name__)


def show() -> tuple[str, int]:
    """Render the box and its answer. Any error is shown beside the box, which stays filled."""
    text, problem, status = "", None, 200
    answer: dict[str, Any] = {"findings": [], "verdicts": [], "unread": None}
    if request.method == "POST":
        require_own_form()
        try:
            text = _pasted_text()
            answer = _answer_in_turn(text)
        except InputError as error:
            problem, status = str(error), 400
        except HTTPException as error:
            problem, status = error.description, error.code or 500
    limit = MAX_PASTE_BYTES >> 10
    return render_template(
        "explain.html", text=text, problem=problem, limit=limit, **answer
    ), status


def _pasted_text() -> str:
    if (request.content_length or 0) > MAX_PASTE_BODY_BYTES:
        raise RequestEntityTooLarge(
            f"That is more than {MAX_PASTE_BYTES >> 10} KiB. Paste the log's start and its end, or "
            "run `gpufleet explain FILE`, which takes any size."
        )
    request.max_content_length = MAX_PASTE_BODY_BYTES
    text = request.form.get("text", "").replace("\r\n", "\n")
    if not text.strip():
        raise InputError("The box is empty. Paste a log, or a list of packages.")
    return text


def _answer_in_turn(text: str) -> dict[str, Any]:
    if not _AT_ONCE.acquire(timeout=_WAIT_SECONDS):
        raise TooManyRequests("Another text is being read. Try again in a few seconds.")
    try:
        return _answer(text)
    except Exception as error:
        # Flask would log the error's message, which may quote the text.
        _log.error("A pasted text could not be read: %s", type(error).__name__)
        raise InternalServerError(
            "gpufleet failed on this text. `gpufleet explain` or `gpufleet check --stack` says how."
        ) from None
    finally:
        _AT_ONCE.release()


def _answer(text: str) -> dict[str, Any]:
    """Read the text both ways, since a report may come with the error that led to it."""
    findings = explain([text])
    try:
        return {"findings": findings, "verdicts": _verdicts(text), "unread": None}
    except InputError as error:
        return {"findings": findings, "verdicts": [], "unread": str(error)}


def _verdicts(text: str) -> list[Verdict]:
    # With no `read_file`, nothing that the text names is opened.
    stack = parse_stack(text)
    if len(stack.gpus) > MAX_GPU_MODELS or len(stack.lines.all()) > MAX_PACKAGES:
        raise InputError(
            f"The page judges up to {MAX_GPU_MODELS} GPU models and {MAX_PACKAGES:,} packages. "
            "Use `gpufleet check --stack FILE`."
        )
    verdicts = judge_stack([stack])
    # Any word reads as a package's name.
    is_stack = stack.keys or stack.is_report or any(verdict.framework for verdict in verdicts)
    return verdicts if is_stack else []
