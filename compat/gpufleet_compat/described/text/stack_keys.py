"""Reads a stack's own keys, and conda's environment.yml."""

from typing import Any

from gpufleet_compat.described.text.lines import requirement_lines, split_items
from gpufleet_compat.described.text.pip_lists import pip_lines
from gpufleet_compat.described.text.source import Source
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_proto.errors import InputError

# conda's build is judged by its version and build string, wherever it comes from or goes.
_CONDA_LABELS = ("name", "prefix", "channels", "platforms")


def read_keys(keys: dict[str, Any], source: Source) -> StackText:
    stack = StackText(source.name, keys=keys, is_description="dependencies" not in keys)
    packages = keys.pop("packages", None)
    pip = [] if packages is None else split_items("packages", packages)
    if "dependencies" in keys:
        pip += _take_conda_environment(stack)
    stack.lines += pip_lines(requirement_lines("\n".join(pip)), source)
    return stack


def _take_conda_environment(stack: StackText) -> list[str]:
    """Move an environment.yml's own keys into conda's lines, and return pip's."""
    malformed = InputError(
        f"In {stack.name}, 'dependencies' and 'pip' must be lists, with a '- ' before each package."
    )

    def items(value: object) -> list[Any]:
        if value != "" and not isinstance(value, list):
            raise malformed
        return list(value)

    pip = []
    for item in items(stack.keys.pop("dependencies")):
        if isinstance(item, str):
            stack.lines.conda_packages += filter(None, split_items("dependencies", [item]))
        elif isinstance(item, dict) and item.keys() == {"pip"}:
            pip += split_items("pip", items(item["pip"]))
        else:
            raise malformed
    for key in _CONDA_LABELS:
        stack.keys.pop(key, None)
    if stack.keys.pop("variables", None):
        stack.lines.conda_packages.append("variables:")
    return pip
