"""A signature: the patterns of one message, and its diagnosis."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gpufleet_compat.logs.addons import addon_in
from gpufleet_compat.logs.context import Context, capability_in
from gpufleet_compat.logs.matches import LogMatch, latest_values
from gpufleet_compat.logs.patterns import expand_patterns
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.status import Cause, Status

DRIVER_FAULTS: tuple[Cause, ...] = (
    "driver-drops-gpu",
    "driver-mismatch",
    "driver-too-old",
    "driver-missing",
    "driver-stuck",
    "container-runtime",
    "no-gpu",
)
# What can hide a GPU from a framework, and what can make a visible GPU fail.
HIDES_GPU: tuple[Cause, ...] = (
    *DRIVER_FAULTS,
    "gpu-too-old",
    "cuda-missing",
    "cudnn-missing",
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
class LoggedStack:
    """What a log shows of the stack that printed it."""

    framework: str
    os: str
    python: str | None
    capability: str | None
    driver: str | None
    # Requirements for the versions that it names. Without any, the next three pick a build.
    packages: tuple[str, ...]
    built_for_cuda: str | None
    built_for_cudnn: str | None = None
    targets: tuple[str, ...] = ()
    loaded_cudnn: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    summary: str
    fix: Fix
    # "unknown" marks the likeliest cause of a message that has several.
    status: Status = "broken"
    # Where the message names no add-on, the traceback may.
    distribution: str | None = None
    # If `judge` finds the same cause in this stack, its fix replaces `fix`.
    stack: LoggedStack | None = None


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

    @property
    def addon(self) -> str | None:
        return next(filter(None, (addon_in(match.lead) for match in self.matches)), None)

    def stack(self, **shown: Any) -> LoggedStack | None:
        """Return the framework's stack, with the fields that the message itself gives."""
        context = self.context
        if not context.framework or self.addon:
            return None
        pythons = re.findall(r"python(3)\.?(\d\d?)[/\\]", self.matches[-1].lead)
        stack = LoggedStack(
            context.framework,
            context.os,
            ".".join(pythons[-1]) if pythons else None,
            self.capability,
            context.driver,
            (f"{context.framework}=={context.release}",) if context.release else (),
            context.cuda,
        )
        return replace(stack, **shown)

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


def fault(
    cause: Cause, summary: str, advice: str, *commands: str, of: str | None = None
) -> Diagnosis:
    """Return a definite diagnosis. `of` names the add-on that it is about."""
    return Diagnosis(cause, summary, Fix(advice, commands), distribution=of)


def likely(cause: Cause, summary: str, advice: str = "") -> Diagnosis:
    """Return the likeliest cause of a message that has several."""
    advice = f"{advice} Checking the environment itself tells these apart.".lstrip()
    return Diagnosis(cause, summary, Fix(advice, ("gpufleet check",)), "unknown")


def set_variable(log: MatchedLog, name: str, value: str) -> str:
    return f"{'set' if log.context.os == 'windows' else 'export'} {name}={value}"
