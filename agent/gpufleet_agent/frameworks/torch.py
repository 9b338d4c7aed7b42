"""Reads a PyTorch build."""

import re

from gpufleet_agent.environments.sites import SiteFolder
from gpufleet_agent.frameworks import common
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Build


def read_torch(site: SiteFolder, _importable: list[SiteFolder]) -> Build | None:
    folder = files.join(site.path, "torch")
    recorded = [r.package.version for r in site.installed if r.package.name == "torch"]
    if not recorded and not files.is_there(f"{folder}/version.py"):
        return None
    build = Build(framework="torch", distribution="torch", path=folder)
    build.version = recorded[-1] if recorded else ""
    with common.reading(build):
        extension = common.extension_module(f"{folder}/_C")
        if common.require(build, f"{folder}/__init__.py", f"{folder}/version.py", extension):
            common.add_entry_point(build, f"{folder}/lib/libtorch_global_deps.so")
            common.add_entry_point(build, extension)
            _read_cuda(build)
    return build


def _read_cuda(build: Build) -> None:
    text = common.first_text(f"{build.path}/version.py")
    # Only this file has the +cu126 that PyPI's version lacks.
    build.version = common.capture(r"^__version__ = '(\d[\w.+]{0,63})'", text) or build.version
    cuda = common.capture(r"^cuda\b.*= '(\d[\d.]{0,16})'", text)
    build.uses_cuda = cuda is not None
    if not cuda:
        return
    build.cuda_version = cuda
    macros = common.first_text(f"{build.path}/include/caffe2/core/macros.h")
    if cudnn := common.capture(r'"CUDNN_VERSION", "(\d[\d.]{0,16})"', macros):
        build.cudnn_version = cudnn
    config = common.first_text(f"{build.path}/include/ATen/cuda/CUDAConfig.h")
    codes = " ".join(re.findall(r"code=\[?([\w,]+)", config)[:64])
    build.sass.extend(dict.fromkeys(re.findall(r"sm_(\d{2,3}[af]?)\b", codes)))
    build.ptx.extend(dict.fromkeys(re.findall(r"compute_(\d{2,3}[af]?)\b", codes)))
    _read_preloads(build, common.first_text(f"{build.path}/__init__.py"))


def _read_preloads(build: Build, code: str) -> None:
    """Record which of pip's libraries this release opens by path after its first one loads."""
    build.preloads_on_failure = "_preload_cuda_deps" in code
    after_success = code.partition("/proc/self/maps")[2].partition("except OSError")[0]
    opens_all = re.search(r"_preload_cuda_deps\((required=False)?\)", after_success)
    names = re.findall(r'"lib(\w{1,32})\.so\.\*', code if opens_all else after_success)
    build.preloads.extend(dict.fromkeys(names[:64]))
