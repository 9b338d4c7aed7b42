"""The facts of images and of the container runtime that are worth listing as changes."""

from gpufleet_compat.containers.conditions import conditions_of
from gpufleet_compat.containers.modes import driver_of
from gpufleet_proto.facts_pb2 import CdiSpec, ContainerRuntime, Image


def short_id(image: Image) -> str:
    return image.digest.rpartition(":")[2][:12]


def image_facts(image: Image) -> dict[str, str]:
    conditions = conditions_of(image.variables).items()
    return {
        "image": short_id(image),
        **{name: condition.partition(" ")[0] for name, condition in conditions},
        "cuda-compat": image.cuda_compat.driver_version,
    }


def runtime_facts(runtime: ContainerRuntime) -> dict[str, str]:
    return {
        "container toolkit": ", ".join(runtime.programs),
        "docker": runtime.docker_version,
        **{f"CDI spec\0{spec.path}": _spec_text(spec) for spec in runtime.cdi_specs},
    }


def _spec_text(spec: CdiSpec) -> str:
    made_for = f" for driver {driver_of(spec)}" if driver_of(spec) else ""
    return f"{spec.path}{made_for}{' (stale)' if spec.missing_files else ''}"
