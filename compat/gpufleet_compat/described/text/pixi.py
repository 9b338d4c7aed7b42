"""Reads pixi.toml and pixi.lock."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from gpufleet_compat.described.text.conditions import with_marker
from gpufleet_compat.described.text.source import Source
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.described.text.toml_text import Table
from gpufleet_compat.frameworks import ALIASES, FRAMEWORKS, framework_of
from gpufleet_compat.model.package_spec import CONDA_CUDAS
from gpufleet_proto.errors import InputError

_LINUX, _WINDOWS = "sys_platform == 'linux'", "sys_platform == 'win32'"
_TARGETS = {
    "linux-64": _LINUX,
    "linux": _LINUX,
    "unix": _LINUX,
    "win-64": _WINDOWS,
    "win": _WINDOWS,
}
_CONDA_FILE = re.compile(r"([\w.+-]+)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2)")
_PYPI_FILE = re.compile(r"([\w.-]+?)-(\d[\w.+!]*)(?:-.+\.whl|\.tar\.gz|\.zip)")


def read_pixi(content: Table, source: Source) -> StackText:
    stack = StackText(source.name)
    add_pixi_tables(stack, content, source)
    return stack


def add_pixi_tables(stack: StackText, content: Table, source: Source) -> set[str]:
    """Add the chosen environment's packages, and return the names of its features."""
    environments = content.get("environments", {})
    stack.choices = [*environments]
    environment = environments.get(_chosen(environments, source), [])
    if isinstance(environment, list):
        environment = {"features": environment}
    names = environment.get("features", [])
    features = [] if environment.get("no-default-feature") else [content]
    features += [content.get("feature", {}).get(name, {}) for name in names]
    for feature in features:
        targets = {_TARGETS[k]: v for k, v in feature.get("target", {}).items() if k in _TARGETS}
        for key in ("dependencies", "pypi-dependencies"):
            for marker, table in [("", feature), *targets.items()]:
                for name, spec in table.get(key, {}).items():
                    # A target's entry replaces the general one.
                    replaced = [m for m in targets if name in targets[m].get(key, {})]
                    markers = [marker] if marker else [m.replace("==", "!=") for m in replaced]
                    spec = {"version": spec} if isinstance(spec, str) else spec
                    add = _add_conda if key == "dependencies" else _add_pypi
                    add(stack, name, spec, markers)
        options = feature.get("pypi-options", {})
        urls = [*options.get("extra-index-urls", ()), *filter(None, [options.get("index-url")])]
        stack.lines.packages += [f"--extra-index-url {url}" for url in urls]
    # With CUDA among the system's requirements, the solver takes builds for that major or older.
    cudas = [feature.get("system-requirements", {}).get("cuda") for feature in features]
    is_said = any(line.startswith(CONDA_CUDAS) for line in stack.lines.conda_packages)
    by_conda = (line.split()[0] for line in stack.lines.conda_packages)
    has_build = any(framework_of(ALIASES.get(name, name)) for name in by_conda)
    if (cuda := max(map(str, filter(None, cudas)), default="")) and has_build and not is_said:
        stack.lines.conda_packages.append(f"cuda-version {cuda.partition('.')[0]}.*")
    return set(map(canonicalize_name, names))


def _chosen(environments: Iterable[str], source: Source) -> str:
    named = [name for name in environments if canonicalize_name(name) in source.chosen]
    if len(named) > 1:
        raise InputError(f"{' and '.join(named)} are separate environments. Choose one.")
    return named[0] if named else "default"


def _add_conda(stack: StackText, name: str, spec: Table, markers: list[str]) -> None:
    if spec.keys() & {"path", "git", "url"}:
        stack.lines.add_unread(f"{name} in {stack.name}")
        return
    version = spec.get("version", "*").replace(" ", "")
    stack.lines.conda_packages.append(
        with_marker(f"{name} {version} {spec.get('build', '')}", *markers)
    )


def _add_pypi(stack: StackText, name: str, spec: Table, markers: list[str]) -> None:
    extras = f"[{','.join(spec['extras'])}]" if spec.get("extras") else ""
    address = spec.get("git") or spec.get("url") or spec.get("path")
    index, framework = spec.get("index"), FRAMEWORKS.get(name)
    if index and framework and framework.indexes_in([index])[0]:
        stack.lines.packages.append(with_marker(f"--index-url {index}", *markers))
    elif index and framework:
        address = index
    version = f" @ {address}" if address else re.sub(r"^\*$", "", spec.get("version", ""))
    stack.lines.packages.append(with_marker(name + extras + version, *markers))


def read_pixi_lock(content: Table, source: Source) -> StackText:
    environments = content["environments"]
    stack = StackText(source.name, choices=[name.replace("_", "-") for name in environments])
    platforms = environments.get(_chosen(environments, source), {}).get("packages", {})
    records = {row["pypi"]: row for row in content.get("packages") or () if "pypi" in row}
    # Newer locks give their platforms names of their own.
    subdirs = {p["name"].replace("-", "_"): p.get("subdir") for p in content.get("platforms", ())}
    for platform, rows in platforms.items():
        marker = _TARGETS.get(subdirs.get(platform) or platform.replace("_", "-"))
        for row in rows if marker else ():
            address = row.get("conda") or row.get("pypi") or " ".join(row.values())
            file = unquote(address.partition("#")[0].rpartition("/")[2])
            if "conda" in row and (conda := _CONDA_FILE.fullmatch(file)):
                stack.lines.conda_packages.append(f"{' '.join(conda.groups())} ; {marker}")
            elif "pypi" in row and (pypi := _PYPI_FILE.fullmatch(file)):
                stack.lines.packages.append(f"{pypi[1]}=={pypi[2]} ; {marker}")
            elif name := records.get(address, {}).get("name"):
                stack.lines.packages.append(f"{name} @ {address} ; {marker}")
            else:
                stack.lines.add_unread(address)
    return stack
