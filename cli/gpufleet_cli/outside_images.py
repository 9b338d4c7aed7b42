"""Keeps images from the commands that change or run what they find."""

from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Snapshot


def outside_images(snapshot: Snapshot, path: str) -> Snapshot:
    """Drop the images, whose paths are not the host's. Raises InputError if that leaves nothing."""
    if snapshot.image_environments and not snapshot.environments:
        raise InputError(
            f"{path} is or holds an image, which gpufleet neither changes nor starts. "
            "gpufleet check on it names the tag or the Dockerfile edit that would help."
        )
    snapshot.ClearField("image_environments")
    snapshot.ClearField("container_runtime")
    return snapshot
