"""What is particular to each framework: how it is installed, finds CUDA, and fails."""

from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.frameworks.jax import Jax
from gpufleet_compat.frameworks.tensorflow import TensorFlow
from gpufleet_compat.frameworks.torch import Torch

FRAMEWORKS: dict[str, Framework] = {
    framework.name: framework
    for framework in (
        TensorFlow(),
        Torch(),
        Jax(),
    )
}

# By what people and conda call a distribution, its name on PyPI.
ALIASES = {
    alias: name for framework in FRAMEWORKS.values() for alias, name in framework.aliases.items()
}


def framework_of(distribution: str) -> str | None:
    """Return the name of the framework that `distribution` installs, whole or in part."""
    return next((name for name in FRAMEWORKS if FRAMEWORKS[name].owns(distribution)), None)


def title_of(name: str) -> str:
    """Return a framework's name as people write it. A newer agent may report an unknown one."""
    return FRAMEWORKS[name].title if name in FRAMEWORKS else name
