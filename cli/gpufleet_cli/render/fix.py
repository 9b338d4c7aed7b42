"""Prints what `fix` offers, how far it is, and what came of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import click

from gpufleet_cli.render.console import Printer, plain
from gpufleet_cli.render.output import print_json
from gpufleet_cli.render.verdicts import verdict_details, verdict_table
from gpufleet_compat.what_if.whole_fix import WholeFix
from gpufleet_proto.text import printable
from gpufleet_proto.verdicts_pb2 import Step, Verdict

_OUTCOMES = {
    "nothing-to-do": "There is nothing that gpufleet can fix.",
    "no-fix": "gpufleet has no steps that would mend this, and changed nothing.",
    "not-agreed": "Nothing was changed. To go ahead without being asked, add --yes.",
    "undone": "It is as it was before the fix.",
    "interrupted": "Interrupted.",
}


@dataclass
class FixReport:
    environment: str
    # "changed", "failed", or a key of _OUTCOMES.
    outcome: str
    # All that were offered, and how many of them were carried out.
    steps: list[Step] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    steps_done: int = 0
    # Packages, each with its version.
    removed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    error: str | None = None
    for_admin: list[str] = field(default_factory=list)
    # The command that goes back, if anything was changed.
    undo: str | None = None
    # As it is now.
    verdicts: list[Verdict] = field(default_factory=list)


class FixView:
    """With --json, standard output gets the report alone, and the rest goes to standard error."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json

    def offer(self, whole: WholeFix, lines: Sequence[str]) -> None:
        self._list("To mend", [finding.summary for finding in whole.mended])
        self._list("Steps", [whole.fix.advice, *(f"  {line}" for line in lines)])
        self._list("This will stay", [finding.summary for finding in whole.left])

    def offer_undo(self, report: FixReport) -> None:
        self._list("To remove", report.removed)
        self._list("To bring back", report.added)
        self._say("Every file, link and project file that the fix changed is put back.")

    def progress(self, text: str) -> None:
        click.secho(printable(text), err=True, bold=True)

    def result(self, report: FixReport) -> None:
        if self._as_json:
            print_json(**vars(report))
            return
        out = Printer()
        if report.outcome != "not-agreed" and report.verdicts:
            out.line()
            verdict_table(out, report.verdicts)
            verdict_details(out, report.verdicts)
        out.line()
        if report.undo:
            self._list("Removed", report.removed)
            self._list("Added", report.added)
        self._list("For the admin, as it needs root", report.for_admin)
        for line in (report.error or "").splitlines():
            out.line(plain(line, "red"))
        if report.outcome == "nothing-to-do" and {v.status for v in report.verdicts} == {"ok"}:
            out.line("Nothing needs fixing.")
        elif text := _OUTCOMES.get(report.outcome):
            out.line(text)
        if report.steps and report.outcome in ("failed", "interrupted"):
            done = f"{report.steps_done} of {len(report.steps)} steps were done"
            out.line(
                f"{done}, and it is as shown above." if report.undo else "Nothing was changed."
            )
        if any(step.action in ("set", "prepend") for step in report.steps[: report.steps_done]):
            out.line("Activate the environment again, so that it gets its new variables.")
        if report.undo:
            out.line("To go back:")
            out.command(report.undo, indent=2)

    def _list(self, title: str, lines: Sequence[str]) -> None:
        if lines:
            self._say(f"{title}:", bold=True)
        for line in dict.fromkeys(lines):
            self._say(f"  {line}")

    def _say(self, line: str, *, bold: bool = False) -> None:
        click.secho(printable(line), err=self._as_json, bold=bold or None)
