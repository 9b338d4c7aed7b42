"""The container images of the simulated hosts."""

import hashlib

from gpufleet_compat.described.facts.synthetic import READ
from gpufleet_compat.described.installation import resolve
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_proto.facts_pb2 import Environment, Site, Snapshot

# Engine, name, owner, packages and the CUDA that it demands.
_IMAGES = [
    ("docker", "pytorch/pytorch:2.5.1-cuda12.1-cudnn9-devel", "root", "torch==2.5.1", "12.1"),
    ("apptainer", "/home/user03/images/folding.sif", "user03", "jax[cuda12]==0.4.35", "12.2"),
]


def add_images(snapshot: Snapshot, today: int) -> None:
    snapshot.container_runtime.probe.CopyFrom(READ)
    snapshot.container_runtime.programs.extend(["nvidia-container-runtime-hook", "nvidia-ctk"])
    for engine, name, owner, packages, cuda in _IMAGES:
        environment = image_with(packages, name, engine, owner)
        environment.image.variables["NVIDIA_REQUIRE_CUDA"] = f"cuda>={cuda}"
        environment.image.containers.add(user="user03", last_running=today)
        snapshot.image_environments.append(environment)


def image_with(packages: str, name: str, engine: str, owner: str) -> Environment:
    """Return the one environment of an image that has these packages."""
    environment = Environment(
        path="/opt/venv", owner=owner, kind="venv", probe=READ, python_version="3.11"
    )
    environment.interpreter.path = "/opt/venv/bin/python"
    site = environment.sites.add(path="/opt/venv/lib/python3.11/site-packages", role=Site.OWN)
    resolve(PackageLines(packages.split()), "linux", "3.11").apply_to(environment, site)
    image = environment.image
    image.name, image.engine = name, engine
    if not name.startswith("/"):
        image.digest = f"sha256:{hashlib.sha256(packages.encode()).hexdigest()}"
    image.system.probe.CopyFrom(READ)
    image.system.default_folders.append("/usr/lib/x86_64-linux-gnu")
    return environment
