"""What is particular to each framework: how it is installed, finds CUDA, and fails."""

from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.frameworks.generic import Generic
from gpufleet_compat.frameworks.jax import Jax
from gpufleet_compat.frameworks.tensorflow import TensorFlow
from gpufleet_compat.frameworks.torch import Torch

# The frameworks that a declaration in `GPU_PACKAGES` cannot describe in full.
_WITH_OWN_CODE: dict[str, type[Framework]] = {
    "tensorflow": TensorFlow,
    "torch": Torch,
    "jax": Jax,
}

FRAMEWORKS: dict[str, Framework] = {}
FRAMEWORKS.update(
    (p.name, _WITH_OWN_CODE[p.name](p) if p.name in _WITH_OWN_CODE else Generic(p, FRAMEWORKS))
    for p in GPU_PACKAGES
)

# Maps what people and conda call a distribution to its name on PyPI.
ALIASES = {
    alias: name for framework in FRAMEWORKS.values() for alias, name in framework.aliases.items()
}


def framework_of(distribution: str) -> str | None:
    """Return the name of the framework that `distribution` installs, whole or in part."""
    return next((name for name in FRAMEWORKS if FRAMEWORKS[name].owns(distribution)), None)


def title_of(name: str) -> str:
    """Return a framework's name as people write it. A newer agent may report an unknown one."""
    return FRAMEWORKS[name].title if name in FRAMEWORKS else name
