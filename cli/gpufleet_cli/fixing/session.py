"""One run of `fix` or `fix --undo`: what is offered, done and found afterwards."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from gpufleet_cli.fixing import actions, guards, programs, undo
from gpufleet_cli.fixing.programs import StepError
from gpufleet_cli.fixing.undo import Backup
from gpufleet_cli.render.fix import FixReport, FixView
from gpufleet_compat.fixes import quoting
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.model.launches import os_of
from gpufleet_compat.what_if.whole_fix import whole_fix
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_proto.verdicts_pb2 import Step

# What a new package needs is known only once it is there, so more steps may follow.
_MAX_ROUNDS = 4


@dataclass
class Session:
    path: str
    # Reads this machine, with the environment at `path` alone.
    read: Callable[[], Snapshot]
    view: FixView
    agrees: Callable[[str], bool]

    def fix(self, snapshot: Snapshot) -> FixReport:
        guards.require_own(self.path)
        report = FixReport(self.path, "nothing-to-do")
        backup = None
        with ExitStack() as stack:
            for _ in range(_MAX_ROUNDS):
                environment, steps = self._offer(snapshot, report)
                if not steps:
                    break
                actions.require_possible(environment, steps)
                guards.require_idle(self.path)
                if not self.agrees("Go ahead?"):
                    report.outcome = "changed" if backup else "not-agreed"
                    break
                # The question may have waited for hours.
                guards.require_idle(self.path)
                written = actions.files_written(environment, steps)
                backup = backup or stack.enter_context(self._backed_up(written, report))
                backup.add_copies(written)
                if not self._take(environment, steps, backup, report):
                    break
                self.view.progress("Checking again.")
                snapshot = self.read()
        if report.outcome in ("failed", "interrupted") and report.undo:
            snapshot = self.read()
        return self._with_verdicts(report, snapshot)

    def undo(self, *, force: bool) -> FixReport:
        guards.require_own(self.path)
        backup = Backup.latest(self.path)
        if not backup:
            raise InputError(f"No fix of {self.path} is kept, so there is nothing to undo.")
        guards.require_idle(self.path)
        if not force and (changed := backup.changed_since()):
            raise InputError(
                f"{changed[0]} has changed since the fix ({len(changed)} in all), and going back "
                "would lose that. Add --force to go back all the same."
            )
        report = FixReport(self.path, "not-agreed")
        report.added, report.removed = backup.changed_packages()
        self.view.offer_undo(report)
        if self.agrees("Go back?"):
            guards.require_idle(self.path)
            with guards.only_one_fix(backup.folder.parent):
                lost = backup.restore()
            report.outcome = "failed" if lost else "undone"
            if lost:
                report.error = (
                    f"All is back but {lost[0]} ({len(lost)} in all), which an installer wrote "
                    "into. Install its package again."
                )
        else:
            report.added, report.removed = [], []
        return self._with_verdicts(report, self.read())

    def _offer(self, snapshot: Snapshot, report: FixReport) -> tuple[Environment, list[Step]]:
        """Work out the next steps, and show them."""
        if not snapshot.environments:
            return Environment(), []
        environment = programs.with_available_installer(snapshot.environments[0])
        whole = whole_fix(snapshot, environment)
        steps = list(whole.fix.steps)
        report.error = whole.obstacle or None
        if steps and environment.kind == "system":
            report.error = "It is the system's Python, which only its admin should change."
        # Steps that have not helped would not help a second time.
        if report.error or all(step in report.steps for step in steps):
            if whole.left + whole.mended and not report.steps:
                report.outcome = "no-fix"
            return environment, []
        lines = [line for step in steps for line in actions.lines(environment, step)]
        report.steps += steps
        report.commands += lines
        self.view.offer(whole, lines)
        return environment, steps

    @contextmanager
    def _backed_up(self, written: Sequence[str], report: FixReport) -> Iterator[Backup]:
        with guards.only_one_fix(Path(self.path, undo.FOLDER)), _interruptible():
            self.view.progress("Keeping what is there, for --undo.")
            # One that was killed has not yet been compared with what it left.
            if earlier := Backup.latest(self.path):
                earlier.settle()
            backup = Backup.take(self.path, written)
            try:
                yield backup
            except (KeyboardInterrupt, click.Abort):
                report.outcome = "interrupted"
            except InputError as error:
                # A refusal in a later round must still say what the earlier ones did.
                report.outcome, report.error = "failed", str(error)
            finally:
                backup.settle()
            report.removed, report.added = backup.changed_packages()
            if backup.after:
                words = ["gpufleet", "fix", "--undo", self.path]
                line = quoting.line(os_of(Environment(path=self.path)), words)
                report.undo = line if quoting.is_safe(line) else "gpufleet fix --undo PATH"

    def _take(
        self, environment: Environment, steps: Sequence[Step], backup: Backup, report: FixReport
    ) -> bool:
        """Resolve the steps and carry them out. Return whether all were."""
        doing = "The installer could not resolve the steps"
        try:
            if any(step.packages for step in steps):
                self.view.progress("Letting the installer resolve.")
            actions.resolve(environment, steps, backup)
            for step in steps:
                number = f"{report.steps_done + 1} of {len(report.steps)}"
                doing = f"Step {number} failed"
                self.view.progress(f"Step {number}: {'; '.join(actions.lines(environment, step))}")
                actions.carry_out(environment, step)
                report.steps_done += 1
        except StepError as error:
            report.outcome, report.error = "failed", f"{doing}:\n{error}"
            return False
        report.outcome = "changed"
        return True

    def _with_verdicts(self, report: FixReport, snapshot: Snapshot) -> FixReport:
        report.verdicts = [verdict for verdict in judge(snapshot) if verdict.environment]
        findings = (finding for verdict in report.verdicts for finding in verdict.findings)
        report.for_admin = list(
            dict.fromkeys(
                line
                for finding in findings
                for line in finding.commands
                if line.startswith("sudo ") or any(s.action == "admin" for s in finding.steps)
            )
        )
        return report


@contextmanager
def _interruptible() -> Iterator[None]:
    """Take `kill` and a closed terminal as Ctrl-C, so that the installer is stopped too."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # Under nohup, a hang-up is to be ignored.
    heeded = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in heeded:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in heeded:
            signal.signal(number, signal.SIG_DFL)
