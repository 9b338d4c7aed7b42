"""One reader for each GPU package. Each parses the package's files as text, and imports nothing."""

from collections.abc import Callable
from functools import partial

from gpufleet_agent.environments.sites import SiteFolder
from gpufleet_agent.frameworks.generic import read_declared
from gpufleet_agent.frameworks.jax import read_jax
from gpufleet_agent.frameworks.tensorflow import read_tensorflow
from gpufleet_agent.frameworks.torch import read_torch
from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_proto.facts_pb2 import Build

# A reader gets one site folder, and all importable ones for parts installed elsewhere.
Reader = Callable[[SiteFolder, list[SiteFolder]], Build | None]

_OWN: dict[str, Reader] = {"tensorflow": read_tensorflow, "torch": read_torch, "jax": read_jax}
READERS = [_OWN.get(package.name, partial(read_declared, package)) for package in GPU_PACKAGES]
