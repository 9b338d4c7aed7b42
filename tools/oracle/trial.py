"""One case: compare, then mend it by the fixes as printed and by `fix`, and compare again."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tools.oracle.bench import AnyComparison, Bench, StepError
from tools.oracle.case import Case, Install

_MAX_FIXES = 3
_OTHER_SOURCE = re.compile(r"--index-url|\s-f http|\s-c (?!conda-forge)")
COLUMNS = ("case", "version", "the real run", "verdict", "files", "fixed as printed", "fix --yes")


@dataclass
class Result:
    case: str
    comparisons: list[AnyComparison] = field(default_factory=list)
    # Why the printed fixes went no further, where that is no fault.
    remark: str = ""
    after_fix_command: AnyComparison | None = None
    problems: list[str] = field(default_factory=list)

    def row(self) -> list[str]:
        if not self.comparisons:
            return [self.case, "-", "not run", "-", "-", "-", "-"]
        first, *later = self.comparisons
        return [
            self.case,
            first.version,
            first.run_in_words(),
            first.verdict_in_words(),
            first.files_agreeing(),
            "; then ".join(filter(None, [*map(_in_words, later), self.remark])) or "-",
            _in_words(self.after_fix_command) if self.after_fix_command else "-",
        ]


def _in_words(comparison: AnyComparison) -> str:
    verdict, files = comparison.verdict_in_words(), comparison.files_agreeing()
    return f"{comparison.run_in_words()} ({verdict}, {files})".replace(", -)", ")")


def try_case(bench: Bench, install: Install, case: Case, log: Callable[[str], None]) -> Result:
    result = Result(case.name)
    try:
        bench.prepare(case)
        _compare_and_fix(bench, install, case, result, log)
        if len(result.comparisons) > 1 and not result.remark:
            bench.prepare(case)
            _run_fix_command(bench, install, case, result)
    except StepError as error:
        result.problems.append(str(error))
    return result


def _compare_and_fix(
    bench: Bench, install: Install, case: Case, result: Result, log: Callable[[str], None]
) -> None:
    applied: list[list[str]] = []
    for fixes_left in range(_MAX_FIXES, -1, -1):
        comparison = bench.compare(install, case)
        result.comparisons.append(comparison)
        if problems := comparison.disagreements():
            result.problems += [f"after the fix, {text}" if applied else text for text in problems]
            log(comparison.log[-3000:])
        if not applied and comparison.works != case.works:
            result.problems.append(f"the case is not what it claims: {comparison.run_in_words()}")
        findings = comparison.findings
        fixes = [f["commands"] for f in findings if f["commands"]]
        if not findings:
            return
        if not fixes:
            result.remark = "advice with no command"
            return
        if any(_OTHER_SOURCE.search(command) for fix in fixes for command in fix):
            result.remark = "not run: needs another index or channel"
            return
        if not fixes_left or all(fix in applied for fix in fixes):
            result.problems.append(f"the fix did not help: {findings[0]['summary']}")
            return
        for fix in fixes:
            if fix not in applied:
                applied.append(fix)
                log("\n".join(f"  $ {command}" for command in fix))
                bench.run("\n".join([case.login, *fix]))


def _run_fix_command(bench: Bench, install: Install, case: Case, result: Result) -> None:
    bench.fix(case)
    comparison = result.after_fix_command = bench.compare(install, case)
    result.problems += [f"after fix --yes, {text}" for text in comparison.disagreements()]
    if not comparison.works:
        result.problems.append(f"one fix --yes was not enough: {comparison.run_in_words()}")
