"""Commands that would undo a change."""

import re
from collections.abc import Sequence

from gpufleet_compat.diff.containers import short_id
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.fixes import quoting, steps
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_proto.facts_pb2 import Environment, Image
from gpufleet_proto.verdicts_pb2 import Change

_PLAIN = re.compile(r"[a-z0-9][\w.+-]*", re.ASCII)


def rollback(changes: Sequence[Change], working: JudgedSnapshot) -> dict[str, list[str]]:
    """Return, by environment path, the commands that put its packages back.

    A driver gets none, because undoing its change depends on how it was installed.
    """
    by_path: dict[str, list[Change]] = {}
    for change in changes:
        if change.environment in working.environments:
            by_path.setdefault(change.environment, []).append(change)
    undo = {path: _for_environment(working.environments[path], by_path[path]) for path in by_path}
    return {path: lines for path, lines in undo.items() if lines}


def _for_environment(environment: Environment, changes: Sequence[Change]) -> list[str]:
    if environment.HasField("image"):
        return _for_image(environment.image, changes)
    by_conda = {(package.name, package.version) for package in environment.conda_packages}
    by_pip = {
        (package.name, package.version) for site in environment.sites for package in site.packages
    }
    listed = (one.package for site in environment.sites for one in site.distributions)
    by_pip |= {(package.name, package.version) for package in listed}
    earlier = [
        (change.what, change.before)
        for change in changes
        if _PLAIN.fullmatch(change.what) and _PLAIN.fullmatch(change.before)
    ]
    # A new package may have overwritten the files of its variant for another CUDA, or for the GPU.
    added = {_family(change.what) for change in changes if not change.before and change.after}
    earlier += sorted(
        pair for pair in by_pip if _family(pair[0]) in added and _PLAIN.fullmatch(pair[1])
    )
    conda = [f"{name}={version}" for name, version in earlier if (name, version) in by_conda]
    pip = [
        f"{name}=={version}" for name, version in earlier if (name, version) in by_pip - by_conda
    ]
    needed = [steps.conda_install(*conda)] if conda else []
    # A framework's own index lacks most other packages, so its builds get a command of their own.
    by_index: dict[str, list[str]] = {}
    for pin in dict.fromkeys(pip):
        name, _, version = pin.partition("==")
        index = FRAMEWORKS[name].index_arguments(version) if name in FRAMEWORKS else []
        by_index.setdefault(index[-1] if index else "", []).append(pin)
    needed += [steps.reinstall(*pins, index=index) for index, pins in by_index.items()]
    return list(steps.fix(environment, "", *needed).commands)


def _for_image(image: Image, changes: Sequence[Change]) -> list[str]:
    """Give the tag back to the earlier image, which its engine keeps until that is pruned."""
    if image.engine not in ("docker", "podman") or all(c.what != "image" for c in changes):
        return []
    command = quoting.line("linux", [image.engine, "tag", short_id(image), image.name])
    return [command] if quoting.is_safe(command) and _PLAIN.fullmatch(short_id(image)) else []


def _family(name: str) -> str:
    return re.sub(r"-(cu\d+|cpu|gpu)$", "", name)
