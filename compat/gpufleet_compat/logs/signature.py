"""What a signature is: the wordings of one message, and what they mean."""

from collections.abc import Callable
from dataclasses import dataclass

from gpufleet_compat.logs.context import Context, capability_in
from gpufleet_compat.logs.matches import LogMatch
from gpufleet_compat.logs.patterns import spellings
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
    # "unknown" marks the likeliest reading of a message that has several.
    status: Status = "broken"


@dataclass(frozen=True)
class MatchedLog:
    """One signature's sightings, and what the rest of the log adds."""

    sightings: list[LogMatch]
    context: Context

    @property
    def values(self) -> dict[str, str]:
        """The latest value of each name."""
        return {name: value for s in self.sightings for name, value in s.values.items()}

    @property
    def capability(self) -> str | None:
        """That which the message names, or else the rest of the log."""
        return capability_in(self.values) or self.context.capability

    def every(self, name: str) -> list[str]:
        return list(dict.fromkeys(s.values[name] for s in self.sightings if name in s.values))


class Signature:
    def __init__(
        self,
        diagnosis: Diagnosis | Callable[[MatchedLog], Diagnosis | None],
        *wordings: str,
        fatal: bool = False,
        explained_by: tuple[Cause, ...] = (),
        hides_gpu: bool = False,
    ) -> None:
        self._diagnosis, self.wordings = diagnosis, spellings(*wordings)
        # The message stops a program, even where the log shows no traceback around it.
        self.fatal = fatal
        # The message is a mere symptom when the log shows one of these causes.
        self.explained_by = explained_by
        # The message claims that no GPU can be used, so a GPU in use afterwards refutes it.
        self.hides_gpu = hides_gpu

    def diagnose(self, seen: MatchedLog) -> Diagnosis | None:
        return self._diagnosis if isinstance(self._diagnosis, Diagnosis) else self._diagnosis(seen)


def not_stack(summary: str, advice: str = "Nothing needs doing.", *commands: str) -> Diagnosis:
    return Diagnosis("not-stack", summary, Fix(advice, commands), "ok")


def set_variable(seen: MatchedLog, name: str, value: str) -> str:
    return f"{'set' if seen.context.os == 'windows' else 'export'} {name}={value}"
