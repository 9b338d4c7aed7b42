"""Reads uv.lock, poetry.lock and pylock.toml."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from packaging.utils import canonicalize_name

from gpufleet_compat.described.requirements.markers import applies, pythons_in
from gpufleet_compat.described.requirements.parser import MAX_PACKAGES, parse_packages
from gpufleet_compat.described.text.conditions import given_choices, with_marker
from gpufleet_compat.described.text.pyproject import add_python, default_groups, read_pyproject
from gpufleet_compat.described.text.source import Source
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.described.text.toml_text import Table, toml_table
from gpufleet_compat.frameworks import framework_of
from gpufleet_compat.model.versions import allows, tagged
from gpufleet_proto.errors import InputError

MAX_VERSIONS = 50

_PLATFORMS = {"linux": "linux", "windows": "win32"}


def read_uv_lock(content: Table, source: Source) -> StackText:
    """Return what `uv sync` installs. The lock has the packages of every system and extra."""
    packages = content["package"]
    versions = Counter(package["name"] for package in packages)
    if len(packages) > MAX_PACKAGES or max(versions.values(), default=0) > MAX_VERSIONS:
        raise InputError(
            f"{source.name} has over {MAX_PACKAGES:,} packages, or over {MAX_VERSIONS} versions of "
            "one. Give what `uv export` prints."
        )
    members = content.get("manifest", {}).get("members", ())
    roots = [p for p in packages if "." in (p["source"].get(k) for k in ("editable", "virtual"))]
    roots = roots or [package for package in packages if package["name"] in members]
    if not roots:
        raise InputError(f"{source.name} names no project. Give what `uv export` prints.")
    stack = StackText(source.name)
    stack.choices = [name for root in roots for name in _uv_choices(root)]
    chosen = source.chosen | _default_groups(source)
    allowed = content.get("requires-python", "")
    pythons, systems = pythons_in(allowed), defaultdict(list)
    for os in _PLATFORMS:
        for python in pythons:
            for line in _uv_installs(packages, roots, chosen, os, python):
                systems[line].append((os, python))
    stack.lines.packages += [with_marker(k, _marker(v, len(pythons))) for k, v in systems.items()]
    add_python(stack.lines, allowed, source)
    return _compared_with_project(stack, source)


def _uv_choices(package: Table) -> dict[str, list[Table]]:
    choices: dict[str, list[Table]] = defaultdict(list)
    for key in ("optional-dependencies", "dev-dependencies"):
        for name, needs in package.get(key, {}).items():
            choices[name] += needs
    return choices


def _uv_installs(
    packages: list[Table], roots: list[Table], chosen: Collection[str], os: str, python: str
) -> Iterator[str]:
    by_name = defaultdict(list)
    for package in packages:
        by_name[package["name"]].append(package)
    # This is how uv's markers name the extras and groups that exclude each other.
    active = [
        f"{kind}-{len(root['name'])}-{root['name']}-{name}"
        for root in roots
        for name in chosen
        for kind in ("extra", "group")
    ]
    pending, seen = [(root, name) for root in roots for name in ("", *sorted(chosen))], set()
    for package, extra in pending:
        if (id(package), extra) in seen:
            continue
        seen.add((id(package), extra))
        if not extra and package not in roots:
            (kind, address), *_ = package["source"].items()
            is_release = kind == "registry" or address.endswith(".whl")
            yield _locked(package, "" if is_release else address)
        needs = _uv_choices(package)[extra] if extra else package.get("dependencies", ())
        for need in needs:
            if applies(given_choices(need.get("marker", ""), active), os, python):
                pending += [
                    (other, name)
                    for other in by_name[need["name"]]
                    if all(need[key] == other.get(key) for key in {"version", "source"} & {*need})
                    for name in ("", *need.get("extra", ()))
                ]


def _marker(systems: list[tuple[str, str]], python_count: int) -> str:
    """Return a marker that holds for just these pairs of a system and a Python."""
    counts = Counter(os for os, _ in systems)
    whole = [os for os in counts if counts[os] == python_count]
    if len(whole) == len(_PLATFORMS):
        return ""
    clauses = [f"sys_platform == '{_PLATFORMS[os]}'" for os in whole]
    clauses += [
        f"sys_platform == '{_PLATFORMS[os]}' and python_version == '{python}'"
        for os, python in systems
        if os not in whole
    ]
    return " or ".join(clauses)


def read_poetry_lock(content: Table, source: Source) -> StackText:
    packages, extras = content["package"], content.get("extras", {})
    stack = StackText(source.name)
    groups = {group for package in packages for group in package.get("groups", ())} - {"main"}
    stack.choices = [*extras, *sorted(groups)]
    chosen = {"main", *source.chosen, *_default_groups(source)}
    asked = {canonicalize_name(n) for key in extras if key in chosen for n in extras[key]}
    counts = Counter(package["name"] for package in packages)
    for package in packages:
        origin = package.get("source", {})
        is_release = origin.get("type", "legacy") == "legacy" or origin["url"].endswith(".whl")
        line = _locked(package, "" if is_release else origin["url"])
        markers = package.get("markers", "")
        if "groups" in package:
            for group in package["groups"]:
                marker = markers if isinstance(markers, str) else markers.get(group, "")
                if canonicalize_name(group) in chosen:
                    stack.lines.packages.append(with_marker(line, given_choices(marker, chosen)))
        elif package.get("optional") and canonicalize_name(package["name"]) not in asked:
            continue
        elif counts[package["name"]] > 1:
            # Before Poetry 2, a lock did not say where each of its versions applies.
            stack.lines.add_unread(f"{package['name']} (locked at several versions)")
        else:
            stack.lines.packages.append(line)
    add_python(stack.lines, content["metadata"].get("python-versions", ""), source)
    return _compared_with_project(stack, source)


def read_pylock(content: Table, source: Source) -> StackText:
    stack = StackText(source.name)
    stack.choices = [*content.get("extras", ()), *content.get("dependency-groups", ())]
    chosen = {*source.chosen, *content.get("default-groups", ())}
    for package in content.get("packages", ()):
        origin = package.get("vcs") or package.get("directory") or {}
        line = _locked(package, origin.get("url") or origin.get("path", ""))
        marker = given_choices(package.get("marker", ""), chosen)
        stack.lines.packages.append(with_marker(line, marker))
    add_python(stack.lines, content.get("requires-python", ""), source)
    return stack


def _locked(package: Table, address: str) -> str:
    if address or "version" not in package:
        return f"{package['name']} @ {re.sub(r'[;#].*', '', address) or 'an archive'}"
    return f"{package['name']}=={package['version']}"


def _default_groups(source: Source) -> set[str]:
    file = source.beside("pyproject.toml")
    groups = default_groups(toml_table(file.text, file.name)) if file else {"dev"}
    return set(map(canonicalize_name, groups))


def _compared_with_project(stack: StackText, source: Source) -> StackText:
    """Name a framework that pyproject.toml asks for in a version that the lock does not have."""
    if not (file := source.beside("pyproject.toml")):
        return stack
    asked = read_pyproject(toml_table(file.text, file.name), file).lines.packages
    python = pythons_in("".join(stack.lines.constraints).removeprefix("python"))[0]
    locked = {spec.name: spec for spec in parse_packages(stack.lines.packages, "linux", python)}
    for spec in parse_packages(asked, "linux", python):
        if framework_of(spec.name) and spec.kind == "release":
            has = locked.get(spec.name)
            if not has or (
                has.version and not allows(spec.specifier, tagged(has.version, has.variant))
            ):
                stack.lines.add_unread(f"{spec.line} in {file.name} (the lock is out of date)")
    return stack
