"""Expands shell words, as far as that is possible without running anything."""

import os
import platform
import re
import shlex
import socket
from collections.abc import Callable
from fnmatch import fnmatchcase

from tree_sitter import Node

from gpufleet_agent.system import files
from gpufleet_agent.variables.state import MAX_VALUE_CHARACTERS, ShellState
from gpufleet_proto.variables import UNKNOWABLE

_MAX_MATCHES = 256
_EXPANSION = re.compile(r"\$\{(\w+|[-@*#])(:?[-+=]|##?|%%?|)(.*)\}", re.DOTALL)
# TensorFlow's install guide has users find cuDNN this way.
_PRINTS_MODULE_FILE = re.compile(
    r"import ([\w.]+)\s*;\s*print\(\s*\1\.(__file__|__path__\[0\])\s*\)"
)
# Lmod's profile reads its list of folders this way.
_WITHOUT_COMMENTS = re.compile(r"\s*sed 's/#\.\*\$?//'\s*")


def text_of(node: Node) -> str:
    return (node.text or b"").decode("utf-8", "replace")


class Words:
    def __init__(self, state: ShellState, find_module: Callable[[str], str | None]) -> None:
        self._state = state
        self._find_module = find_module

    def expand(self, node: Node | None) -> str:
        if node is None:
            return ""
        text = text_of(node)
        match node.type:
            case "word" | "number" | "extglob_pattern" | "test_operator" | "variable_name":
                return re.sub(r"\\(.)", r"\1", self._tilde(text))
            case "regex" if not re.search("[$`\"']", text):
                return text
            case "raw_string":
                return text[1:-1]
            case "string":
                return self._joined(node, node.start_byte + 1, node.end_byte - 1)
            case "string_content":
                return re.sub(r'\\([$"\\`])|\\\n', r"\1", text)
            case "concatenation" | "command_name":
                return self._joined(node, node.start_byte, node.end_byte)
            case "simple_expansion":
                return self._state.values.get(text.strip()[1:], "")
            case "expansion":
                return self._parameter(node)
            case "command_substitution":
                return self._output_of(node)
        return UNKNOWABLE

    def expand_all(self, nodes: list[Node]) -> list[str]:
        """Expand words, splitting unquoted ones and matching each `*` against the files."""
        words = []
        for node in nodes:
            word = self.expand(node)
            pieces = [word] if re.search("['\"]", text_of(node)) else word.split()
            for piece in pieces:
                words += _matching_paths(piece) or [piece]
        return words

    @property
    def home(self) -> str:
        return self._state.values.get("HOME", "")

    @property
    def folder(self) -> str:
        """The working directory."""
        return self._state.values.get("PWD", UNKNOWABLE)

    def absolute(self, path: str) -> str:
        joined = os.path.join(self.folder, path)
        return UNKNOWABLE if UNKNOWABLE in joined else os.path.normpath(joined)

    def _tilde(self, word: str) -> str:
        def home_of(match: re.Match[str]) -> str:
            return files.printable_path(os.path.expanduser(match[0])) if match[1] else self.home

        return re.sub(r"(?<![^:])~([\w.-]*)(?=/|:|$)", home_of, word)

    def _joined(self, node: Node, start: int, end: int) -> str:
        """Return the part of a node between two offsets, with its children expanded."""
        source, base = node.text or b"", node.start_byte
        result = ""
        for child in node.named_children:
            if child.start_byte >= start and len(result) <= MAX_VALUE_CHARACTERS:
                result += source[start - base : child.start_byte - base].decode("utf-8", "replace")
                # The parser includes leading whitespace in an expansion's node.
                blank = re.match(r"\s*(?=[$`])|", text_of(child))
                result += (blank[0] if blank else "") + self.expand(child)
                start = child.end_byte
        return result + source[start - base : end - base].decode("utf-8", "replace")

    def _parameter(self, node: Node) -> str:
        text = text_of(node).replace("BASH_SOURCE[0]", "BASH_SOURCE", 1)
        match = _EXPANSION.fullmatch(text.strip())
        if not match or (match[3] and not match[2]):
            return UNKNOWABLE
        name, operator, rest = match.groups()
        value = self._state.values.get(name)
        if not operator:
            return value or ""
        operand = self._joined(node, node.end_byte - 1 - len(rest.encode()), node.end_byte - 1)
        if operator[0] in "#%":
            return _trimmed(value or "", operator, operand)
        is_set = bool(value) if operator[0] == ":" else value is not None
        if operator[-1] == "+":
            return operand if is_set else ""
        return (value or "") if is_set else operand

    def _output_of(self, node: Node) -> str:
        commands = node.named_children
        if len(commands) == 1 and commands[0].type == "pipeline":
            first, *rest = commands[0].named_children
            words = self.expand_all(first.named_children)
            if len(words) == 2 and words[0] == "cat" and len(rest) == 1:
                if _WITHOUT_COMMENTS.fullmatch(text_of(rest[0])) and files.exists(words[1]):
                    return re.sub("#.*", "", files.read_text_or_empty(words[1])).rstrip("\n")
        if len(commands) != 1 or commands[0].type != "command":
            return UNKNOWABLE
        name = os.path.basename(self.expand(commands[0].child_by_field_name("name")))
        arguments = [self.expand(arg) for arg in commands[0].children_by_field_name("argument")]
        if any(UNKNOWABLE in argument or "*" in argument for argument in arguments):
            return UNKNOWABLE
        match [re.sub(r"^python[\d.]*$", "python", name), *(a for a in arguments if a != "--")]:
            case ["dirname", path]:
                return os.path.dirname(path.rstrip("/"))
            case ["realpath", path] | ["readlink", "-f", path] if path.startswith("/"):
                return files.printable_path(files.real_path(path))
            case ["readlink", path] if path.startswith("/"):
                is_link = files.fingerprint_of(path) != files.HIDDEN and os.path.islink(path)
                return files.printable_path(os.readlink(path)) if is_link else ""
            case ["echo", *words] if not "".join(words).startswith("-"):
                return " ".join(words)
            case ["uname", "-m"] | ["arch"]:
                return platform.machine()
            case ["uname"] | ["uname", "-s"]:
                return "Linux"
            case ["addto", *words] if words:
                return self._added_by_lmod(words)
            case ["pwd"]:
                return self.folder
            case ["hostname"]:
                return socket.gethostname()
            case ["python", "-c", code] if prints := _PRINTS_MODULE_FILE.fullmatch(code.strip()):
                if folder := self._find_module(prints[1]):
                    if prints[2] != "__file__":
                        return folder
                    if files.exists(f"{folder}/__init__.py"):
                        return f"{folder}/__init__.py"
        return UNKNOWABLE

    def _added_by_lmod(self, words: list[str]) -> str:
        appends = words[0] == "--append" and len(words) > 1
        name, *added = words[appends:]
        if any(word.startswith("-") for word in (name, *added)):
            return UNKNOWABLE
        kept = [
            old for old in self._state.values.get(name, "").split(":") if old not in ("", *added)
        ]
        return ":".join([*kept, *added] if appends else [*added, *kept])


def _matching_paths(pattern: str) -> list[str]:
    paths = ["/"] if pattern.startswith("/") and "*" in pattern else []
    for part in filter(None, pattern.split("/")):
        if "*" in part:
            listed = (path for folder in paths for path in files.paths_in(folder))
            paths = [path for path in listed if fnmatchcase(os.path.basename(path), part)]
        else:
            paths = [os.path.join(folder, part) for folder in paths]
        if len(paths) > _MAX_MATCHES:
            return [UNKNOWABLE]
    return list(filter(files.exists, paths))


def _trimmed(value: str, operator: str, pattern: str) -> str:
    if UNKNOWABLE in value + pattern or len(value) > 2048:
        return UNKNOWABLE
    cuts = range(len(value) + 1)
    if operator[0] == "#":
        kept = [value[cut:] for cut in cuts if fnmatchcase(value[:cut], pattern)]
    else:
        kept = [value[:cut] for cut in cuts if fnmatchcase(value[cut:], pattern)]
    return (min if len(operator) == 2 else max)(kept, key=len, default=value)


def unquoted(text: str) -> str:
    """Remove shell quoting from a value in a file such as /etc/environment."""
    try:
        return " ".join(shlex.split(text))
    except ValueError:
        return text
