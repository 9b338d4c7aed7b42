"""Keeps the requirements that bear on whether a stack works."""

import re
from collections.abc import Iterable
from email.parser import HeaderParser

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tools.catalogue.wheel import Wheel

_RELEVANT = re.compile(
    r"numpy|protobuf|ml-dtypes|keras|nvidia-.+|cuda-toolkit|jax.*|triton|tensorflow-(intel|cpu)"
)


def of_wheel(wheel: Wheel, names: re.Pattern[str] = _RELEVANT) -> list[str]:
    metadata = HeaderParser().parsestr(wheel.text(r"[^/]+\.dist-info/METADATA"))
    return relevant(metadata.get_all("Requires-Dist", []), names)


def relevant(lines: Iterable[str], names: re.Pattern[str] = _RELEVANT) -> list[str]:
    kept = set()
    for line in lines:
        # The name is checked first, because old wheels hold lines that no longer parse.
        name = canonicalize_name(re.split(r"[^\w.-]", line, maxsplit=1)[0])
        if names.fullmatch(name):
            requirement = Requirement(line)
            requirement.name = name
            kept.add(str(requirement))
    return sorted(kept)
