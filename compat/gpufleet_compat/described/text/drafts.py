"""Writes changes of requirements into a project's files, each in that file's own notation."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gpufleet_compat.described.text.dockerfile import is_dockerfile
from gpufleet_compat.described.text.mentions import Mention, Project

_OWN_INDEX = re.compile(r"(?<=download\.pytorch\.org/whl/)(?:nightly/|test/)?(?:cu\d+|cpu)\b")
_PARTS = re.compile(r"([\w.-]+)(?:\[([^]]*)\])?(.*)")

# In a file, the text that replaces a span.
_Splice = tuple[str, int, int, str]


@dataclass(frozen=True)
class Draft:
    """Changes to a project. Only reading its `files` again shows that they say what was meant."""

    project: Project
    # The package beside which new ones are written.
    anchor: str
    # By name, the new requirement, or "" to take the package out.
    requirements: dict[str, str] = field(default_factory=dict)
    # The packages that pip must install, even where conda did.
    by_pip: frozenset[str] = frozenset()
    # PyTorch's own index, if a requirement needs it.
    index: str = ""
    # Plain replacements, such as a base image.
    replacements: dict[str, str] = field(default_factory=dict)
    # A cost that is left with these changes.
    caveat: str = ""

    def requiring(self, requirements: dict[str, str]) -> "Draft":
        return replace(self, requirements=self.requirements | requirements)

    def files(self) -> dict[str, str]:
        files = dict(self.project.files)
        for path, start, end, text in sorted(set(self._splices()), reverse=True):
            files[path] = files[path][:start] + text + files[path][end:]
        for old, new in self.replacements.items():
            files = {path: text.replace(old, new) for path, text in files.items()}
        return files

    def _splices(self) -> Iterator[_Splice]:
        anchors = self.project.mentions(self.anchor)
        added = []
        for name, requirement in self.requirements.items():
            mentions = self.project.mentions(name)
            leaving = [
                m for m in mentions if not requirement or (m.is_conda and name in self.by_pip)
            ]
            for mention in mentions:
                yield self._removal(mention) if mention in leaving else self._set(mention, name)
            if requirement and leaving == mentions:
                added.append(requirement)
        if not anchors:
            return
        is_moving = anchors[0].is_conda and self.anchor in self.by_pip
        if is_moving:
            yield self._pip_section(anchors[0], added)
        elif added:
            yield self._beside(anchors[0], added)
        if self.index and not is_moving:
            yield from self._index(anchors[0])

    def _line(self, mention: Mention) -> tuple[int, int, str, str]:
        """Return the span of a mention's line, and the text before and after the mention."""
        text = self.project.files[mention.path]
        start = text.rfind("\n", 0, mention.start) + 1
        end = text.find("\n", mention.end) + 1 or len(text)
        return start, end, text[start : mention.start], text[mention.end : end]

    def _is_shell(self, mention: Mention) -> bool:
        return is_dockerfile(self.project.files[mention.path])

    def _set(self, mention: Mention, name: str) -> _Splice:
        text = self.requirements[name]
        extras, bounds = _parts(text)[1:]
        before, after = self._line(mention)[2:]
        if mention.is_value and extras and "{" not in before:
            return mention.path, mention.start - 1, mention.end + 1, _toml_value(text)
        if mention.is_value:
            text = bounds or "*"
        elif mention.is_conda and not self._is_shell(mention):
            text = re.sub(r"==([\d.]+)\.\*$", r"=\1", text)
        elif self._is_shell(mention) and not (before[-1:] in ("'", '"') or after[:1] in ("'", '"')):
            text = text if re.fullmatch(r"[\w.=+-]+", text) else shlex.quote(text)
        return mention.path, mention.start, mention.end, text

    def _removal(self, mention: Mention) -> _Splice:
        start, end, before, after = self._line(mention)
        is_alone = re.fullmatch(r"""[\s"'-]*""", before) and not re.match(
            r"""["']?,? *["'\w]""", after
        )
        is_continued = after.strip("'\" ") == "\\\n"
        if mention.is_value or (is_alone and (is_continued or not self._is_shell(mention))):
            return mention.path, start, end, ""
        quoted = before[-1:] in ("'", '"')
        tail = re.match(r"""[^"']*["'],? *""" if quoted else ",? *", after)
        return mention.path, mention.start - quoted, mention.end + (tail.end() if tail else 0), ""

    def _beside(self, anchor: Mention, requirements: list[str]) -> _Splice:
        start, _, before, _ = self._line(anchor)
        if anchor.is_value:
            return anchor.path, start, start, _toml_keys(requirements)
        quote = before[-1] if before[-1:] in ("'", '"') else ""
        at, lead = anchor.start - len(quote), before.removesuffix(quote)
        if self._is_shell(anchor):
            words = (word for each in requirements for word in each.split(" "))
            return anchor.path, at, at, shlex.join(words) + " "
        if quote and anchor.path.endswith(".toml"):
            gap = ", " if lead.strip() else f",\n{lead}"
            return anchor.path, at, at, "".join(f'"{each}"{gap}' for each in requirements)
        return anchor.path, at, at, "".join(f"{each}\n{lead}" for each in requirements)

    def _pip_section(self, anchor: Mention, requirements: list[str]) -> _Splice:
        """Add requirements to the part of an environment.yml or of pixi's tables that is pip's."""
        text = self.project.files[anchor.path]
        if anchor.is_value:
            keys = _toml_keys(requirements, self.index)
            prefix = "tool.pixi." if "[tool.pixi" in text else ""
            return _under(anchor.path, text, f"{prefix}pypi-dependencies", keys)
        items = [f"--extra-index-url {self.index}"] * bool(self.index) + requirements
        if section := re.search(r"(?m)^ *- pip: *\n( *- )", text):
            at = section.start(1)
            return anchor.path, at, at, "".join(f"{section[1]}{item}\n" for item in items)
        _, end, lead, _ = self._line(anchor)
        heads = ["pip:"] if self.project.mentions("pip") else ["pip", "pip:"]
        lines = [*(lead + head for head in heads), *(f"    {lead}{item}" for item in items)]
        return anchor.path, end, end, "".join(f"{line}\n" for line in lines)

    def _index(self, anchor: Mention) -> Iterator[_Splice]:
        named = [
            (path, *match.span(), self.index.rpartition("/")[2])
            for path, text in self.project.files.items()
            for match in _OWN_INDEX.finditer(text)
            if any(match[0] in line for line in self.project.lines.packages if "://" in line)
        ]
        text, end = self.project.files[anchor.path], len(self.project.files[anchor.path])
        name = f"pytorch-{self.index.rpartition('/')[2]}"
        table = f'name = "{name}"\nurl = "{self.index}"\n'
        if named:
            yield from named
        elif not anchor.path.endswith(".toml"):
            yield self._beside(anchor, [f"--extra-index-url {self.index}"])
        elif "[tool.poetry" in text:
            yield (
                anchor.path,
                end,
                end,
                f'\n[[tool.poetry.source]]\n{table}priority = "supplemental"\n',
            )
        elif "pixi" in anchor.path or "[tool.pixi" in text:
            prefix = "tool.pixi." if "[tool.pixi" in text else ""
            yield _under(
                anchor.path, text, f"{prefix}pypi-options", f'extra-index-urls = ["{self.index}"]\n'
            )
        else:
            from_index = (
                each
                for each, text in self.requirements.items()
                if "+" in text or each == self.anchor
            )
            keys = "".join(f'{each} = {{ index = "{name}" }}\n' for each in sorted(from_index))
            yield _under(anchor.path, text, "tool.uv.sources", keys)
            yield anchor.path, end, end, f"\n[[tool.uv.index]]\n{table}explicit = true\n"


def _parts(requirement: str) -> tuple[str, str, str]:
    match = _PARTS.fullmatch(requirement)
    return (match[1], match[2] or "", match[3]) if match else (requirement, "", "")


def _toml_value(requirement: str, index: str = "") -> str:
    _, extras, bounds = _parts(requirement)
    more = f', extras = ["{extras}"]' * bool(extras) + f', index = "{index}"' * bool(index)
    return f'{{ version = "{bounds or "*"}"{more} }}' if more else f'"{bounds or "*"}"'


def _toml_keys(requirements: list[str], index: str = "") -> str:
    return "".join(f"{_parts(each)[0]} = {_toml_value(each, index)}\n" for each in requirements)


def _under(path: str, text: str, table: str, keys: str) -> _Splice:
    """Add keys to a TOML table, and the table to the file if it is not there."""
    if heading := re.search(rf"(?m)^\[{re.escape(table)}\].*\n", text):
        return path, heading.end(), heading.end(), keys
    return path, len(text), len(text), f"\n[{table}]\n{keys}"
