"""JSON and YAML, read as strings, lists and maps, with no key lost and a bounded cost."""

import json
import re
from collections.abc import Iterable
from typing import Any

from gpufleet_proto.errors import InputError

EXAMPLE = '{"gpu": "RTX 3060", "packages": ["tensorflow==2.15.1"]}'
MAX_DEPTH = 10
MAX_YAML_VALUES = 12_000
MAX_LOCK_VALUES = 2_000_000

_TRAILING_COMMA = re.compile(r",(?=\s*[]}])")


def normalised_key(typed: str) -> str:
    return re.sub(r"[\s-]+", "_", typed.strip().lower())


def json_value(text: str, name: str) -> Any:
    try:
        return json.loads(
            _TRAILING_COMMA.sub("", text),
            # As a number, 12.10 would become 12.1.
            parse_float=str,
            parse_int=str,
            object_pairs_hook=lambda pairs: _without_repeats(pairs, name),
        )
    except RecursionError:
        raise _too_deep(name) from None
    except json.JSONDecodeError as error:
        raise InputError(f"{name} is not valid JSON: {error}. Write it like {EXAMPLE}.") from None


def yaml_mapping(text: str, name: str, max_values: int = MAX_YAML_VALUES) -> dict[str, Any]:
    import yaml

    def plain(node: yaml.Node | None) -> Any:
        if isinstance(node, yaml.MappingNode):
            return _without_repeats(((str(plain(k)), plain(v)) for k, v in node.value), name)
        if isinstance(node, yaml.SequenceNode):
            return [plain(item) for item in node.value]
        return node.value if node else None

    try:
        _refuse_if_costly(text, name, max_values)
        content = plain(yaml.compose(text, _loader(text)))
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{name} is neither a stack nor an environment.yml.")
    return content


def _loader(text: str) -> Any:
    """Return PyYAML's own loader, which words errors better, or libyaml's for a long text."""
    import yaml

    is_long = len(text) > 50_000
    return yaml.CBaseLoader if is_long and yaml.__with_libyaml__ else yaml.BaseLoader


def _refuse_if_costly(text: str, name: str, max_values: int) -> None:
    """Refuse deep or huge YAML, and aliases, a few of which can stand for millions of values."""
    import yaml

    depth = 0
    for count, event in enumerate(yaml.parse(text, _loader(text))):
        if isinstance(event, yaml.AliasEvent):
            raise InputError(f"{name} uses a YAML alias, which is not read. Write the value out.")
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _too_deep(name)
        if count > max_values:
            raise InputError(f"{name} has over {max_values:,} values. Is it the right file?")


def _too_deep(name: str) -> InputError:
    return InputError(f"{name} is nested over {MAX_DEPTH} levels deep. Is it the right file?")


def _without_repeats(pairs: Iterable[tuple[str, Any]], name: str) -> dict[str, Any]:
    content = {}
    for typed, value in pairs:
        if (key := normalised_key(typed)) in content:
            raise InputError(f"{name} gives '{typed[:80]}' twice. Keep one.")
        content[key] = value
    return content
