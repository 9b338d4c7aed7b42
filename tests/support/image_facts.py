"""Made-up facts of images and of a host's container runtime."""

from gpufleet_cli.demo.images import image_with
from gpufleet_proto.facts_pb2 import CdiSpec, ContainerRuntime
from tests.support.snapshots import READ, snapshot

DRIVER = "550.120"
HOOK = ("nvidia-container-runtime-hook", "nvidia-container-cli", "nvidia-ctk")
COMPAT = "/usr/local/cuda/compat/libcuda.so.570.124.06"


def image(packages="torch==2.6.0", name="train:v1", engine="docker", owner="root", **variables):
    environment = image_with(packages, name, engine, owner)
    environment.image.variables.update(variables)
    return environment


def with_compat(environment, *branches):
    compat = environment.image.cuda_compat
    compat.probe.CopyFrom(READ)
    compat.path, compat.driver_version = COMPAT, "570.124.06"
    compat.driver_branches.extend(branches)
    return environment


def running(environment, **facts):
    usual = {"user": "user2", "last_running": 86400, "is_running": True, "frameworks": ["torch"]}
    environment.image.containers.add(**usual | facts)
    return environment


def spec(driver=DRIVER, path="/etc/cdi/nvidia.yaml", stale=False, **facts):
    libcuda = f"/usr/lib/libcuda.so.{driver}"
    missing = [libcuda] if stale else []
    return CdiSpec(
        path=path, probe=READ, devices=["0", "all"], libcuda=libcuda, missing_files=missing, **facts
    )


def host(*images, specs=(), programs=HOOK, docker=None, environments=(), **facts):
    runtime = ContainerRuntime(
        probe=READ, programs=programs, cdi_specs=specs, docker_version=docker
    )
    return snapshot(
        *environments,
        image_environments=images,
        container_runtime=runtime,
        reads_images=True,
        **facts,
    )
