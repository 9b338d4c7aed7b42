"""Reads pyproject.toml: its standard tables, and those of uv, Poetry and pixi."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from packaging.utils import canonicalize_name

from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.text.conditions import (
    given_choices,
    poetry_ranges,
    python_marker,
    with_marker,
)
from gpufleet_compat.described.text.lines import requirement_lines
from gpufleet_compat.described.text.pixi import add_pixi_tables
from gpufleet_compat.described.text.source import Source
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.described.text.toml_text import Table, toml_table
from gpufleet_compat.frameworks import FRAMEWORKS, framework_of

_NAME = re.compile(r"\s*([\w.-]*)\s*(?:\[([^]]*)\])?")


def name_in(line: str) -> str:
    return canonicalize_name(_parts(line)[0])


def _parts(line: str) -> tuple[str, list[str]]:
    match = _NAME.match(line)
    return (match[1], re.findall(r"[\w.-]+", match[2] or "")) if match else ("", [])


def read_pyproject(content: Table, source: Source, *, with_groups: bool = True) -> StackText:
    """Return what `uv sync`, `poetry install` or, without the groups, `pip install .` installs."""
    project, tool = content.get("project", {}), content.get("tool", {})
    uv, poetry = tool.get("uv", {}), tool.get("poetry", {})
    stack = StackText(source.name)
    extras, groups = project.get("optional-dependencies", {}), _groups(content)
    stack.choices = [*extras, *poetry.get("extras", {}), *groups]
    chosen = set(source.chosen) | (default_groups(content) if with_groups else set())
    if "pixi" in tool and with_groups:
        stack.choices = []
        chosen = add_pixi_tables(stack, tool["pixi"], source)
    lines = [*project.get("dependencies", ()), *_dynamic(content, source, stack.lines)]
    if "dependencies" not in project:
        lines += _poetry_main(poetry, chosen)
    lines = _with_choices(lines, project.get("name", ""), [extras, groups], chosen)
    overrides = list(uv.get("override-dependencies", ()))
    replaced = set(map(name_in, overrides)) & set(map(name_in, lines))
    lines = [line for line in lines if name_in(line) not in replaced]
    lines += [line for line in overrides if name_in(line) in replaced]
    for line in lines:
        stack.lines.packages += _from_uv_source(given_choices(line, chosen), uv, chosen, source)
    if any(name_in(line) in FRAMEWORKS for line in lines):
        _add_poetry_index(stack.lines, poetry, chosen)
    stack.lines.constraints += uv.get("constraint-dependencies", ())
    stack.lines.constraints += [line for line in overrides if name_in(line) not in replaced]
    python = project.get("requires-python") or poetry.get("dependencies", {}).get("python", "")
    add_python(stack.lines, python, source)
    return stack


def add_python(lines: PackageLines, allowed: str, source: Source) -> None:
    """Add the project's Python: that of .python-version, or else the range that it allows."""
    pin = source.beside(".python-version")
    if version := re.search(r"(?m)^(?:c?python[-@]?)?(\d\.\d+)", pin.text if pin else ""):
        lines.constraints.append(f"python=={version[1]}.*")
    elif bounds := poetry_ranges(allowed)[-1]:
        lines.constraints.append(f"python{bounds}")


def local_project(source: Source, folder: str, extras: str) -> PackageLines | None:
    """Return what `pip install FOLDER[EXTRAS]` installs, or None if no pyproject.toml says."""
    file = source.beside(os.path.join(folder, "pyproject.toml"))
    content = toml_table(file.text, file.name) if file else {}
    if not file or not ("project" in content or "poetry" in content.get("tool", {})):
        return None
    # pip reads none of uv's settings.
    content.get("tool", {}).pop("uv", None)
    file = file.choosing(*re.findall(r"[\w.-]+", extras))
    return PackageLines(read_pyproject(content, file, with_groups=False).lines.packages)


def default_groups(content: Table) -> set[str]:
    tool = content.get("tool", {})
    if "poetry" in tool:
        settings = tool["poetry"].get("group", {})
        return {name for name in _groups(content) if not settings.get(name, {}).get("optional")}
    named = tool.get("uv", {}).get("default-groups", ["dev"])
    return set(_groups(content) if named == "all" else named)


def _groups(content: Table) -> dict[str, list[Any]]:
    tool = content.get("tool", {})
    groups = {name: [*items] for name, items in content.get("dependency-groups", {}).items()}
    if older := tool.get("uv", {}).get("dev-dependencies"):
        groups.setdefault("dev", []).extend(older)
    for name, table in _poetry_groups(tool.get("poetry", {})):
        groups.setdefault(name, []).extend(_poetry_lines(table))
    return groups


def _with_choices(lines: list[str], own: str, tables: list[Table], chosen: set[str]) -> list[str]:
    """Return the lines with those of the chosen extras and groups, which may name further ones."""
    pending: list[Any] = [*lines, *({"include-group": name} for name in sorted(chosen))]
    result: list[str] = []
    seen: set[str] = set()
    for item in pending:
        if isinstance(item, str) and name_in(item) != canonicalize_name(own or "-"):
            result.append(item)
            continue
        names = _parts(item)[1] if isinstance(item, str) else [item["include-group"]]
        marker = item.partition(";")[2] if isinstance(item, str) else ""
        for name in set(map(canonicalize_name, names)) - seen:
            seen.add(name)
            chosen.add(name)
            pending += [
                with_marker(entry, marker) if isinstance(entry, str) else entry
                for table in tables
                for key, entries in table.items()
                if canonicalize_name(key) == name
                for entry in entries
            ]
    return result


def _dynamic(content: Table, source: Source, lines: PackageLines) -> Iterator[str]:
    tool = content.get("tool", {})
    if "dependencies" not in content.get("project", {}).get("dynamic", ()) or "poetry" in tool:
        return
    named = tool.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
    files = [source.beside(name) for name in ([named] if isinstance(named, str) else named)]
    if not files or not all(files):
        lines.add_unread(f"the dynamic dependencies of {source.name}")
    for file in filter(None, files):
        yield from requirement_lines(file.text)


def _from_uv_source(line: str, uv: Table, chosen: set[str], source: Source) -> Iterator[str]:
    """Yield a requirement, with the index or in the place of the address that uv takes it from."""
    name, marker = name_in(line), line.partition(";")[2]
    given = {canonicalize_name(key): value for key, value in uv.get("sources", {}).items()}
    entries = [
        entry
        for entry in _as_list(given.get(canonicalize_name(name), []))
        if canonicalize_name(entry.get("extra") or entry.get("group") or "") in {"", *chosen}
    ]
    if all("index" in entry or "marker" in entry for entry in entries):
        yield line
    for entry in entries:
        condition = given_choices(entry.get("marker", ""), chosen)
        if "index" in entry:
            urls = (i["url"] for i in uv.get("index", ()) if i.get("name") == entry["index"])
            yield from _index_line(name, next(urls, entry["index"]), marker, condition)
        elif entry.get("workspace") or not entry.get("path", ".whl").endswith(".whl"):
            members = uv.get("workspace", {}).get("members", ())
            folders = [entry["path"]] if "path" in entry else members
            for needed in _member_lines(line, folders, source):
                yield with_marker(needed, marker, condition)
        else:
            address = entry.get("git") or entry.get("url") or entry.get("path")
            yield with_marker(f"{name} @ {address}", marker, condition)
    if not entries and name in FRAMEWORKS:
        # uv takes a package from the first index that has it, and PyPI comes last.
        urls_in_order = [
            *(index["url"] for index in uv.get("index", ()) if not index.get("explicit")),
            *uv.get("extra-index-url", ()),
            *_as_list(uv.get("index-url", [])),
        ]
        own = [url for url in urls_in_order if FRAMEWORKS[name].indexes_in([url])[0]]
        yield from (with_marker(f"--index-url {url}", marker) for url in (own or urls_in_order)[:1])


def _member_lines(line: str, folders: Sequence[str], source: Source) -> list[str]:
    """Return the requirements of a package that is in one of the project's own folders."""
    name, extras = _parts(line)
    for folder in (folder.replace("*", name) for folder in folders):
        file = source.beside(os.path.join(folder, "pyproject.toml"))
        own = toml_table(file.text, file.name).get("project", {}).get("name", "") if file else ""
        if name_in(own) == name_in(name):
            return (local_project(source, folder, ",".join(extras)) or PackageLines()).packages
    return [f"-e {name}"]


def _index_line(name: str, url: str, *markers: str) -> Iterator[str]:
    """Yield the line for an index that is named for one package. It matters for a framework."""
    if (framework := framework_of(name)) and not re.match(r"https://pypi\.org/|(?i:pypi)$", url):
        is_known = FRAMEWORKS[framework].indexes_in([url])[0]
        yield with_marker(f"--index-url {url}" if is_known else f"{name} @ {url}", *markers)


def _poetry_groups(poetry: Table) -> Iterator[tuple[str, Table]]:
    if "dev-dependencies" in poetry:
        yield "dev", poetry["dev-dependencies"]
    for name, group in poetry.get("group", {}).items():
        yield name, group.get("dependencies", {})


def _poetry_main(poetry: Table, chosen: set[str]) -> Iterator[str]:
    extras = poetry.get("extras", {})
    asked = {name_in(n) for key in extras if canonicalize_name(key) in chosen for n in extras[key]}
    yield from _poetry_lines(
        {
            name: [e for e in _poetry_entries(value) if not e.get("optional") or is_asked]
            for name, value in poetry.get("dependencies", {}).items()
            for is_asked in [name_in(name) in asked]
            if name != "python"
        }
    )


def _poetry_entries(value: Any) -> list[Table]:
    return [{"version": entry} if isinstance(entry, str) else entry for entry in _as_list(value)]


def _poetry_markers(entry: Table) -> list[str]:
    platform = f"sys_platform == '{entry['platform']}'" if "platform" in entry else ""
    return [entry.get("markers", ""), python_marker(entry.get("python", "")), platform]


def _poetry_lines(table: Table) -> Iterator[str]:
    for name, value in table.items():
        for entry in _poetry_entries(value):
            extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
            address = entry.get("git") or entry.get("url") or entry.get("path")
            # Of alternatives, Poetry takes the newest.
            version = f" @ {address}" if address else poetry_ranges(entry.get("version", ""))[-1]
            yield with_marker(name + extras + version, *_poetry_markers(entry))


def _add_poetry_index(lines: PackageLines, poetry: Table, chosen: set[str]) -> None:
    urls = {
        source["name"].lower(): source.get("url", "pypi") for source in poetry.get("source", ())
    }
    primary = [
        source.get("url", "")
        for source in poetry.get("source", ())
        if source.get("priority", "primary") in ("primary", "default")
        if not source.get("secondary")
    ]
    tables = [poetry.get("dependencies", {})]
    tables += [table for name, table in _poetry_groups(poetry) if name in chosen]
    for name in sorted(FRAMEWORKS.keys() & set(map(name_in, lines.packages))):
        entries = [e for table in tables for e in _poetry_entries(table.get(name, []))]
        named = [entry for entry in entries if "source" in entry]
        for entry in named:
            markers = (given_choices(marker, chosen) for marker in _poetry_markers(entry))
            url = urls.get(entry["source"].lower()) or entry["source"]
            lines.packages += _index_line(name, url, *markers)
        if not named:
            lines.packages += [f"--extra-index-url {url}" for url in primary if url]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
