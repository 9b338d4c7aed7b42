"""Reads JAX, whose CUDA code is in a plugin or, in older and some conda builds, in jaxlib."""

import re

from gpufleet_agent.environments.sites import SiteFolder
from gpufleet_agent.frameworks import common
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Build


def read_jax(site: SiteFolder, importable: list[SiteFolder]) -> Build | None:
    recorded = [r.package.version for r in site.installed if r.package.name == "jax"]
    if not recorded:
        return None
    build = Build(framework="jax", distribution="jaxlib", path=files.join(site.path, "jax"))
    build.version = recorded[-1]
    with common.reading(build):
        if common.require(build, f"{build.path}/__init__.py"):
            text = common.first_text(f"{build.path}/version.py")
            version = common.capture(r"""^_version = ['"](\d[\d.]{0,16})""", text)
            build.version = version or build.version
            minimum = common.capture(r"""^_minimum_jaxlib_version = ['"](\d[\d.]{0,16})""", text)
            if minimum:
                build.minimum_jaxlib = minimum
            paths = [site.path, *(other.path for other in importable)]
            build.uses_cuda = _read_plugin(build, paths) or _read_jaxlib(build, paths)
    return build


def _read_plugin(build: Build, sites: list[str]) -> bool:
    for site in sites:
        for folder in reversed(common.files_like(f"{site}/jax_plugins", r"xla_cuda\d\d")):
            if files.is_there(f"{folder}/xla_cuda_plugin.so"):
                major = folder[-2:]
                build.distribution, build.cuda_version = f"jax-cuda{major}-plugin", major
                # The version check comes first, and the copies that it opens are then reused.
                common.add_entry_point(build, f"{site}/jax_cuda{major}_plugin/_versions.so")
                common.add_entry_point(build, f"{folder}/xla_cuda_plugin.so")
                code = common.first_text(f"{folder}/__init__.py")
                lists = " ".join(re.findall(r'_load\("\w{1,32}", \[(.{0,200}?)\]', code)[:64])
                build.preloads.extend(dict.fromkeys(re.findall(r"lib(\w{1,32})\.so", lists)))
                return True
    return False


def _read_jaxlib(build: Build, sites: list[str]) -> bool:
    for site in sites:
        folder = f"{site}/jaxlib"
        kernels = common.files_like(f"{folder}/cuda", r".*\.so")
        kernels += common.files_like(folder, r"_?cu[a-z_]+\.so")
        if kernels:
            common.add_entry_point(build, f"{folder}/cuda/_versions.so")
            common.add_entry_point(build, f"{folder}/xla_extension.so")
            return True
    return False
