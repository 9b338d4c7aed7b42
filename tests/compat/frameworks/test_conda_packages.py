"""Which conda package, if any, holds a framework's build."""

import pytest

from gpufleet_compat.frameworks.install import Install
from gpufleet_compat.model import launches
from gpufleet_proto.facts_pb2 import Build, Environment, Package


@pytest.mark.parametrize(
    ("framework", "distribution", "conda", "holder"),
    [
        ("torch", "torch", "pytorch", "pytorch"),
        ("cupy", "cupy", "cupy-core", "cupy-core"),
        ("onnxruntime", "onnxruntime-gpu", "onnxruntime", "onnxruntime"),
        # conda's jax is pure Python, and says nothing of the plugin's CUDA.
        ("jax", "jax-cuda12-plugin", "jax", None),
    ],
)
def test_a_build_belongs_to_the_package_with_its_code(framework, distribution, conda, holder):
    environment = Environment(kind="conda", conda_packages=[Package(name=conda, version="1")])
    imports = launches.Imports(environment, launches.activated(environment))
    build = Build(framework=framework, distribution=distribution)
    found = Install(environment, imports, build, "linux").conda_package
    assert (found and found.name) == holder
