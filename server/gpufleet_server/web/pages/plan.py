"""What a change would break and heal. Nothing is changed."""

import shlex
import threading
from typing import Any

from flask import render_template
from werkzeug.exceptions import TooManyRequests

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.described.text.formats import parse_text
from gpufleet_compat.what_if import summary as plan_summary
from gpufleet_compat.what_if.edit_parser import MODULES, SINGLE_FIELDS, FieldError, errors_in_field
from gpufleet_proto import rollout_text
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Edit, PlanRequest, Selection
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.queries import plan as planning
from gpufleet_server.queries.plan_results import HostResult
from gpufleet_server.queries.rollout import Sorter, is_rollout
from gpufleet_server.web import filters, formatting, query

PAGE_SIZE = 100
# A plan may judge every stack, and must leave threads for the other pages and the scrapes.
_AT_ONCE = threading.BoundedSemaphore(2)

LABELS = {
    "driver": "Install driver",
    "module": "Kernel module",
    "gpu": "Replace GPUs with",
    "cuda": "Install CUDA",
    "remove_cuda": "Remove CUDA",
    "cudnn": "Install cuDNN",
    "remove_cudnn": "Remove cuDNN",
    "default_module": "Default module",
    "remove_module": "Remove module",
    "packages": "Install packages",
    "environment": "Into",
    "host": "Host",
    "owner": "Owner",
    "group": "Group",
}
_FILTERS = ("host", "group", "owner")


def show(fleet: Fleet) -> tuple[str, int]:
    """Render the form and its answer. Any error is shown beside the form, which stays filled."""
    answer: dict[str, Any] = {"shows": None}
    problem, at_fault, status = None, None, 200
    try:
        answer = _answer(fleet) if query.values() else answer
    except FieldError as error:
        problem, at_fault, status = f"{LABELS[error.field]}: {error.problem}", error.field, 400
    except InputError as error:
        problem, status = str(error), 400
    except TooManyRequests as error:
        problem, status = error.description, 429
    page = render_template(
        "plan.html",
        asked=query.values(),
        choices=filters.choices(fleet),
        labels=LABELS,
        modules=MODULES,
        problem=problem,
        at_fault=at_fault,
        **answer,
    )
    return page, status


def _answer(fleet: Fleet) -> dict[str, Any]:
    request = _request(fleet)
    if not _AT_ONCE.acquire(blocking=False):
        raise TooManyRequests("Other plans are being worked out. Try again in a few seconds.")
    try:
        return _worked_out(fleet, request)
    finally:
        _AT_ONCE.release()


def _worked_out(fleet: Fleet, request: PlanRequest) -> dict[str, Any]:
    plan = planning.Plan(fleet, request)
    summary = plan.summary()
    rollout = Sorter(fleet, plan).rollout(rollout_text.MAX_FIXES) if is_rollout(request) else None
    return {
        "summary": summary,
        "status": plan_summary.status_of(summary),
        "counts": [(c, plan_summary.count_text(c, summary.hosts)) for c in summary.counts],
        "caveats": plan_summary.caveats(summary),
        "command": _command(request),
        "rollout": rollout,
        "rollout_text": rollout_text,
        "page_size": PAGE_SIZE,
        **(
            _branches(plan.hosts)
            if request.safe_drivers
            else {"no_change": plan_summary.no_change(summary), **_effects(plan)}
        ),
    }


def _request(fleet: Fleet) -> PlanRequest:
    query.only(*LABELS, "run", "branches", "last", "page")
    edit = Edit()
    for key in SINGLE_FIELDS:
        if value := _text(key):
            setattr(edit, key, value)
    if packages := _text("packages"):
        with errors_in_field("packages"):
            edit.MergeFrom(Edit(**vars(parse_text(packages.replace("\r\n", "\n")))))
    edit.environments.extend(filter(None, [_text("environment")]))
    return PlanRequest(
        selection=_selection(fleet), edit=edit, brief=True, safe_drivers=_asks_for_drivers(edit)
    )


def _text(key: str) -> str:
    with errors_in_field(key):
        return query.text(key).strip()


def _selection(fleet: Fleet) -> Selection:
    """Return the URL's Selection, trying each filter alone first to find the field at fault."""
    for key in _FILTERS:
        with errors_in_field(key):
            fleet.select(Filter(filters.selection(key)))
    return filters.selection(*_FILTERS)


def _asks_for_drivers(edit: Edit) -> bool:
    """Return True for the safe-driver search. Enter repeats the last query if the fields allow."""
    if query.text("branches"):
        return True
    if not query.text("run"):
        return not edit.ListFields() or (query.text("last") == "branches" and not edit.driver)
    if not edit.ListFields():
        raise InputError("Name a change, such as the driver 590, or ask for the safe drivers.")
    return False


def _effects(plan: planning.Plan) -> dict[str, Any]:
    grouped = planning.by_outcome(plan.hosts)
    page = query.paged([effect for group in grouped.values() for effect in group], PAGE_SIZE)
    rows = [row for own in plan.verdicts(page.rows) for row in formatting.group_alike(own)]
    return {"shows": "effects", "page": page, "rows": rows}


def _branches(hosts: list[HostResult]) -> dict[str, Any]:
    safe = [host.safe_branches for host in hosts]
    best, _ = nvidia.best_branch(safe)
    return {
        "shows": "branches",
        "best": plan_summary.best_branch_text(safe),
        "branches_text": plan_summary.branches_text,
        "page": query.paged(sorted(hosts, key=lambda host: best in host.safe_branches), PAGE_SIZE),
    }


def _command(request: PlanRequest) -> str:
    edit = request.edit
    flags = [(key.replace("_", "-"), getattr(edit, key)) for key in SINGLE_FIELDS]
    # No flag takes conda's packages, so the text goes in as a file.
    is_file = bool(edit.conda_packages or edit.constraints)
    flags += [("requirements", "-")] if is_file else [("package", line) for line in edit.packages]
    flags += [("environment", pattern) for pattern in edit.environments]
    flags += [(key, _text(key)) for key in _FILTERS]
    words = [word for flag, value in flags if value for word in (f"--{flag}", value)]
    words += ["--safe-drivers"] if request.safe_drivers and edit.ListFields() else []
    command = shlex.join(["gpufleet", "plan", *words])
    text = shlex.quote(_text("packages").replace("\r\n", "\n"))
    return f"printf '%s\\n' {text} | {command}" if is_file else command
