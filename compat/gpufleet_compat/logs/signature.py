"""A signature: the patterns of one message, and its diagnosis."""

from collections.abc import Callable
from dataclasses import dataclass

from gpufleet_compat.logs.context import Context, capability_in
from gpufleet_compat.logs.matches import LogMatch, latest_values
from gpufleet_compat.logs.patterns import expand_patterns
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.status import Cause, Status

# What can hide a GPU from a framework, and what can make a visible GPU fail.
HIDES_GPU: tuple[Cause, ...] = (
    "driver-drops-gpu",
    "driver-mismatch",
    "driver-too-old",
    "driver-missing",
    "driver-stuck",
    "gpu-too-old",
    "cuda-missing",
    "cudnn-missing",
    "no-gpu",
    "cpu-build",
)
FAILS_ON_GPU: tuple[Cause, ...] = (
    "driver-mismatch",
    "driver-too-old",
    "driver-stuck",
    "gpu-too-old",
    "gpu-too-new",
    "cudnn-too-old",
    "cudnn-mismatch",
    "cuda-missing",
    "cudnn-missing",
    "cuda-compiler",
)


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    summary: str
    fix: Fix
    # "unknown" marks the likeliest cause of a message that has several.
    status: Status = "broken"


@dataclass(frozen=True)
class MatchedLog:
    """One signature's matches, and the context from the rest of the log."""

    matches: list[LogMatch]
    context: Context

    @property
    def values(self) -> dict[str, str]:
        return latest_values(self.matches)

    @property
    def capability(self) -> str | None:
        """The compute capability that the message names, or else the one in the context."""
        return capability_in(self.values) or self.context.capability

    def every(self, name: str) -> list[str]:
        return list(dict.fromkeys(m.values[name] for m in self.matches if name in m.values))


class Signature:
    def __init__(
        self,
        diagnosis: Diagnosis | Callable[[MatchedLog], Diagnosis | None],
        *patterns: str,
        fatal: bool = False,
        explained_by: tuple[Cause, ...] = (),
        hides_gpu: bool = False,
    ) -> None:
        self._diagnosis, self.patterns = diagnosis, expand_patterns(*patterns)
        # The message stops a program, even where the log shows no traceback around it.
        self.fatal = fatal
        # The message is a mere symptom when the log shows one of these causes.
        self.explained_by = explained_by
        # The message claims that no GPU can be used, so a GPU in use afterwards refutes it.
        self.hides_gpu = hides_gpu

    def diagnose(self, log: MatchedLog) -> Diagnosis | None:
        return self._diagnosis if isinstance(self._diagnosis, Diagnosis) else self._diagnosis(log)


def not_stack(summary: str, advice: str = "Nothing needs doing.", *commands: str) -> Diagnosis:
    return Diagnosis("not-stack", summary, Fix(advice, commands), "ok")


def set_variable(log: MatchedLog, name: str, value: str) -> str:
    return f"{'set' if log.context.os == 'windows' else 'export'} {name}={value}"
