"""Lists the images in Docker's and Podman's stores, from the engines' own records."""

import base64
import errno
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gpufleet_agent.images.variables import reported_variables
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Image
from gpufleet_proto.scan_pb2 import ImageSource

MAX_IMAGES = 1000
MAX_LAYERS = 500
MAX_TAGS = 32
MAX_NAME_CHARACTERS = 512
MAX_RECORD_BYTES = 32 << 20
_MAX_CONFIG_BYTES = 4 << 20
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_DOCKER_DRIVERS = ("overlay2", "fuse-overlayfs")
# What JSON of an unexpected shape raises.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def docker_images(store: str) -> list[ImageSource]:
    """Raises OSError if the store cannot be read."""
    containers = _docker_containers(store)
    sources: dict[str, ImageSource] = {}
    with _refusing_malformed():
        for driver in files.names_in(f"{store}/image"):
            tags: dict[str, list[str]] = {}
            listed = _load(f"{store}/image/{driver}/repositories.json", {})
            for repository in (listed.get("Repositories") or {}).values():
                for name, digest in repository.items():
                    tags.setdefault(_id(digest), []).append(name)
            if tags and driver not in _DOCKER_DRIVERS:
                raise OSError(errno.ENOTSUP, f"Docker's {driver} store is not read")
            configs = f"{store}/image/{driver}/imagedb/content/sha256"
            used = [id_ for id_ in containers if files.is_file(f"{configs}/{id_}")]
            for id_ in _limited([*tags, *used]):
                source = sources[id_] = _source("docker", store, id_, tags.get(id_, []))
                with _blaming(source):
                    config = _configure(source, f"{configs}/{id_}")
                    _add_layers(source, _docker_layers(store, driver, config))
    for id_, (name, ids) in containers.items():
        # Its layers are in containerd's store. The record still names a running container.
        if id_ not in sources:
            sources[id_] = _source("docker", store, id_, [name])
            sources[id_].image.read_while_running = True
        sources[id_].container_ids.extend(ids)
    return list(sources.values())


def _docker_layers(store: str, driver: str, config: Any) -> list[tuple[str, str]]:
    layers: list[tuple[str, str]] = []
    chain = ""
    for diff in config["rootfs"]["diff_ids"][: MAX_LAYERS + 1]:
        chain = (
            hashlib.sha256(f"sha256:{chain} {diff}".encode()).hexdigest() if chain else _id(diff)
        )
        record = f"{store}/image/{driver}/layerdb/sha256/{chain}"
        cache_id = files.read_start(f"{record}/cache-id", 128).decode().strip()
        if not re.fullmatch(r"[\w-]+", cache_id):
            raise ValueError(cache_id)
        layers.insert(0, (f"{store}/{driver}/{cache_id}/diff", f"{record}/tar-split.json.gz"))
    return layers


def _docker_containers(store: str) -> dict[str, tuple[str, list[str]]]:
    """Return, by image id, the name that it was started by and its containers' ids."""
    found: dict[str, tuple[str, list[str]]] = {}
    with files.recording():
        for folder in files.paths_in(f"{store}/containers"):
            with suppress(OSError, *_MALFORMED):
                config = _load(f"{folder}/config.v2.json", {})
                name, id_ = str(config["Config"]["Image"]), _id(os.path.basename(folder))
                found.setdefault(_id(config["Image"]), (name, []))[1].append(id_)
    return found


def podman_images(store: str) -> list[ImageSource]:
    """Raises OSError if the store cannot be read."""
    sources = []
    drivers = [name[:-7] for name in files.names_in(store) if name.endswith("-images")]
    with _refusing_malformed():
        for driver in drivers:
            images = {_id(i["id"]): i for i in _load(f"{store}/{driver}-images/images.json", [])}
            if images and driver not in ("overlay", "vfs"):
                raise OSError(errno.ENOTSUP, f"Podman's {driver} store is not read")
            # These change with each container, and no image does.
            with files.recording():
                layers = _load(f"{store}/{driver}-layers/layers.json", [])
                containers = _podman_containers(f"{store}/{driver}-containers")
            parents = {layer["id"]: layer.get("parent") for layer in layers}
            wanted = (i for i, image in images.items() if image.get("names") or i in containers)
            for id_ in _limited(wanted):
                source = _source("podman", store, id_, images[id_].get("names") or [])
                source.container_ids.extend(containers.get(id_, ()))
                # A manifest list has no layer.
                if top := images[id_].get("layer"):
                    sources.append(source)
                    key = base64.b64encode(f"sha256:{id_}".encode()).decode()
                    with _blaming(source):
                        _configure(source, f"{store}/{driver}-images/{id_}/={key}")
                        _add_layers(source, _podman_layers(store, driver, top, parents.get))
    return sources


def _podman_layers(
    store: str, driver: str, top: str, parent_of: Callable[[str, str], str | None]
) -> Iterator[tuple[str, str]]:
    if driver == "vfs":  # Each layer is a whole copy.
        yield f"{store}/vfs/dir/{_id(top)}", ""
        return
    layer: str | None = top
    for _ in range(MAX_LAYERS + 1):
        if not layer:
            return
        yield f"{store}/overlay/{_id(layer)}/diff", f"{store}/overlay-layers/{layer}.tar-split.gz"
        if (layer := parent_of(layer, "?")) == "?":
            raise OSError(errno.ENOENT, "one of its layers is not in this store")


def _podman_containers(folder: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in ("containers.json", "volatile-containers.json"):
        with suppress(OSError, *_MALFORMED):
            for container in _load(f"{folder}/{name}", []):
                ids = found.setdefault(container.get("image", ""), [])
                ids += [_id(container["id"]), _id(container["layer"])]
    return found


def _add_layers(source: ImageSource, layers: Iterable[tuple[str, str]]) -> None:
    for folder, index in layers:
        source.layers.append(folder)
        source.layer_indexes.append(index)
    if len(source.layers) > MAX_LAYERS:
        raise OSError(errno.E2BIG, f"it has more than {MAX_LAYERS} layers")


def _source(engine: str, store: str, id_: str, names: Iterable[str]) -> ImageSource:
    tags = sorted(
        {name[:MAX_NAME_CHARACTERS] for name in names if name.isprintable()},
        key=lambda name: ("@" in name, name),
    )
    # Docker also lists each tag's repository with the manifest's digest.
    tags = [tag for tag in tags if "@" not in tag][:MAX_TAGS] or tags[:1]
    image = Image(engine=engine, location=store, digest=f"sha256:{id_}", other_names=tags[1:])
    image.name = tags[0] if tags else id_[:12]
    return ImageSource(image=image, stamp=image.digest)


def _configure(source: ImageSource, path: str) -> Any:
    """Fill in what the image's configuration says, and return it."""
    config = json.loads(files.read_start(path, _MAX_CONFIG_BYTES))
    settings = config.get("config") or {}
    variables = dict(entry.partition("=")[::2] for entry in settings.get("Env") or ())
    source.image.variables.update(reported_variables(variables, for_scripts=True))
    if architecture := config.get("architecture"):
        source.image.architecture = _ARCHITECTURES.get(architecture, architecture[:32])
    user = str(settings.get("User") or "").partition(":")[0]
    home = "/root" if user in ("", "0", "root") else f"/home/{user}"
    source.home = variables.get("HOME", home)[:4096]
    source.entrypoint.extend(word[:4096] for word in (settings.get("Entrypoint") or ())[:8])
    return config


@contextmanager
def _blaming(source: ImageSource) -> Iterator[None]:
    """Put a failure down to this image alone."""
    try:
        yield
    except OSError as error:
        source.error = files.reason(error)
    except _MALFORMED:
        source.error = "its engine's record of it is damaged"


@contextmanager
def _refusing_malformed() -> Iterator[None]:
    try:
        yield
    except _MALFORMED:
        raise OSError(errno.EINVAL, "its list of images is damaged") from None


def _limited(ids: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(ids))
    if len(distinct) > MAX_IMAGES:
        raise OSError(errno.E2BIG, f"it holds more than {MAX_IMAGES:,} images")
    return distinct


def _load(path: str, default: object) -> Any:
    text = files.read_text(path, MAX_RECORD_BYTES)
    return (json.loads(text) if text else None) or default


def _id(digest: str) -> str:
    """Return the hexadecimal part, which is safe in a path. Raises ValueError for anything else."""
    if not (match := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", digest)):
        raise ValueError(digest)
    return match[1]
