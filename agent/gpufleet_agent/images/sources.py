"""Lists the images at a place, and opens one."""

import errno
from typing import NamedTuple

from gpufleet_agent.images.image_files import open_image
from gpufleet_agent.images.layer_indexes import hides_marks, marks_in
from gpufleet_agent.images.layers import (  # type: ignore[attr-defined, unused-ignore]
    folder_root,
    overlay_root,
)
from gpufleet_agent.images.squashfs import Squashfs
from gpufleet_agent.images.stores import docker_images, podman_images
from gpufleet_agent.locators import image_places
from gpufleet_agent.system import files, mounts
from gpufleet_agent.system.roots import Root
from gpufleet_proto.facts_pb2 import Image
from gpufleet_proto.scan_pb2 import ImageSource


def images_at(place: str) -> list[ImageSource]:
    """Return the images of a store, or the one that a file or folder is. Raises OSError."""
    mounts.refuse_if_hung(place)
    fingerprint = files.fingerprint_of(place)
    if fingerprint == files.HIDDEN:
        raise OSError(errno.EACCES, "it is out of reach")
    # A store's own folder changes with each container.
    with files.recording():
        kind = image_places.kind_of(place)
    if kind not in ("docker", "podman"):
        fingerprint = files.record_fingerprint(place)
    match kind:
        case None:
            return []
        case "docker":
            return docker_images(place)
        case "podman":
            return podman_images(place)
        case "containerd":
            # Docker runs a containerd even while it keeps its images elsewhere.
            if not files.names_in(f"{place}/io.containerd.snapshotter.v1.overlayfs/snapshots"):
                return []
            raise OSError(errno.ENOTSUP, "containerd's images are read only while they run")
    image = Image(name=place, engine=kind, location=place)
    return [ImageSource(image=image, stamp=fingerprint if files.is_file(place) else "")]


class OpenImage(NamedTuple):
    root: Root
    squashfs: Squashfs | None = None

    def refuse_if_damaged(self) -> None:
        if self.squashfs and self.squashfs.damage:
            raise self.squashfs.damage


def open_source(source: ImageSource) -> OpenImage:
    """Raises OSError."""
    location = source.image.location
    if source.process:
        return OpenImage(folder_root(f"/proc/{source.process}/root"))
    if source.layers:
        # The lowest layer deletes nothing.
        upper = zip(source.layers[:-1], source.layer_indexes, strict=False)
        listed = {layer: marks_in(index) for layer, index in upper if hides_marks(layer)}
        return OpenImage(overlay_root(source.layers, listed))
    if source.image.digest:
        raise OSError(errno.ENOENT, "it has no layers")
    if files.is_dir(location):
        return OpenImage(folder_root(location))
    file = files.open_regular(location)
    try:
        squashfs = open_image(file)
    except OSError:
        file.close()
        raise
    return OpenImage(squashfs.root, squashfs)
