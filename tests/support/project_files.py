"""Small files in the formats that uv, Poetry, pixi, pip, PyTorch and JAX write."""

import json

INDEX = "https://download.pytorch.org/whl"


def project(*dependencies, python=">=3.10"):
    return (
        f'[project]\nname = "paper"\nrequires-python = "{python}"\n'
        f"dependencies = {json.dumps(dependencies)}\n"
    )


UV_LOCK = f"""\
version = 1
requires-python = ">=3.10"

[[package]]
name = "paper"
version = "0.1"
source = {{ virtual = "." }}
dependencies = [
    {{ name = "torch", version = "2.6.0+cu124", marker = "extra != 'extra-5-paper-cpu'" }},
    {{ name = "cupy", marker = "sys_platform == 'darwin'" }},
]

[package.optional-dependencies]
cpu = [{{ name = "torch", version = "2.6.0+cpu" }}]

[[package]]
name = "cupy"
version = "13.0.0"
source = {{ registry = "https://pypi.org/simple" }}

[[package]]
name = "torch"
version = "2.6.0+cpu"
source = {{ registry = "{INDEX}/cpu" }}

[[package]]
name = "torch"
version = "2.6.0+cu124"
source = {{ registry = "{INDEX}/cu124" }}
"""
POETRY = f"""\
[tool.poetry.dependencies]
python = "^3.10"
torch = {{ version = "2.5.1", source = "pt" }}
cupy = {{ version = "*", optional = true }}

[[tool.poetry.source]]
name = "pt"
url = "{INDEX}/cu118"
priority = "explicit"
"""
POETRY_LOCK = f"""\
[[package]]
name = "cupy"
version = "13.0.0"
optional = true
groups = ["main"]
markers = "extra == \\"more\\""

[[package]]
name = "torch"
version = "2.5.1+cu118"
groups = ["main"]

[package.source]
type = "legacy"
url = "{INDEX}/cu118"

[extras]
more = ["cupy"]

[metadata]
lock-version = "2.1"
python-versions = "^3.10"
"""
PYLOCK = """\
lock-version = "1.0"
extras = ["more"]

[[packages]]
name = "cupy"
version = "13.0.0"
marker = "'more' in extras"

[[packages]]
name = "torch"
version = "2.5.1"
"""
PIXI = """\
[workspace]
channels = ["conda-forge"]
platforms = ["linux-64"]

[dependencies]
python = "3.11.*"
pytorch-gpu = "2.6.*"
"""
PIXI_LOCK = """\
version: 6
environments:
  default:
    packages:
      linux-64:
      - conda: https://lab.example/linux-64/python-3.11.9-hb806964_0_cpython.conda
      - conda: https://lab.example/linux-64/pytorch-2.6.0-cuda126_mkl_py311_h1_304.conda
      - pypi: https://lab.example/six-1.17.0-py2.py3-none-any.whl
      osx-arm64:
      - conda: https://lab.example/osx-arm64/pytorch-2.5.1-cpu_generic_py311_h1_4.conda
"""
COLLECT_ENV = """\
Collecting environment information...
PyTorch version: 2.6.0
CUDA used to build PyTorch: 12.4
Python version: 3.12.9 (main) [GCC 11.2.0] (64-bit runtime)
Python platform: Linux-6.11.0-generic-x86_64-with-glibc2.40
Is CUDA available: True
GPU models and configuration: GPU 0: NVIDIA GeForce RTX 5090
Nvidia driver version: 570.124.04
[pip3] numpy==2.1.2
[pip3] torch==2.6.0
"""
JAX_REPORT = """\
jax:    0.4.35
jaxlib: 0.4.35
numpy:  2.1.2
python: 3.11.9 (main) [GCC 11.2.0]
jax.devices (1 total, 1 local): [cuda(id=0)]
"""
