"""What every reader of text returns: lines that name packages, and a stack's other keys."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Edit, FindRequest

if TYPE_CHECKING:
    from gpufleet_compat.described.text.source import Source

# These start two kinds of line that pip lacks. As lines they reach the server with the rest, and
# a server that does not know them refuses them.
UNREAD = "not read: "
BASE_IMAGE = "base image: "


@dataclass
class PackageLines:
    """Requirements as they were written, one to a line. The fields are named as in the RPCs."""

    packages: list[str] = field(default_factory=list)
    conda_packages: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, request: Edit | FindRequest) -> "PackageLines":
        return cls([*request.packages], [*request.conda_packages], [*request.constraints])

    def __bool__(self) -> bool:
        return bool(self.packages or self.conda_packages or self.constraints)

    def __add__(self, other: "PackageLines") -> "PackageLines":
        return PackageLines(
            self.packages + other.packages,
            self.conda_packages + other.conda_packages,
            self.constraints + other.constraints,
        )

    def all(self) -> list[str]:
        return [*self.packages, *self.conda_packages, *self.constraints]

    def add_unread(self, what: str) -> None:
        """Name something that may install anything, so that the verdict cannot be `ok`."""
        plain = re.sub(r"(?<=://)[^/\s]*@", "", what[:2000])
        self.packages.append(UNREAD + " ".join(plain.split())[:200])

    @property
    def base_image(self) -> str:
        images = (line for line in self.packages if line.startswith(BASE_IMAGE))
        return next(images, "").removeprefix(BASE_IMAGE)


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
