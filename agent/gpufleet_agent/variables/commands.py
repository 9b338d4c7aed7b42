"""Lists the commands that a shell script would start, running none of them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tree_sitter import Node

from gpufleet_agent.system import files
from gpufleet_agent.variables import sources
from gpufleet_agent.variables.shell import Shell, _Return
from gpufleet_agent.variables.state import ShellState
from gpufleet_agent.variables.words import text_of
from gpufleet_proto.variables import UNKNOWABLE

_ALL_ARGUMENTS = ("$@", "$*", "${@}", "${*}")


class Command(NamedTuple):
    """Any part of it may hold UNKNOWABLE."""

    words: Sequence[str]
    variables: Mapping[str, str]
    folder: str


def commands_in(code: str, start: Command) -> list[Command]:
    """Return the commands of a script. `start.words` are its name and its arguments."""
    values = {**start.variables, "PWD": start.folder, "BASH_VERSION": "5", "OSTYPE": "linux-gnu"}
    lister = _Lister(ShellState(values, set(start.variables)))
    lister.follow(code, *start.words)
    return lister.commands


class _Lister(Shell):
    def __init__(self, state: ShellState) -> None:
        super().__init__(state)
        self.commands: list[Command] = []
        self._arguments: list[str] = []
        conda = os.path.dirname(os.path.dirname(state.values.get("CONDA_EXE", "")))
        self._conda_base = conda or state.values.get("MAMBA_ROOT_PREFIX") or UNKNOWABLE

    def follow(self, code: str, name: str, *arguments: str) -> None:
        self._set_arguments(arguments)
        self._call(self._parse(code), name, {"0": name, "BASH_SOURCE": name})

    def _set_arguments(self, arguments: Sequence[str]) -> None:
        self._arguments = list(arguments)
        padded = [*arguments, *[""] * 9]
        self.state.values |= {str(position): padded[position - 1] for position in range(1, 10)}
        self.state.values["#"] = str(len(arguments))

    def _run(self, node: Node) -> bool | None:
        if node.type in ("pipeline", "subshell"):
            before = self.state.copy()
            with suppress(_Return):
                self._run_all(node.named_children)
            self.state.values, self.state.exported = before.values, before.exported
            return None
        if node.type in ("while_statement", "c_style_for_statement"):
            with self._conditional(None):
                self._run_all(node.named_children)
            return None
        return super()._run(node)

    def _command(self, node: Node) -> bool | None:
        words = []
        for part in (
            *node.children_by_field_name("name"),
            *node.children_by_field_name("argument"),
        ):
            is_all = text_of(part).strip('"') in _ALL_ARGUMENTS
            words += self._arguments if is_all else self._words.expand_all([part])
        search_path, count = self.state.values.get("PATH", ""), len(self.commands)
        outcome = super()._command(node)
        match words:
            case ["conda" | "mamba" | "micromamba" | "." | "source", "activate", *_]:
                self._activate(self.state.values.get("CONDA_PREFIX", UNKNOWABLE), node)
            case ["." | "source", script] if script.endswith("bin/activate"):
                del self.commands[count:]
                # uv's script finds its own folder in ways that cannot be followed.
                prefix = self._words.absolute(script).removesuffix("/bin/activate")
                is_lost = self.state.values.get("PATH", "").startswith(UNKNOWABLE)
                if is_lost and self._certain and files.is_file(f"{prefix}/pyvenv.cfg"):
                    self.state.export(
                        {"PATH": f"{prefix}/bin:{search_path}", "VIRTUAL_ENV": prefix}
                    )
            case ["shift", *places]:
                is_plain = self._certain and not places
                self._set_arguments(self._arguments[1:] if is_plain else [UNKNOWABLE] * 9)
            case [name, *_] if name not in self.functions:
                self._note(words, node)
        return outcome

    def _note(self, words: list[str], node: Node) -> None:
        values = self.state.values
        variables = {name: values[name] for name in self.state.exported if name in values}
        for child in node.named_children:
            if child.type == "variable_assignment":
                name, value = (child.child_by_field_name(field) for field in ("name", "value"))
                variables[self._words.expand(name)] = self._words.expand(value)
        started = words[1:] if words[0] in ("exec", "time") else words
        if started:
            self.commands.append(Command(started, variables, self._words.folder))
            if words[0] == "exec" and self._certain:
                raise _Return

    def _activate(self, prefix: str, node: Node) -> None:
        self._assign("PATH", f"{prefix}/bin:{self.state.values.get('PATH', '')}", node)
        for path in sources.conda_variable_files(prefix):
            self.state.export(sources.saved_variables(path))
        for path in sources.conda_scripts(prefix):
            self.source(path)
