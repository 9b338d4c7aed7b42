"""Reads an image in the worker, with the probes that read the host."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from gpufleet_agent import layouts
from gpufleet_agent.images.sources import OpenImage, open_source
from gpufleet_agent.images.variables import reported_variables
from gpufleet_agent.libraries.cuda_compat import read_cuda_compat
from gpufleet_agent.libraries.system import read_system
from gpufleet_agent.locators import LOCATORS
from gpufleet_agent.locators.walk import Walk, environment_at
from gpufleet_agent.scanning.environment_reader import read_environment
from gpufleet_agent.system import files
from gpufleet_agent.variables.images import APPTAINER_SCRIPTS, starting_state
from gpufleet_proto.facts_pb2 import Image, VariableSource
from gpufleet_proto.scan_pb2 import Account, ImageSource, ScanReply, ScanRequest
from gpufleet_proto.variables import folders_in

MAX_ENVIRONMENTS = 32
# Large trees of a system, which hold no environment.
_NOT_SEARCHED = (
    *("/etc/", "/usr/local/cuda*/", "/usr/local/include/", "/usr/src/"),
    *("/var/cache/", "/var/lib/apt/", "/var/lib/dpkg/", "/var/log/", "/var/spool/"),
)
# What shows a change in an image that is a folder.
_WATCHED = ("-packages", "/conda-meta", "/bin", "/ld.so.cache", "/environment", "/envs", ".sh")
_MACHINES = {b"\x3e\0": "x86_64", b"\xb7\0": "aarch64", b"\x15\0": "ppc64le", b"\x03\0": "i686"}
_GPU_DEVICE = re.compile(r"nvidia\d+|dxg")


def read_image(request: ScanRequest.ReadImage) -> ScanReply:
    """Raises OSError."""
    source = request.source
    if not request.environment:
        _opened.cache_clear()
    image = _opened(source.SerializeToString(deterministic=True))
    try:
        with files.inside(image.root) as seen:
            reply = _read(source, request.environment) if request.environment else _survey(source)
    finally:
        image.refuse_if_damaged()
    if source.process:
        # What was mounted into it goes when it ends, and would read as missing.
        os.stat(f"/proc/{source.process}/root/")
    elif not source.stamp:
        for path in seen:
            if path.endswith(_WATCHED):
                files.record_fingerprint(source.image.location + image.root.real_path(path))
    return reply


@lru_cache(1)
def _opened(source: bytes) -> OpenImage:
    """Keep the last image open, as each of its environments is asked for in turn."""
    return open_source(ImageSource.FromString(source))


def _survey(source: ImageSource) -> ScanReply:
    """Return the image's own facts, and the environments in it."""
    variables = starting_state(source).values
    walk = Walk(["/"], [*_NOT_SEARCHED, *map(_literally, source.mount_points)])
    walk.run()
    hints = [*source.hints, *_hints(variables), *walk.environments]
    found = list(dict.fromkeys(filter(None, map(environment_at, hints))))
    # Many a squashfs holds only a data set.
    reply = ScanReply(gaps=walk.gaps if found or _is_system(source) else [])
    if len(found) > MAX_ENVIRONMENTS:
        reply.gaps.add(path="/", reason=f"it has more than {MAX_ENVIRONMENTS} environments")
    for path in found[:MAX_ENVIRONMENTS]:
        reply.stamps[path] = _stamp(path, variables)
    if found:
        reply.image.CopyFrom(_image_facts(source, variables, found))
    if source.process:
        reply.has_gpu_device = any(map(_GPU_DEVICE.fullmatch, files.names_in("/dev")))
    return reply


def _image_facts(source: ImageSource, variables: Mapping[str, str], found: list[str]) -> Image:
    image = Image(
        variables=reported_variables(variables),
        system=read_system(),
        cuda_compat=read_cuda_compat(),
        architecture=source.image.architecture or _architecture(found),
    )
    if not _is_system(source):
        why = "it holds no system, so it runs on top of another image"
        image.system.probe.CopyFrom(files.unreadable(why))
    return image


def _is_system(source: ImageSource) -> bool:
    marks = ("/bin", "/etc", "/lib", "/usr", APPTAINER_SCRIPTS)
    return bool(source.layers or source.process or any(map(files.is_dir, marks)))


def _read(source: ImageSource, path: str) -> ScanReply:
    state = starting_state(source)
    variables = {name: state.values[name] for name in state.exported if name in state.values}
    account = Account(name="root", home=variables.get("HOME", "/root"), is_caller=True)
    account.variables.update(variables)
    environment = read_environment(path, account, [])
    for facts in environment.variable_sources if environment else ():
        if facts.kind == VariableSource.LOGIN:
            facts.origin = (
                "the container's variables" if source.process else "the image's variables"
            )
            facts.doubts.extend(state.doubts[:8])
    return ScanReply(environment=environment)


def _hints(variables: Mapping[str, str]) -> Iterator[str]:
    yield from (variables.get(name, "") for name in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    for folder in folders_in(variables.get("PATH", "")):
        yield from (f"{folder}/{name}" for name in ("python", "python3"))
    # A running container's home may be the host's, with all of the user's environments.
    home = variables.get("HOME", "/root")
    is_own = files.is_dir(home) and files.status(home).st_dev == files.status("/").st_dev
    for locate in LOCATORS:
        yield from locate(home if is_own else "/nonexistent")


def _stamp(path: str, variables: Mapping[str, str]) -> str:
    """Return a hash that an image shares with its containers, unless their packages differ."""
    folders = [f for name in ("LD_LIBRARY_PATH", "PYTHONPATH") for f in _listed(variables, name)]
    names: set[str] = set()
    with suppress(OSError):
        if layout := layouts.identify(path, variables.get("HOME", "/root")):
            folders += [*layout.own_sites, *layout.base_sites]
            base = layouts.default_user_base(variables.get("HOME", "/root"))
            folders += [layouts.user_site_under(base, layout.minor)] * layout.sees_user_site
        for folder in folders:
            names |= {f"{folder}/{name}" for name in files.names_in(folder) if _is_installed(name)}
    return hashlib.blake2b("\0".join(sorted(names)).encode(), digest_size=8).hexdigest()


def _listed(variables: Mapping[str, str], name: str) -> list[str]:
    """Return a search path's folders, less those that only receive the host's driver."""
    folders = map(files.real_path, folders_in(variables.get(name, "")))
    return [f for f in folders if not f.startswith(("/.singularity.d/", "/usr/local/nvidia/"))]


def _is_installed(name: str) -> bool:
    return bool(
        re.search(r"-info$|\.egg|\.pth$|^lib(?!cuda\.|cudadebug)(cu|nccl|nvrtc|nvJit)", name)
    )


def _architecture(environments: list[str]) -> str | None:
    for path in ("/bin/sh", *environments, *(f"{prefix}/bin/python" for prefix in environments)):
        with suppress(OSError):
            if (header := files.read_start(path, 20)).startswith(b"\x7fELF"):
                return _MACHINES.get(header[18:])
    return None


def _literally(folder: str) -> str:
    """Return the pattern that matches just this folder."""
    return re.sub(r"[*?[]", r"[\g<0>]", folder) + "/"
