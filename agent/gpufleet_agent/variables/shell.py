"""Follows a shell script's effect on its variables, running none of its commands."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from gpufleet_agent.locators.conda import conda_environments
from gpufleet_agent.system import files
from gpufleet_agent.variables import conditions
from gpufleet_agent.variables.modules import command as modules
from gpufleet_agent.variables.modules.script import NotUnderstoodError
from gpufleet_agent.variables.state import ShellState
from gpufleet_agent.variables.words import Words, text_of
from gpufleet_proto.variables import UNKNOWABLE

MAX_SCRIPT_BYTES = 256 << 10
MAX_STEPS = 20_000
MAX_DEPTH = 8

# Code that cannot be followed raises a doubt only if it matches this.
MENTIONS_LIBRARIES = re.compile(
    r"LD_LIBRARY_PATH|LD_PRELOAD|\b(?:module|ml|spack)\s+(?:load|add|restore)\b"
    r"|\bmodule\s+(?:use|unuse|unload|rm|swap|switch|purge|reset)\b|(?m:^[ \t]*ml[ \t])|MODULEPATH"
)
_MAY_SET_LIBRARIES = re.compile(rf"{MENTIONS_LIBRARIES.pattern}|(?:^|\s)(?:source|\.)\s")
_LARGE_SCRIPT_BYTES = 12 << 10
# Start-up hooks that nearly every home has, and that leave the library path alone.
_HARMLESS = re.compile(
    r"conda|mamba|pyenv|rbenv|nodenv|dircolors|lesspipe|ssh-agent|keychain|direnv|starship|zoxide"
    r"|atuin|fzf|brew|locale|complet|oh-my-|p10k|nvm|thefuck|sdkman|byobu|gcloud|virtualenvwrapper"
    r"|\b(?:fnm|jenv|goenv|plenv|mise|asdf|opam|luarocks|mcfly|gpg-agent|local::lib)\b"
    r"|dbus-launch|keyring",
    re.IGNORECASE,
)
_BARE_VARIABLE = re.compile(r"(?<![\\$])\$([A-Za-z_]\w*|\d)", re.ASCII)
_TILDE_IN_TEST = re.compile(r"((?:\[|\s-[a-zA-Z]|\s[=!]?=)[ \t]+)(~[\w.-]*)(?=[/\s])")
_CONTINUED = re.compile(r"^(?:[^#\n]*\\\n)+.*", re.MULTILINE)
_CONDA_HOOK = re.compile(
    r"""^[^#\n]*?[('"](/[^'"\n]{1,500})/bin/conda['" ]+shell\.""", re.MULTILINE
)
_MODULE_NAME = re.compile(r"(?!(?:load|add)$)\w[\w.+@/-]{0,60}")
_NO_EFFECT = ("comment", "pipeline", "heredoc_body")


class _Return(Exception):
    """Leaves the function or script."""


class Shell:
    def __init__(
        self,
        state: ShellState,
        find_module: Callable[[str], str | None] = lambda _name: None,
        functions: Mapping[str, Node] | None = None,
    ) -> None:
        self.state = state
        self.functions = dict(functions or {})
        self.sourced: set[str] = set()
        self._words = Words(state, find_module)
        self._parser = Parser(Language(tree_sitter_bash.language()))
        self._pushed_folders: list[str] = []
        self._exports_all = False
        self._scripts: list[str] = []
        self._conda_base = UNKNOWABLE
        self._certain = True
        self._steps = 0

    def source(self, path: str) -> None:
        if modules.set_up(self.state, path):
            return
        try:
            script = files.read_text(path, MAX_SCRIPT_BYTES)
        except OSError as error:
            self.state.lose_track(f"{files.reason(error)}, so its effect is not known")
            return
        if script is None:
            return
        self.sourced.add(path)
        is_nested_and_large = self._scripts and len(script) > _LARGE_SCRIPT_BYTES
        if is_nested_and_large and not MENTIONS_LIBRARIES.search(script):
            return
        # conda's start-up hook activates its base.
        if hook := _CONDA_HOOK.search(script):
            self._conda_base = self.state.values["CONDA_PREFIX"] = hook[1]
        try:
            self._call(self._parse(script), path, {"BASH_SOURCE": path})
        except RecursionError:
            self.state.lose_track(f"{path} nests too deeply to follow")

    def _parse(self, code: str) -> Node:
        """Parse a script, first rewriting what the grammar would split: $A:$B, continued lines."""
        # Joined lines are replaced by empty ones, to keep the line numbers.
        code = _CONTINUED.sub(lambda m: m[0].replace("\\\n", "") + "\n" * m[0].count("\n"), code)
        # In a test, the grammar would read a tilde as the arithmetic operator.
        code = _TILDE_IN_TEST.sub(r"\1$(echo \2)", code)
        return self._parser.parse(_BARE_VARIABLE.sub(r"${\1}", code).encode()).root_node

    def _call(self, body: Node, script: str, scoped: dict[str, str]) -> None:
        if len(self._scripts) >= MAX_DEPTH:
            if _MAY_SET_LIBRARIES.search(text_of(body)):
                self.state.lose_track(f"{script} nests too deeply to follow")
            return
        outer = {name: self.state.values.get(name, "") for name in scoped}
        self.state.values.update(scoped)
        self._scripts.append(script)
        try:
            self._run(body)
        except _Return:
            pass
        finally:
            self._scripts.pop()
            self.state.values.update(outer)

    def _where(self, node: Node) -> str:
        return f"line {node.start_point.row + 1} of {self._scripts[-1]}"

    @contextmanager
    def _conditional(self, condition: bool | None) -> Iterator[None]:
        outer, self._certain = self._certain, self._certain and condition is not None
        try:
            yield
        finally:
            self._certain = outer

    def _run_all(self, nodes: list[Node]) -> bool | None:
        outcome: bool | None = True
        for node in nodes:
            outcome = self._run(node)
        return outcome

    def _run(self, node: Node) -> bool | None:
        """Interpret a node. Return whether it succeeds, or None if that is unknown."""
        self._steps += 1
        if self._steps == MAX_STEPS:
            self.state.lose_track(f"{self._scripts[0]} is too long to follow")
        if self._steps >= MAX_STEPS or node.type in _NO_EFFECT:
            return None
        match node.type:
            case "program" | "compound_statement" | "do_group" | "variable_assignments":
                return self._run_all(node.named_children)
            case "subshell":
                return self._subshell(node)
            case "redirected_statement":
                return self._run_all(node.children_by_field_name("body"))
            case "negated_command":
                return conditions.negated(self._run_all(node.named_children))
            case "test_command":
                return conditions.test_command(node, self._words)
            case "list":
                return self._list(node)
            case "command":
                return self._command(node)
            case "variable_assignment":
                self._assignment(node)
            case "declaration_command" | "unset_command":
                self._declaration(node)
            case "if_statement":
                self._branches([node, *(c for c in node.children if c.type.endswith("_clause"))])
            case "case_statement":
                self._case(node)
            case "for_statement":
                self._for(node)
            case "function_definition":
                name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
                if name and body:
                    self.functions[text_of(name)] = body
            case _ if MENTIONS_LIBRARIES.search(text_of(node)):
                self.state.lose_track(f"{self._where(node)} cannot be followed by reading")
        return True

    def _subshell(self, node: Node) -> bool | None:
        """Return a subshell's outcome, and discard its effects."""
        inner = Shell(self.state.copy(), functions=self.functions)
        inner._scripts, inner._steps = list(self._scripts), self._steps
        try:
            return inner._run_all(node.named_children)
        except _Return:
            return None
        finally:
            self._steps = min(inner._steps, MAX_STEPS - 1)

    def _list(self, node: Node) -> bool | None:
        left, right = node.named_children[0], node.named_children[-1]
        is_and = any(child.type == "&&" for child in node.children)
        first = self._run(left)
        if first is (not is_and):
            return first
        with self._conditional(first):
            return (conditions.both if is_and else conditions.either)(first, self._run(right))

    def _branches(self, clauses: list[Node]) -> None:
        if not clauses:
            return
        parts = [child for child in clauses[0].children if not child.type.endswith("_clause")]
        then = next((index for index, part in enumerate(parts) if part.type == "then"), 0)
        holds = self._run_all([p for p in parts[:then] if p.is_named and p.type != "comment"])
        with self._conditional(holds):
            if holds is not False:
                self._run_all([part for part in parts[then:] if part.is_named])
            if holds is not True:
                self._branches(clauses[1:])

    def _case(self, node: Node) -> None:
        value = self._words.expand(node.child_by_field_name("value"))
        none_matched: bool | None = True
        for item in (child for child in node.named_children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            holds: bool | None = False
            for pattern in patterns:
                matches = conditions.matches(value, self._words.expand(pattern))
                holds = conditions.either(holds, matches)
            if (taken := conditions.both(none_matched, holds)) is not False:
                with self._conditional(taken):
                    self._run_all([child for child in item.named_children if child not in patterns])
            none_matched = conditions.both(none_matched, conditions.negated(holds))

    def _for(self, node: Node) -> None:
        name = self._words.expand(node.child_by_field_name("variable"))
        for value in self._words.expand_all(node.children_by_field_name("value")):
            self.state.values[name] = value
            self._run_all(node.children_by_field_name("body"))

    def _assign(self, name: str, value: str | None, node: Node) -> None:
        self.state.assign(name, value, certain=self._certain, where=self._where(node))

    def _assignment(self, node: Node) -> str:
        name = self._words.expand(node.child_by_field_name("name"))
        value = self._words.expand(node.child_by_field_name("value"))
        if any(child.type == "+=" for child in node.children):
            value = self.state.values.get(name, "") + value
        self._assign(name, value, node)
        if self._exports_all:
            self.state.exported.add(name)
        return name

    def _declaration(self, node: Node) -> None:
        keyword = node.children[0].type
        exports = keyword == "export"
        for child in node.named_children:
            if child.type == "variable_assignment":
                name = self._assignment(child)
            else:
                name, equals, value = self._words.expand(child).partition("=")
                if exports and UNKNOWABLE in name and not _HARMLESS.search(text_of(node)):
                    self.state.lose_track(f"{self._where(node)} exports what a program prints")
                exports = exports or name in ("-x", "-gx")
                if equals or keyword == "unset":
                    self._assign(name, value if equals else None, child)
            if exports:
                self.state.exported.add(name)

    def _command(self, node: Node) -> bool | None:
        name = self._words.expand(node.child_by_field_name("name"))
        nodes = node.children_by_field_name("argument")
        arguments = [self._words.expand(argument) for argument in nodes]
        if name in ("builtin", "command") and arguments:
            name, *arguments = arguments
        match [name, *arguments]:
            case ["module" | "ml", *_]:
                return self._module_command(node, name, nodes[len(nodes) - len(arguments) :])
            case ["spack", "load", *_] | ["spack", "env", "activate", *_]:
                self._lose_modules(node, arguments)
            case ["-v", "module" | "ml"] | ["type", *_, "module" | "ml"]:
                return bool(modules.tool_of(self.state)) or None
            case ["conda" | "mamba" | "micromamba" | "." | "source", "activate", *names]:
                self._assign("CONDA_PREFIX", self._conda_prefix(names), node)
            case ["." | "source", path, *_]:
                self._source_command(node, path)
            case ["cd" | "pushd" | "popd", *_]:
                return self._change_folder(node, name, arguments)
            case ["set", "-a" | "+a" as flag] | ["set", "-o" | "+o" as flag, "allexport"]:
                self._exports_all = flag.startswith("-")
            case ["read", *names] | ["printf", "-v", *names]:
                for variable in names[:1] if name == "printf" else names:
                    self._assign(variable, UNKNOWABLE, node)
            case ["eval", *words]:
                self._eval(node, " ".join(words))
            case ["return" | "exit", *_] if self._certain:
                raise _Return
            case ["test", *tokens]:
                return conditions.test(tokens, self._words.folder)
            case ["true" | ":" | "false", *_]:
                return name != "false"
            case _ if name in self.functions:
                padded = [*arguments, *[""] * 9]
                scoped = {str(position): padded[position - 1] for position in range(1, 10)}
                self._call(self.functions[name], self._scripts[-1], scoped)
        return None

    def _change_folder(self, node: Node, command: str, arguments: list[str]) -> bool | None:
        here = self._words.folder
        match [command, *(word for word in arguments if word not in ("--", "-L"))]:
            case ["popd"] if self._pushed_folders:
                target = self._pushed_folders.pop()
            case ["cd", "-"]:
                target = self.state.values.get("OLDPWD", UNKNOWABLE)
            case ["cd"]:
                target = self._words.home
            case ["cd" | "pushd", path]:
                target = self._words.absolute(path)
            case _:
                target = UNKNOWABLE
        succeeds = None if UNKNOWABLE in target else files.is_dir(target)
        if succeeds is not False:
            if command == "pushd":
                self._pushed_folders.append(here)
            self._assign("OLDPWD", here, node)
            self._assign("PWD", target, node)
        return succeeds

    def _module_command(self, node: Node, program: str, arguments: list[Node]) -> bool | None:
        words = self._words.expand_all(arguments)
        try:
            where = self._where(node)
            return modules.run(self.state, [program, *words], where, certain=self._certain)
        except NotUnderstoodError as error:
            self._lose_modules(node, words, f", but {error}")
            return None

    def _lose_modules(self, node: Node, arguments: list[str], why: str = "") -> None:
        """Record a doubt that names the modules, so that loading another shows as a change."""
        named = " ".join(word for word in arguments[-8:] if _MODULE_NAME.fullmatch(word))
        self.state.lose_track(f"{self._where(node)} loads an environment module ({named}){why}")

    def _conda_prefix(self, names: list[str]) -> str:
        """Return the prefix that `conda activate` sets, for uses such as $CONDA_PREFIX/lib."""
        name, home = names[0] if names else "base", self.state.values.get("HOME", "")
        if name == "base" or name.startswith("/"):
            return self._conda_base if name == "base" else name
        known = [f"{self._conda_base}/envs/{name}", *conda_environments(home)]
        matching = (path for path in known if os.path.basename(path) == name)
        return next(filter(files.is_dir, matching), UNKNOWABLE)

    def _source_command(self, node: Node, path: str) -> None:
        if modules.set_up(self.state, path):
            return
        path = self._words.absolute(path)
        if UNKNOWABLE in path:
            if not _HARMLESS.search(text_of(node)):
                self.state.lose_track(f"{self._where(node)} runs a script that it picks as it goes")
        elif not _HARMLESS.search(os.path.basename(path)) or _mentions_libraries(path):
            self.source(path)

    def _eval(self, node: Node, code: str) -> None:
        if UNKNOWABLE not in code:
            self._call(self._parse(code), self._scripts[-1], {})
        elif MENTIONS_LIBRARIES.search(code) or (
            code.strip() == UNKNOWABLE and not _HARMLESS.search(text_of(node))
        ):
            self.state.lose_track(f"{self._where(node)} runs what another program prints")


def _mentions_libraries(path: str) -> bool:
    return MENTIONS_LIBRARIES.search(files.read_text_or_empty(path, MAX_SCRIPT_BYTES)) is not None
