"""The files that describe a stack: JSON, a requirements file, or conda's environment.yml."""

from collections.abc import Sequence

from gpufleet._internal.inputs.text_files import name_of, read_text
from gpufleet_compat.described.text.lines import split_items
from gpufleet_compat.described.text.package_lines import PackageLines, StackText, parse_stack
from gpufleet_compat.described.text.structured import EXAMPLE
from gpufleet_proto.errors import InputError

LIST_PACKAGES = "List a package on each line, as `pip freeze` does."
DESCRIBE_STACK = f"Describe a stack like {EXAMPLE}."


def read_stack_file(path: str, if_empty: str = DESCRIBE_STACK) -> StackText:
    stack = parse_stack(read_text(path), name_of(path), path, read_text)
    if not (stack.keys or stack.lines):
        raise InputError(f"{name_of(path)} is empty, or holds only comments. {if_empty}")
    return stack


def package_lines(packages: Sequence[str], requirement_files: Sequence[str]) -> PackageLines:
    """Return the lines of -p and -r together."""
    lines = PackageLines()
    for text in packages:
        if not (items := list(filter(None, split_items("packages", text)))):
            raise InputError("-p names no package. Write it like -p tensorflow==2.18.1.")
        lines.packages += items
    for path in requirement_files:
        lines += read_stack_file(path, LIST_PACKAGES).only_packages()
    return lines
