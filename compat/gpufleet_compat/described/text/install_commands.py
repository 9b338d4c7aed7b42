"""Follows a shell script's install commands, to the packages that they leave."""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.requirements.parser import parse_packages
from gpufleet_compat.described.requirements.ranges import can_be_met
from gpufleet_compat.described.text.pip_lists import pip_lines
from gpufleet_compat.described.text.pyproject import name_in
from gpufleet_compat.described.text.source import Source
from gpufleet_compat.frameworks import FRAMEWORKS, framework_of
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import allows, intersect_ranges, tagged

# Commands that leave Python's packages alone.
_HARMLESS = re.compile(
    r"(?:rm|mkdir|ln|cp|mv|echo|printf|cd|chmod|chown|touch|cat|tee|sed|grep|ls|pwd|find|which|set"
    r"|export|unset|true|exit|test|\[|git|wget|curl|tar|unzip|gpg|useradd|adduser|usermod|groupadd"
    r"|addgroup|passwd|chpasswd|locale-gen|ldconfig|update-[\w-]+|add-apt-repository|apt-key|sync"
    r"|dpkg-reconfigure|npm|rustup|virtualenv|jupyter|fi|done|esac|nvcc|huggingface-cli|patch"
    r"|sha\d+sum|md5sum|cmake|configure|popd|:)(?: |$)"
    r"|(?:pip|conda|uv|poetry|pixi) (?:cache|config|clean|init|list|freeze|check|info|show|venv"
    r"|activate|python|self|tool|shell|-+[vV]\w*|update (?:\S+ )*conda$)"
    r"|python (?:-c|-V|--version|-m (?:venv|ensurepip|virtualenv|compileall|ipykernel))\b"
    r"|pipx (?:install|ensurepath)|(?:source|\.) \S*(?:activate|conda\.sh|bashrc)\b"
)
# The installers of the installers.
_BOOTSTRAP = re.compile(
    r"(?i)(?:mini|ana)conda[\w.-]*\.sh|(?:mini|mamba)forge|get-pip\.py|astral\.sh/uv|pixi\.sh"
    r"|install\.python-poetry\.org|sh\.rustup\.rs|micro\.mamba\.pm"
)
_SYSTEM_CUDA = re.compile(r" ((?:cuda(?!-keyring)|(?:lib)?cudnn|libcublas|nvidia-cuda)[\w.-]*)")
_KEPT_OPTIONS = re.compile(
    r"-[ifrce]|--(?:(?:extra-)?index-url|find-links|requirement|constraint|editable)"
)
_WITH_VALUE = re.compile(
    r"-[tpCn]|--(?:target|prefix|root|python|cache-dir|trusted-host|timeout|default-timeout|retries"
    r"|(?:no|only)-binary|config-settings|progress-bar|root-user-action|upgrade-strategy|proxy"
    r"|index-strategy|link-mode|use-(?:feature|deprecated)|(?:global|install)-option|name|channel"
    r"|solver)"
)
_PROJECT_FILES = {
    "uv sync": ("uv.lock", "pyproject.toml"),
    "poetry install": ("poetry.lock", "pyproject.toml"),
    "poetry sync": ("poetry.lock", "pyproject.toml"),
    "pixi install": ("pixi.lock", "pixi.toml", "pyproject.toml"),
}


@dataclass
class Installs:
    """The packages after some commands. A later install replaces what it does not accept."""

    lines: PackageLines = field(default_factory=PackageLines)
    # A version, or "system" for that of the distribution.
    python: str = ""

    def add(self, new: PackageLines, *, upgrades: bool = False) -> None:
        asked = _specs(new)
        _imply_frameworks(asked)
        before = {spec.name: spec for spec in _specs(self.lines)}
        replaced = {
            spec.name
            for spec in asked
            if spec.name in before and (upgrades or not _meets(before[spec.name], spec))
        }
        changed = replaced | ({spec.name for spec in asked} - before.keys())
        self.remove(replaced)
        # A framework that only its companion replaced is still there.
        self.lines.packages += sorted(replaced & FRAMEWORKS.keys())
        # An index counts only in the command that installs the framework.
        if not changed & FRAMEWORKS.keys():
            new.packages = [line for line in new.packages if not _is_index(line)]
        self.lines += new

    def remove(self, names: set[str]) -> None:
        def kept(lines: list[str], conda: bool) -> list[str]:
            return [
                line
                for line in lines
                if names.isdisjoint(
                    s.name for s in parse_packages([line], "linux", None, conda=conda)
                )
                if not any(FRAMEWORKS[n].indexes_in([line])[0] for n in names & FRAMEWORKS.keys())
            ]

        if names:
            self.lines.packages = kept(self.lines.packages, False)
            self.lines.conda_packages = kept(self.lines.conda_packages, True)


def _is_index(line: str) -> bool:
    return bool(re.match(r"-[if] |--(?:extra-)?index-url|--find-links", line))


def _specs(lines: PackageLines) -> list[PackageSpec]:
    by_conda = parse_packages(lines.conda_packages, "linux", None, conda=True)
    specs = [*by_conda, *parse_packages(lines.packages, "linux", None)]
    # Of several mentions of a package, the most exact comes last.
    return sorted(specs, key=lambda spec: (spec.kind != "release", spec.is_pinned, spec.variant))


def _imply_frameworks(asked: list[PackageSpec]) -> None:
    """Add the series of a framework that a pinned companion brings with it."""
    for framework in FRAMEWORKS.values():
        companions = [spec for spec in asked if spec.name in framework.companions]
        for series in filter(None, map(framework.series_for, companions)):
            asked.append(PackageSpec(framework.name, bounds=f"=={series}.*"))


def _meets(installed: PackageSpec, asked: PackageSpec) -> bool:
    if asked.kind != "release" or installed.kind != "release":
        return asked.kind == "release" and not asked.is_pinned
    if installed.is_pinned:
        return allows(asked.specifier, tagged(installed.version, installed.variant))
    return can_be_met(intersect_ranges(installed.specifier, asked.specifier))


@dataclass
class Script:
    """Runs no command: it reads each, and records what it would install."""

    installs: Installs
    # Returns the project's file that a path in the script stands for.
    locate: Callable[[str], Source | None]
    # Reads a project's file of any format.
    read: Callable[[Source], PackageLines]
    change_folder: Callable[[str], None]
    variables: dict[str, str]
    # Called before each command that may install, so that the work can be limited.
    count: Callable[[], None]

    def follow(self, script: str) -> None:
        try:
            commands = list(_commands(script))
        except ValueError:
            self._not_understood(script.split())
            return
        is_branching = any(words[0] in ("if", "case", "for", "while") for words in commands)
        is_bootstrap = bool(_BOOTSTRAP.search(script))
        for words in commands:
            words = _without_wrappers(words)
            text = " ".join(words)
            if words[:1] in (["cd"], ["pushd"]):
                self.change_folder(words[-1])
            elif (
                not words
                or _HARMLESS.match(text)
                or words[0] in ("case", "for")
                or (
                    is_bootstrap
                    and re.match(r"(?:ba)?sh\b|python(?: -$|$| \S*get-pip)|\S+\.sh", text)
                )
            ):
                continue
            elif words[0] in ("apt", "apt-get", "yum", "dnf", "dpkg"):
                self._system_packages(text)
            elif re.fullmatch(r"(?:ba)?sh -\w*c", " ".join(words[:2])) and len(words) == 3:
                self.follow(words[2])
            elif is_branching or re.search(r"[$`]", text) or not self._install(words):
                self._not_understood(words)

    def _not_understood(self, words: list[str]) -> None:
        # Its later words may hold a password, and `find` sends the line to the server.
        self.installs.lines.add_unread(" ".join(words[:3]) + " ..." * (len(words) > 3))

    def _system_packages(self, text: str) -> None:
        for package in _SYSTEM_CUDA.findall(text):
            self.installs.lines.add_unread(f"the system's package {package}")
        if version := re.search(r" python(3\.\d+)", text):
            self.installs.python = version[1]
        elif re.search(r" python3\b", text):
            self.installs.python = self.installs.python or "system"

    def _install(self, words: list[str]) -> bool:
        """Record an install command. Return False if it is not understood."""
        self.count()
        command, arguments = " ".join(words[:2]), words[2:]
        if command == "pip install":
            return self._pip(arguments)
        if command == "pip uninstall":
            names = [word for word in arguments if not word.startswith("-")]
            self.installs.remove({spec.name for spec in _specs(PackageLines(names))})
            return True
        if command in ("conda install", "conda create", "conda env"):
            return self._conda(arguments, is_file=command == "conda env")
        if file := next(filter(None, map(self.locate, _PROJECT_FILES.get(command, ()))), None):
            text = " ".join(arguments)
            chosen = re.findall(r"(?:--(?:extras?|group|with|environment)|-[Ee])[ =](\S+)", text)
            self.installs.add(self.read(file.choosing(*",".join(chosen).split(","))))
            return not re.search(r"--(?:all-|only|package|project|directory|manifest)", text)
        return False

    def _pip(self, arguments: list[str]) -> bool:
        lines = [
            f"--{option} {self.variables[name]}"
            for option in ("index-url", "extra-index-url")
            if (name := f"PIP_{option.upper().replace('-', '_')}") in self.variables
        ]
        new = PackageLines()
        for option, value in _options(arguments, _KEPT_OPTIONS):
            if option in ("-r", "--requirement", "-c", "--constraint"):
                if not (file := self.locate(value)):
                    return False
                new += pip_lines([f"{option} {file.path}"], _at_root(file))
            elif local := option in ("", "-e", "--editable") and re.match(
                r"([./][^[]*)(.*)", value
            ):
                file = self.locate(f"{local[1]}/pyproject.toml")
                new += pip_lines([f".{local[2]}"], file) if file else PackageLines([value])
            elif option in ("--torch-backend", "--index", "--default-index", "--group", "--pre"):
                return False
            elif not option or _KEPT_OPTIONS.fullmatch(option):
                lines.append(f"{option} {value}".strip())
        # Without its dependencies, a framework lacks NVIDIA's wheels.
        is_bare = "--no-deps" in arguments and any(framework_of(name_in(line)) for line in lines)
        upgrades = not {"-U", "--upgrade", "--force-reinstall", "-I"}.isdisjoint(arguments)
        self.installs.add(PackageLines(lines) + new, upgrades=upgrades)
        return not is_bare

    def _conda(self, arguments: list[str], *, is_file: bool) -> bool:
        new, names = PackageLines(), []
        for option, value in _options(arguments[is_file:], re.compile("-[cf]|--file")):
            if option in ("-f", "--file"):
                names.append(value)
            elif not option:
                new.conda_packages.append(value)
        for name in names or (["environment.yml"] if is_file else []):
            if not (file := self.locate(name)):
                return False
            lines = self.read(file)
            is_yaml = name.endswith((".yml", ".yaml"))
            new += lines if is_yaml else PackageLines(conda_packages=lines.packages)
        self.installs.add(new)
        return True


def _at_root(file: Source) -> Source:
    return Source("", file.name, "", file.read_file, files=file.files)


def _options(arguments: list[str], with_value: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Yield (option, value) pairs. A plain argument has no option."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            yield "", word
        elif with_value.fullmatch(word) or _WITH_VALUE.fullmatch(word):
            yield word, next(words, "")
        elif joined := re.fullmatch(r"-[qUv]*([rc])(\S*)", word):
            yield f"-{joined[1]}", joined[2] or next(words, "")
        else:
            option, _, value = word.partition("=")
            yield option, value


def _commands(script: str) -> Iterator[list[str]]:
    """Split a script into its simple commands, without their redirections."""
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    words: list[str] = []
    for word in [*lexer, ";"]:
        if word and not word.strip(";&|\n"):
            ends = (i for i, w in enumerate(words) if re.match(r"\d?>|<|#", w))
            if command := words[: next(ends, None)]:
                yield command
            words = []
        else:
            words.append(word)


def _without_wrappers(words: list[str]) -> list[str]:
    """Return a command under its usual name: `sudo python3 -m pip install` is `pip install`."""
    wrapper = r"\w+=.*|sudo|env|time|if|then|else|elif|do|!|[({})]|-[EH]|\d|\S*\)"
    start = next((i for i, w in enumerate(words) if not re.fullmatch(wrapper, w)), len(words))
    if not (words := words[start:]):
        return []
    if words[-1].endswith(")") and "(" not in words[-1][1:]:
        words[-1] = words[-1][:-1]
    name = words[0].lstrip("(").rpartition("/")[2] or words[0]
    name = re.sub(r"^(python|pip)[\d.]*$", r"\1", re.sub("^(micro)?mamba$", "conda", name))
    words = [name, *words[1:]]
    if name == "python" and words[1:2] == ["-mpip"]:
        words = ["pip", *words[2:]]
    elif name == "python" and words[1:3] in (["-m", "pip"], ["-m", "uv"], ["-m", "poetry"]):
        words = words[2:]
    words = words[1:] if words[:2] == ["uv", "pip"] else words
    if words[0] == "pip" and "install" in words:
        at = words.index("install")
        return ["pip", "install", *words[1:at], *words[at + 1 :]]
    return words
