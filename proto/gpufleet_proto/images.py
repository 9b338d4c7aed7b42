"""How an environment in an image is told from the host's own, and from other images'."""

import re

from gpufleet_proto.facts_pb2 import Activity, Environment, Snapshot

_KEY = re.compile(r"(?P<image>\w*(?:\+[^/]*)?://(?P<name>.*?))#(?P<path>/[^#]*)", re.DOTALL)


def every_environment(snapshot: Snapshot) -> list[Environment]:
    return [*snapshot.environments, *snapshot.image_environments]


def add_environment(snapshot: Snapshot, environment: Environment) -> None:
    is_in_image = environment.HasField("image")
    (snapshot.image_environments if is_in_image else snapshot.environments).append(environment)


def place_of(environment: Environment) -> str:
    """Return what verdicts call an environment: its path or, in an image, no path on the host.

    That is as in "docker://pytorch/pytorch:latest#/opt/conda" or "podman+user1://train:v2#/venv".
    It stays the same when a tag is pulled anew.
    """
    if not environment.HasField("image"):
        return environment.path
    image, owner = environment.image, environment.owner
    store = "" if owner in ("", "root") or image.name.startswith("/") else f"+{owner}"
    return f"{image.engine}{store}://{image.name}#{environment.path.replace('#', '%23')}"


def image_in(place: str) -> str:
    """Return the part of a place that identifies its image, or "" for a path on the host."""
    match = _KEY.fullmatch(place)
    return match["image"] if match else ""


def name_and_path_in(place: str) -> tuple[str, str] | None:
    """Return the image's name and the path inside it, or None for a path on the host."""
    match = _KEY.fullmatch(place)
    return (match["name"], match["path"]) if match else None


def users_of(environment: Environment) -> list[str]:
    return sorted({container.user for container in environment.image.containers} - {""})


def activity_in(snapshot: Snapshot) -> list[Activity]:
    """Return when each environment last ran, in images too."""
    return [
        *snapshot.activity,
        *(
            Activity(environment=place_of(one), owner=one.owner, last_running=max(times))
            for one in snapshot.image_environments
            if (times := [container.last_running for container in one.image.containers])
        ),
    ]
