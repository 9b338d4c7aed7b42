"""Compares all of an environment's verdicts with whether a few lines of Python work in it."""

import json
from dataclasses import dataclass
from typing import Any

from gpufleet_compat.model.status import rank
from tools.oracle.case import Case


@dataclass(frozen=True)
class ProbeComparison:
    case: Case
    verdicts: list[dict[str, Any]]
    works: bool
    log: str

    @property
    def version(self) -> str:
        return ", ".join(f"{v['framework']} {v['version']}" for v in self.verdicts if v["version"])

    @property
    def findings(self) -> list[dict[str, Any]]:
        """What is wrong. A package that is on the CPU by design needs no fix."""
        findings = (finding for verdict in self.verdicts for finding in verdict["findings"])
        return [finding for finding in findings if finding["status"] not in ("ok", "cpu-only")]

    def disagreements(self) -> list[str]:
        faults = [f for f in self.findings if f["status"] in ("broken", "degraded")]
        if self.works:
            return [f"it works, and the verdict says: {f['summary']}" for f in faults]
        if not faults or self.case.blames not in json.dumps(faults):
            last_line = self.log.strip().rpartition("\n")[2]
            return [f"no finding names {self.case.blames or 'a fault'}; the run shows: {last_line}"]
        return []

    def run_in_words(self) -> str:
        return "works" if self.works else "fails"

    def files_agreeing(self) -> str:
        return "-"

    def verdict_in_words(self) -> str:
        status = min((verdict["status"] for verdict in self.verdicts), key=rank)
        causes = dict.fromkeys(finding["cause"] for finding in self.findings)
        return f"{status}: {', '.join(causes)}".removesuffix(": ")
