"""What a change would break and heal. Nothing is changed."""

import shlex
import threading
import time
from collections import Counter
from typing import Any

from werkzeug.exceptions import TooManyRequests

from gpufleet_compat import nvidia
from gpufleet_compat.described.description import listed
from gpufleet_compat.vocabulary import WORKING, newly_fails
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Edit, HostPlan, PlanRequest
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server import planning
from gpufleet_server.fleet import Fleet
from gpufleet_server.web import filters, query, wording
from gpufleet_server.web.choices import choices

PAGE_SIZE = 100
# A plan judges each stack again. These keep it from holding up the agents and the scrapes.
MAX_SECONDS = 10.0
_AT_ONCE = threading.BoundedSemaphore(2)

_SINGLE_FIELDS = ("driver", "cuda", "remove_cuda", "cudnn", "remove_cudnn", "gpu")
_OUTCOMES = ("break", "heal", "change")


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
    if not query.text("branches"):
        request.edit.CopyFrom(edit)
    plans, is_whole = _plans(fleet, request)
    return {
        "host_count": len(plans),
        "is_whole": is_whole,
        "command": _command(request.edit),
        **(_effects(plans) if request.edit.ListFields() else _branches(plans)),
    }


def _edit() -> Edit:
    given: dict[str, Any] = {key: query.text(key).strip() or None for key in _SINGLE_FIELDS}
    packages = query.text("packages").replace("\r\n", "\n")
    return Edit(
        packages=filter(None, listed("packages", packages)) if packages.strip() else (),
        environments=filter(None, [query.text("environment").strip()]),
        **given,
    )


def _plans(fleet: Fleet, request: PlanRequest) -> tuple[list[HostPlan], bool]:
    """Those that there was time for, and whether that is all of them."""
    if not _AT_ONCE.acquire(blocking=False):
        raise TooManyRequests("Other plans are being worked out. Try again in a few seconds.")
    try:
        plans: list[HostPlan] = []
        deadline = time.monotonic() + MAX_SECONDS
        for plan in planning.plans(fleet, request):
            if plans and time.monotonic() > deadline:
                return plans, False
            plans.append(plan)
        return plans, True
    finally:
        _AT_ONCE.release()


def _effects(plans: list[HostPlan]) -> dict[str, Any]:
    rows = [
        (_outcome(verdict), verdict, gpus)
        for plan in plans
        for verdict, gpus in wording.alike(plan.verdicts)
    ]
    rows.sort(key=lambda row: (_OUTCOMES.index(row[0]), row[1].owner, row[1].host))
    subjects = {(outcome, v.host, v.owner, v.environment) for outcome, v, _ in rows}
    return {
        "shows": "effects",
        "applies": any(plan.applies for plan in plans),
        "environments": Counter(outcome for outcome, *_, path in subjects if path),
        "hosts": Counter(outcome for outcome, _ in {subject[:2] for subject in subjects}),
        "page": query.paged(rows, PAGE_SIZE),
    }


def _outcome(verdict: Verdict) -> str:
    if newly_fails(verdict):
        return "break"
    return "heal" if verdict.status in WORKING and verdict.was not in WORKING else "change"


def _branches(plans: list[HostPlan]) -> dict[str, Any]:
    suited = Counter(branch for plan in plans for branch in plan.safe_branches)
    best = max(suited, key=lambda branch: (suited[branch], branch), default=None)
    return {
        "shows": "branches",
        "best": best,
        "suited": suited[best or 0],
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
