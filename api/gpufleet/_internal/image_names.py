"""Finds a local image by the name that its engine would take."""

import os
import re
import sys
from difflib import get_close_matches

from gpufleet_agent.locators import image_places
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Image

_NAME = re.compile(r"[A-Za-z0-9][\w.:/@-]*")
# The registries that engines leave out of a short name.
_IMPLIED = re.compile(r"(?:(?:index\.)?docker\.io/|localhost/)?(?:library/)?")


def images_named(name: str) -> list[tuple[str, str]]:
    """Return the store and digest of each image with this name or id, unless it names a file."""
    if not _may_be_image(name):
        return []
    images, _ = _local_images()
    matches = [i for i in images if _short(name) in map(_short, (i.name, *i.other_names))]
    if not matches and re.fullmatch(r"(?:sha256:)?[0-9a-f]{4,64}", name):
        matches = [i for i in images if i.digest.startswith(f"sha256:{name.rpartition(':')[2]}")]
    return [(image.location, image.digest) for image in matches]


def no_such_image(name: str) -> str:
    """Return what to add to the error for a path that is not there."""
    if not _may_be_image(name):
        return ""
    images, problems = _local_images()
    names = {_short(one): one for image in images for one in (image.name, *image.other_names)}
    near = " or ".join(names[one] for one in get_close_matches(_short(name), names, cutoff=0.7))
    unread = "".join(f" {text}." for text in problems)
    return f" No local image has that name either.{unread}" + f" Did you mean {near}?" * bool(near)


def _may_be_image(name: str) -> bool:
    return sys.platform == "linux" and bool(_NAME.fullmatch(name)) and not os.path.lexists(name)


def _local_images() -> tuple[list[Image], list[str]]:
    """Return the images in the caller's stores and the system's, and why any were not read."""
    images: list[Image] = []
    problems = []
    if sys.platform == "linux":
        from gpufleet_agent.images.sources import images_at

        stores = [*image_places.user_stores(os.path.expanduser("~")), *image_places.system_stores()]
        if data := os.environ.get("XDG_DATA_HOME"):
            stores += [f"{data}/containers/storage", f"{data}/docker"]
        for store in dict.fromkeys(map(files.real_path, stores)):
            try:
                found = (source.image for source in images_at(store))
                images += [
                    image for image in found if image.digest and not image.read_while_running
                ]
            except OSError as error:
                problems.append(f"{store} was not searched: {error.strerror}")
    return images, problems


def _short(name: str) -> str:
    has_tag = {":", "@"} & {*name.rpartition("/")[2]}
    return _IMPLIED.sub("", name, count=1) + ("" if has_tag else ":latest")
