"""Reads a Dockerfile: the base image of its last stage, and what that stage installs."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial

from gpufleet_compat.described.requirements.lines import BASE_IMAGE, MAX_CHARACTERS, PackageLines
from gpufleet_compat.described.text.install_commands import Installs, Script
from gpufleet_compat.described.text.source import Source
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.frameworks.images import Image, image_named
from gpufleet_proto.errors import InputError

MAX_INSTRUCTIONS = 500
MAX_INSTRUCTION_SIZE = 20_000
# Each install looks at the packages before it. This limits their sum.
MAX_PACKAGES_COMPARED = 30_000

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^{}$]*))?\})")
_ASSIGNMENT = re.compile(r"""(\w+)(?:=("[^"]*"|'[^']*'|\S*))?""")
_ENVIRONMENT = re.compile(r"venv|conda|mamba|-packages|\.local|\.pixi|/envs?\b|/usr(/local)?/?\s")


def is_dockerfile(text: str) -> bool:
    lines = (line.split() for line in text.split("\n"))
    first = next((w for w in lines if w and w[0][0] != "#" and w[0].upper() != "ARG"), [""])
    return first[0].upper() == "FROM" and len(first) > 1


@dataclass
class _Stage:
    image: Image
    installs: Installs = field(default_factory=Installs)
    variables: dict[str, str] = field(default_factory=dict)
    folder: str = "/"
    # Where each COPY put something, and what of the project that was.
    copies: list[tuple[str, str]] = field(default_factory=list)

    def change_folder(self, path: str) -> None:
        self.folder = self.absolute(path)

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, path))


def read_dockerfile(source: Source, read: Callable[[Source], PackageLines]) -> StackText:
    """`read` reads the project's files that it installs from."""
    arguments = {"TARGETARCH": "amd64", "TARGETPLATFORM": "linux/amd64", "TARGETOS": "linux"}
    stages: dict[str, _Stage] = {}
    numbered: list[_Stage] = []
    stage, compared = None, 0

    def count(installs: Installs) -> None:
        nonlocal compared
        compared += len(installs.lines.all()) + 1
        if compared > MAX_PACKAGES_COMPARED:
            raise InputError(f"{source.name} has too many installs. Give its image's `pip freeze`.")

    for keyword, rest in _instructions(source):
        text = _expanded(rest, stage.variables if stage and keyword != "FROM" else arguments)
        if keyword == "FROM":
            base, *named = [word for word in text.split() if not word.startswith("--")] or [""]
            stage = deepcopy(stages.get(base.lower())) or _first_stage(base)
            stages[named[-1].lower() if named else f"{len(numbered)}"] = stage
            numbered.append(stage)
            if platform := re.search(r"--platform=(?!linux/(?:amd64|x86_64)|\$)\S+", text):
                stage.installs.lines.add_unread(platform[0])
        elif not stage:
            arguments |= _assignments(text, {})
        elif keyword in ("ARG", "ENV"):
            if keyword == "ENV" and (older := re.fullmatch(r"(\w+)\s+(.*)", text)):
                text = f'{older[1]}="{older[2].strip(chr(34))}"'
            stage.variables |= _assignments(text, arguments)
        elif keyword == "WORKDIR":
            stage.change_folder(text.strip("\"'"))
        elif keyword in ("COPY", "ADD"):
            count(stage.installs)
            _copy(stage, text, {str(n): s for n, s in enumerate(numbered)} | stages)
        elif keyword == "RUN":
            _run(stage, text, source, read, partial(count, stage.installs))
    # Unless one is asked for, only the last stage is the image.
    stack = StackText(source.name, choices=[*stages] if source.chosen else [])
    chosen = (stages[name] for name in stages if re.sub(r"[_.]", "-", name) in source.chosen)
    stage = next(chosen, numbered[-1])
    stack.lines = stage.installs.lines + PackageLines([BASE_IMAGE + stage.image.name[:200]])
    python = stage.image.python or stage.installs.python.replace(
        "system", stage.image.system_python
    )
    has_own = any(re.match(r"python\b(?!-)", line) for line in stack.lines.all())
    if python and not has_own and not stack.lines.conda_packages:
        stack.lines.constraints.append(f"python=={python}.*")
    return stack


def _first_stage(base: str) -> _Stage:
    stage = _Stage(image_named(base))
    stage.installs.lines.packages += stage.image.packages
    if version := re.search(r"nvidia/cuda:([\d.]+)", base):
        stage.variables["CUDA_VERSION"] = version[1]
    if not stage.image.is_known:
        stage.installs.lines.add_unread(f"FROM {base}")
    return stage


def _instructions(source: Source) -> Iterator[tuple[str, str]]:
    text = re.sub(r"(?m)^[ \t]*(?:#.*)?\n", "", source.text + "\n")
    lines = iter(re.sub(r"\\[ \t]*\n", "", text).split("\n"))
    for count, line in enumerate(filter(str.strip, lines)):
        keyword, rest, *_ = [*line.split(None, 1), ""]
        if heredoc := re.search(r"""<<-?["']?([A-Za-z_]\w*)["']?""", rest):
            body = "\n".join(iter(lambda: next(lines, heredoc[1]).strip(), heredoc[1]))
            command = rest.replace(heredoc[0], "").strip()
            is_script = re.fullmatch(r"(?:--\S+\s*)*(?:(?:ba)?sh(?: -\w+)*)?", command)
            rest = body if is_script else command
        if count >= MAX_INSTRUCTIONS or len(rest) > MAX_INSTRUCTION_SIZE:
            raise InputError(
                f"{source.name} has over {MAX_INSTRUCTIONS} instructions, or one of over "
                f"{MAX_INSTRUCTION_SIZE:,} characters. Is it the right file?"
            )
        yield keyword.upper(), rest.strip()


def _expanded(text: str, variables: dict[str, str]) -> str:
    """Put in the variables' values. One that is not known stays, and is then not understood."""

    def value(match: re.Match[str]) -> str:
        given = variables.get(match[1] or match[2])
        if match[3] == "-":
            return given or match[4]
        if match[3] == "+":
            return match[4] if given else ""
        return match[0] if given is None else given

    return _VARIABLE.sub(value, text)[: 2 * MAX_INSTRUCTION_SIZE]


def _assignments(text: str, defaults: dict[str, str]) -> dict[str, str]:
    pairs = ((m[1], m[2] or defaults.get(m[1], m[2])) for m in _ASSIGNMENT.finditer(text))
    return {name: value.strip("\"'")[:MAX_CHARACTERS] for name, value in pairs if value is not None}


def _copy(stage: _Stage, text: str, stages: dict[str, _Stage]) -> None:
    if origin := re.search(r"--from=(\S+)", text):
        other = stages.get(origin[1].lower())
        if other and other is not stage and _ENVIRONMENT.search(text):
            stage.installs.add(deepcopy(other.installs.lines))
        elif (other and other.installs.lines) or (not other and _ENVIRONMENT.search(text)):
            stage.installs.lines.add_unread(f"COPY {text}")
        return
    *files, target = [w for w in re.findall(r'[^\s",\[\]]+', text) if w[:2] != "--"] or [""]
    for file in files:
        place = stage.absolute(target)
        stage.copies += [(place, file), (posixpath.join(place, posixpath.basename(file)), file)]


def _run(
    stage: _Stage,
    text: str,
    source: Source,
    read: Callable[[Source], PackageLines],
    count: Callable[[], None],
) -> None:
    for mount in re.findall(r"--mount=(\S+)", text):
        keys = dict(re.findall(r"(\w+)=([^,]*)", mount))
        if keys.get("type", "bind") == "bind" and "from" not in keys:
            target = keys.get("target") or keys.get("dst", ".")
            stage.copies.append((stage.absolute(target), keys.get("source", keys.get("src", "."))))
    text = re.sub(r"^(?:--\S+\s+)*", "", text)
    if re.fullmatch(r'\[\s*".*"\s*\]', text):
        text = re.sub(r'"\s*,\s*"', '" "', text[1:-1])
    locate = partial(_locate, stage, source)
    Script(stage.installs, locate, read, stage.change_folder, stage.variables, count).follow(text)


def _locate(stage: _Stage, source: Source, path: str) -> Source | None:
    """Return the project's file that was copied to this path in the image."""
    path = stage.absolute(path)
    for place, file in reversed(stage.copies):
        if path == place or path.startswith(place.rstrip("/") + "/"):
            name = posixpath.normpath(posixpath.join(file, posixpath.relpath(path, place)))
            if "*" in file:
                name = posixpath.join(posixpath.dirname(file), posixpath.basename(path))
            # A Dockerfile in a folder of its own is usually built from the folder above.
            name = name.lstrip("/")
            is_apart = "docker" in os.path.basename(os.path.dirname(source.path)).lower()
            if found := source.beside(name, *[os.path.join(os.pardir, name)] * is_apart):
                return found
    return None
