"""Reads this machine, with no daemon."""

import os
import stat
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpufleet._internal.image_names import images_named, no_such_image
from gpufleet_agent import layouts, system
from gpufleet_agent.layouts import enclosing_prefix, environment_of_interpreter
from gpufleet_agent.locators.image_places import kind_of_file
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.snapshot import take_snapshot
from gpufleet_agent.system import files, mounts
from gpufleet_agent.system.paths import allow_network, reach
from gpufleet_common.work import step
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.images import name_and_path_in

_IS_AN_IMAGE = "{} is an image. Judge it with `gpufleet check`, which also says how to mend it."


def scope_of(
    paths: Sequence[str], exclude: Sequence[str], host_root: str, *, for_caller: bool = False
) -> Scope:
    if not system.IS_SUPPORTED:
        raise InputError(
            "gpufleet reads only Linux and Windows machines. "
            "Describe this one with `gpufleet check --stack`."
        )
    if for_caller:
        allow_network()
    return mounts.skipping_hung_mounts(lambda: _scope(paths, exclude, host_root, for_caller))


def _scope(paths: Sequence[str], exclude: Sequence[str], host_root: str, for_caller: bool) -> Scope:
    for path in paths:
        if not files.is_utf8(files.real_path(path)):
            raise InputError(f"The name of {files.printable_path(path)} is not UTF-8. Rename it.")
    if host_root and not os.path.isdir(host_root):
        raise InputError(f"--host-root: there is no folder {host_root}.")
    return Scope(
        paths=tuple(dict.fromkeys(_resolved(path) for path in paths)),
        exclude=tuple(
            _resolved(entry) if os.path.dirname(entry) and entry[0] != "*" else entry
            for entry in exclude
        ),
        host_root=files.real_path(host_root).rstrip(os.sep) if host_root else "",
        for_caller=for_caller,
    )


def _resolved(path: str) -> str:
    """Return the real path, or for an interpreter or a site folder, its environment's."""
    path = os.path.abspath(os.path.expanduser(path))
    if _is_interpreter(path):
        return environment_of_interpreter(path)
    return files.real_path(enclosing_prefix(path) or path)


def _is_interpreter(path: str) -> bool:
    return layouts.is_interpreter(path) and files.is_file(path)


def read_this_machine(
    paths: Sequence[str],
    exclude: Sequence[str],
    host_root: str,
    *,
    with_images: bool = False,
) -> Snapshot:
    """With images, a path may also be an image's file, or its name in the caller's stores."""
    paths = [match for path in paths for match in _expand_wildcards(path)]
    # Verdicts call an image's environment "docker://train:v1#/opt/conda".
    paths = [(name_and_path_in(path) or (path,))[0] for path in paths]
    named = {path: images_named(path) for path in paths}
    if not with_images and (name := next(filter(named.get, named), None)):
        raise InputError(_IS_AN_IMAGE.format(name))
    images = tuple(image for found in named.values() for image in found)
    paths = [path for path in paths if not named[path]]
    scope = scope_of([*paths, *(store for store, _ in images)], exclude, host_root, for_caller=True)
    scope = replace(scope, reads_images=scope.reads_images and with_images, named_images=images)
    for path in map(os.path.expanduser, paths):
        mounts.skipping_hung_mounts(partial(_require_searchable, path, with_images))
    return take_snapshot(scope, lambda subject: step(f"Reading {subject}"))


def read_agent_snapshot(scope: Scope, state_dir: Path) -> Snapshot:
    """Return the Snapshot that the agent in `state_dir` would report now. Nothing is written.

    That includes the environments that it knows, and what their past jobs showed.
    """
    from gpufleet_agent.daemon.state import read_memory

    memory = read_memory(state_dir)
    snapshot = take_snapshot(scope, memory=memory)
    if memory is None:
        reason = "the agent's memory of past jobs cannot be read"
        snapshot.not_scanned.add(path=files.printable_path(str(state_dir)), reason=reason)
    return snapshot


def _expand_wildcards(path: str) -> list[str]:
    """Expand wildcards on Windows, where shells do not and no file name can hold * or ?."""
    if sys.platform != "win32" or not {"*", "?"}.intersection(path):
        return [path]
    import glob

    pattern = os.path.expanduser(path).replace("[", "[[]")
    matches = sorted(glob.glob(pattern))
    return [match for match in matches if os.path.isdir(match) or _is_interpreter(match)] or [path]


def _require_searchable(path: str, with_images: bool) -> None:
    try:
        if stat.S_ISDIR(files.status(path).st_mode):
            os.scandir(reach(path)).close()
        elif kind_of_file(path):
            if not with_images:
                raise InputError(_IS_AN_IMAGE.format(path))
        elif not layouts.is_interpreter(path):
            raise InputError(
                f"{path} is not an environment or a folder. Give one, or judge a described stack "
                "with `gpufleet check --stack` and a list of packages with `gpufleet check -r`."
            )
    except OSError as error:
        raise InputError(
            f"Cannot look in {path}: {error.strerror}. Give an environment, "
            "or a folder that holds some." + no_such_image(path) * with_images
        ) from None
