"""Only a framework's own module names it. All other code reads its declared traits."""

import ast
from pathlib import Path

from gpufleet_compat.frameworks import FRAMEWORKS, framework_of

ROOT = Path(__file__).parents[3]
PACKAGES = ("compat/gpufleet_compat", "server/gpufleet_server")
# A log's signatures are data, which quote each framework.
EXEMPT = ("compat/gpufleet_compat/frameworks/", "compat/gpufleet_compat/logs/")

NAMES = {
    name
    for framework in FRAMEWORKS.values()
    for name in (framework.name, framework.title, *framework.aliases, *framework.companions)
}


def names_in(source: str) -> list[str]:
    """Return the string literals that are a framework's name, or a distribution's."""
    constants = (node.value for node in ast.walk(ast.parse(source)) if type(node) is ast.Constant)
    texts = (value.rstrip("=") for value in constants if isinstance(value, str))
    return [text for text in texts if text and (text in NAMES or framework_of(text))]


def test_no_framework_is_named_outside_its_own_module():
    files = (file for package in PACKAGES for file in (ROOT / package).rglob("*.py"))
    offenders = {
        path: names
        for file in files
        if not (path := file.relative_to(ROOT).as_posix()).startswith(EXEMPT)
        if (names := names_in(file.read_text("utf-8")))
    }
    assert not offenders, "Declare a trait on Framework, and read that instead."


def test_a_comparison_and_a_table_count_but_a_message_does_not():
    assert names_in('name == "torch" or name in {"jaxlib": 1}') == ["torch", "jaxlib"]
    assert not names_in('print("Write it like tensorflow==2.15.1.")')
