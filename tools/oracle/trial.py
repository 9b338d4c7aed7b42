"""One case: compare, apply the fixes as printed, and compare again."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tools.oracle.bench import Bench, StepError
from tools.oracle.cases import Case, Install
from tools.oracle.comparison import Comparison

_MAX_FIXES = 3
_OTHER_SOURCE = re.compile(r"--index-url|\s-f http|\s-c (?!conda-forge)")
COLUMNS = ("case", "version", "the real framework", "verdict", "files", "after the fix")


@dataclass
class Result:
    case: str
    comparisons: list[Comparison] = field(default_factory=list)
    # Why the fixes went no further, where that is no fault.
    remark: str = ""
    problems: list[str] = field(default_factory=list)

    def row(self) -> list[str]:
        if not self.comparisons:
            return [self.case, "-", "not run", "-", "-", "-"]
        first, *later = self.comparisons
        after = [f"{c.observed} ({c.verdict_in_words()}, {c.files_agreeing()})" for c in later]
        return [
            self.case,
            first.verdict["version"],
            str(first.observed),
            first.verdict_in_words(),
            first.files_agreeing(),
            "; then ".join(filter(None, [*after, self.remark])) or "-",
        ]


def try_case(bench: Bench, install: Install, case: Case, log: Callable[[str], None]) -> Result:
    result = Result(case.name)
    try:
        bench.prepare(case)
        _compare_and_fix(bench, install, case, result, log)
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
            log(comparison.observed.log[-3000:])
        if not applied and bool(comparison.observed.causes) == case.works:
            result.problems.append(f"the case is not what it claims to be: {comparison.observed}")
        findings = [f for f in comparison.verdict["findings"] if f["status"] != "ok"]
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
