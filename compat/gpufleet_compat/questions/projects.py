"""`find` and `plan` for packages that may come from a project's files."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from gpufleet_compat.described.requirements.lines import BASE_IMAGE, PackageLines
from gpufleet_compat.described.text.lines import split_items
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.questions import queries
from gpufleet_compat.questions.queries import Ask
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Edit, FindReply, FindRequest, Selection
from gpufleet_proto.verdicts_pb2 import Finding

if TYPE_CHECKING:
    from gpufleet_compat.what_if.project_edits import Machine


def typed(packages: Sequence[str]) -> list[StackText]:
    """Read the values of -p. It opens no file."""
    lines = PackageLines()
    for text in packages:
        if not (items := list(filter(None, split_items("packages", text)))):
            raise InputError("-p names no package. Write it like -p tensorflow==2.18.1.")
        lines.packages += items
    stack = StackText("-p", lines)
    stack.only_packages()
    return [stack] if packages else []


def joined(texts: Sequence[StackText]) -> PackageLines:
    return sum((text.lines for text in texts), PackageLines())


def find(ask: Ask, request: FindRequest, texts: Sequence[StackText]) -> FindReply:
    """Ask where the texts' packages run. If nowhere, the example's fix is an edit to the file."""

    def answer(stacks: Sequence[StackText]) -> FindReply:
        whole = FindRequest(**vars(joined(stacks)))
        whole.MergeFrom(request)
        reply: FindReply = ask("Find", whole)[0]
        return reply

    try:
        reply = answer(texts)
    except InputError as error:
        raise InputError(f"{error} {_edit_to_install(texts)}".strip()) from None
    reply.assumed.extend(sentence for text in texts for sentence in text.assumed)
    reply.doubts.extend(doubt for text in texts for doubt in text.doubts)
    if (
        not any(text.source for text in texts)
        or _runs_somewhere(reply)
        or not reply.example.findings
    ):
        return reply
    from gpufleet_compat.model.findings import Fix, unknown
    from gpufleet_compat.what_if.smallest_edit import offer_edit

    def remaining(edited: Sequence[StackText]) -> Sequence[Finding]:
        after = answer(edited)
        doubts = [unknown(doubt, fix=Fix("")) for doubt in after.doubts]
        if _runs_somewhere(after):
            return [*doubts, *(after.gpus[0].findings if after.gpus else ())]
        if after.example.status in ("", "unknown"):
            raise InputError("It is not known to run anywhere.")
        return [*doubts, *after.example.findings]

    offer_edit(texts, reply.example.findings, _machines(ask, request.selection), remaining)
    return reply


def _edit_to_install(texts: Sequence[StackText]) -> str:
    """Return the edit after which a project's packages go together on some GPU, or ""."""
    from gpufleet_compat.described.stack_verdicts import judge_stack
    from gpufleet_compat.what_if.smallest_edit import judge_with_edit

    if not any(text.source for text in texts):
        return ""
    with suppress(InputError):
        for verdict in judge_with_edit(texts, "linux", lambda new: judge_stack(new, {}, None)):
            for finding in verdict.findings:
                if any(step.action == "edit" for step in finding.steps):
                    return finding.fix
    return ""


def _runs_somewhere(reply: FindReply) -> bool:
    """Return whether the packages suit some GPU, even if it is not free now."""
    return bool(reply.total) or "busy" in reply.left_out


def _machines(ask: Ask, selection: Selection) -> "set[Machine]":
    from gpufleet_compat.host_gpu import capability_of
    from gpufleet_compat.what_if.project_edits import Machine

    return {
        Machine(host.system.os, capability, host.driver_version)
        for host in ask("ListHosts", selection)
        for capability in map(capability_of, host.gpus)
        if capability and host.driver_version and host.presence == "online"
    }


def plan(
    ask: Ask,
    selection: Selection,
    edit: Edit,
    texts: Sequence[StackText],
    safe_drivers: bool,
    limit: int = 0,
) -> queries.Plan:
    """Predict the effect of `edit` together with installing the texts' packages."""
    lines = joined(texts)
    assumed = [sentence for text in texts for sentence in text.assumed]
    if lines.base_image:
        assumed.append(f"Of the image {lines.base_image}, only the packages are installed.")
        lines.packages = [line for line in lines.packages if not line.startswith(BASE_IMAGE)]
    # Each environment keeps its Python.
    lines.constraints = [line for line in lines.constraints if not re.match("python[<>=~!]", line)]
    edit.MergeFrom(Edit(**vars(lines)))
    result = queries.plan(ask, selection, edit, safe_drivers, limit)
    result.summary.assumed.extend(assumed)
    return result
