"""What a change would break and heal. Nothing is changed."""

import shlex
import threading
import time
from collections.abc import Iterable
from typing import Any, TypeVar

from werkzeug.exceptions import TooManyRequests

from gpufleet_compat import nvidia
from gpufleet_compat.described.lines import listed
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Edit, HostPlan, PlanRequest
from gpufleet_server import planning
from gpufleet_server.fleet import Fleet
from gpufleet_server.web import filters, query, wording
from gpufleet_server.web.choices import choices

PAGE_SIZE = 100
# A plan judges each stack again. These keep it from holding up the agents and the scrapes.
MAX_SECONDS = 10.0
_AT_ONCE = threading.BoundedSemaphore(2)

_SINGLE_FIELDS = ("driver", "cuda", "remove_cuda", "cudnn", "remove_cudnn", "gpu")

T = TypeVar("T")


def show(fleet: Fleet) -> tuple[str, int]:
    return query.form_and_answer(
        "plan.html", lambda: _answer(fleet), choices=choices(fleet.members())
    )


def _answer(fleet: Fleet) -> dict[str, Any]:
    edit = _edit()
    if not edit.ListFields() and not query.text("branches"):
        if query.values():
            raise InputError("Name a change, such as the driver 590, or ask for the safe drivers.")
        return {"shows": None}
    request = PlanRequest(selection=filters.selection(fleet))
    if query.text("branches"):
        plans, is_whole = _in_time(planning.plans(fleet, request))
        answer = {"host_count": len(plans), **_branches(plans)}
    else:
        request.edit.CopyFrom(edit)
        hosts, is_whole = _in_time(planning.effects(fleet, request))
        answer = {"host_count": len(hosts), **_effects(hosts)}
    return {"is_whole": is_whole, "command": _command(request.edit), **answer}


def _edit() -> Edit:
    given: dict[str, Any] = {key: query.text(key).strip() or None for key in _SINGLE_FIELDS}
    packages = query.text("packages").replace("\r\n", "\n")
    return Edit(
        packages=filter(None, listed("packages", packages)) if packages.strip() else (),
        environments=filter(None, [query.text("environment").strip()]),
        **given,
    )


def _in_time(for_each_host: Iterable[T]) -> tuple[list[T], bool]:
    """Those that there was time for, and whether that is all of them."""
    if not _AT_ONCE.acquire(blocking=False):
        raise TooManyRequests("Other plans are being worked out. Try again in a few seconds.")
    try:
        done: list[T] = []
        deadline = time.monotonic() + MAX_SECONDS
        for one in for_each_host:
            if done and time.monotonic() > deadline:
                return done, False
            done.append(one)
        return done, True
    finally:
        _AT_ONCE.release()


def _effects(hosts: list[planning.OnHost]) -> dict[str, Any]:
    grouped = planning.by_outcome(hosts)
    page = query.paged([effect for some in grouped.values() for effect in some], PAGE_SIZE)
    return {
        "shows": "effects",
        "applies": any(host.applies for host in hosts),
        "environments": {
            outcome: sum(bool(one.placed.path) for one in some) for outcome, some in grouped.items()
        },
        "hosts": {outcome: len({one.member for one in some}) for outcome, some in grouped.items()},
        "page": page,
        "rows": [row for effect in page.rows for row in wording.alike(effect.verdicts())],
    }


def _branches(plans: list[HostPlan]) -> dict[str, Any]:
    best, suited = nvidia.best_branch(plan.safe_branches for plan in plans)
    return {
        "shows": "branches",
        "best": best,
        "suited": suited,
        "ranges": lambda plan: nvidia.branch_ranges(plan.safe_branches),
        "page": query.paged(sorted(plans, key=lambda one: best in one.safe_branches), PAGE_SIZE),
    }


def _command(edit: Edit) -> str:
    flags = [(key.replace("_", "-"), getattr(edit, key)) for key in _SINGLE_FIELDS]
    flags += [("package", one) for one in edit.packages]
    flags += [("environment", one) for one in edit.environments]
    flags += [(key, query.text(key).strip()) for key in ("host", "group", "owner")]
    words = (word for flag, value in flags if value for word in (f"--{flag}", value))
    return shlex.join(["gpufleet", "plan", *words])
