"""What every reader of text returns: lines that name packages, and a stack's other keys."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_proto.errors import InputError

if TYPE_CHECKING:
    from gpufleet_compat.described.text.source import Source


@dataclass
class StackText:
    """A parsed text: its packages, and its other keys, such as gpu."""

    name: str
    lines: PackageLines = field(default_factory=PackageLines)
    keys: dict[str, Any] = field(default_factory=dict)
    # The keys of each GPU model in a report.
    gpus: list[dict[str, str]] = field(default_factory=list)
    # The GPUs in a report whose names are cut short, or not known.
    unknown_gpus: list[str] = field(default_factory=list)
    # A program printed it about a machine, so it is nothing to edit.
    is_report: bool = False
    # It is a stack's own keys, and no file that an installer reads.
    is_description: bool = False
    # The extras, groups, environments or stages that could be chosen.
    choices: list[str] = field(default_factory=list)
    # Sentences on how it was read.
    assumed: list[str] = field(default_factory=list)
    # Sentences on why a verdict of ok would not cover a report.
    doubts: list[str] = field(default_factory=list)
    source: "Source | None" = None

    def only_packages(self) -> PackageLines:
        if self.is_report and self.lines:
            return self.lines
        if self.is_report and self.keys:
            raise InputError(f"{self.name} describes a machine. Give it to gpufleet check --stack.")
        for key in self.keys:
            raise InputError(
                f"{self.name} gives '{key[:80]}', and only packages are read here. Take it out."
            )
        return self.lines
