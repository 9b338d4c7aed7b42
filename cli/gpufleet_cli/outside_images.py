"""Keeps the commands that change or run an environment out of unpacked images and their stores."""

import os
from contextlib import suppress
from pathlib import Path

from gpufleet_agent.locators.image_places import kind_of
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Snapshot


def outside_images(snapshot: Snapshot, path: str) -> Snapshot:
    """Return the facts that bear on the host's own environments.

    Raises InputError for a path in an image, whose links and scripts would lead out of it.
    """
    asked = Path(os.path.abspath(os.path.expanduser(path)))
    found = (Path(environment.path) for environment in snapshot.environments)
    if folder := image_around(asked, *found):
        raise InputError(
            f"{folder} holds an image, which gpufleet neither changes nor starts. "
            "Judge it with `gpufleet check`."
        )
    snapshot.ClearField("container_runtime")
    return snapshot


def image_around(*places: Path) -> Path | None:
    """Return the unpacked image or the store that holds one of these places, if any does."""
    for folder in {parent for place in places for parent in (place, *place.parents)}:
        with suppress(OSError):
            if kind_of(str(folder)):
                return folder
    return None
