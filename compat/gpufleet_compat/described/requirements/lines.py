"""Requirements as lines of text, before they are parsed. It keeps its imports light."""

import re
import unicodedata
from dataclasses import dataclass, field

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Edit, FindRequest

MAX_CHARACTERS = 2000
HASH = re.compile(r"(?<=\s)--hash[= ]\S+")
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


def text_of(key: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"'{key}' must be one piece of text, such as \"none\".")
    # Text copied from a terminal may be coloured, and an Asian keyboard types wide letters.
    plain = HASH.sub("", re.sub(r"\x1b\[[\d;]*m|[®™]", "", str(value))).strip()
    if len(plain) > MAX_CHARACTERS:
        raise InputError(
            f"'{plain[:40]}...' is longer than {MAX_CHARACTERS:,} characters. "
            "Put each item on a line of its own."
        )
    return unicodedata.normalize("NFKC", plain).strip()
