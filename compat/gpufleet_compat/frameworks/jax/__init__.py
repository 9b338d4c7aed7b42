"""JAX: opens CUDA by name, and compiles every program with ptxas."""

import re
from typing import ClassVar

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.published_builds import PublishedBuild, published
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.frameworks.install import Install
from gpufleet_compat.frameworks.jax.parts import mismatched_parts
from gpufleet_compat.frameworks.jax.resolve import PLUGIN, resolve
from gpufleet_compat.frameworks.needs import Needs, Xla, most_exact
from gpufleet_compat.model.requirements import lowest_allowed
from gpufleet_compat.model.versions import is_older, minor_of, release_tuple


class Jax(Framework):
    gpu_distributions = ("jax-cuda12-plugin", "jax-cuda13-plugin")
    native_distribution = "jaxlib"
    spellings = ("jaxlib",)
    newer_builds_need_linux = True
    imports = ("numpy", "jaxlib")
    imports_ml_dtypes = True
    opens_cudnn = True
    skip_cuda_check = "JAX_SKIP_CUDA_CONSTRAINTS_CHECK"
    symptoms: ClassVar = {
        "no-gpu": "An NVIDIA GPU may be present on this machine, but ... Falling back to cpu",
        "no-gpu-raises": "RuntimeError: Unable to initialize backend 'cuda'",
        "not-opened": "Unable to load {name}, or CUDA backend failed to initialize. The job then "
        "runs on the CPU",
        "gpu-too-old": "no supported devices found for platform CUDA, or no kernel image is "
        "available for execution on the device",
        "ptx-jit": "A pause at the first use of each of its own kernels",
        "cudnn-version": "Loaded runtime CuDNN library: {found} but source was compiled with: "
        "{needed}, then DNN library initialization failed",
    }

    resolve = staticmethod(resolve)
    conflicts = staticmethod(mismatched_parts)

    def needs(self, install: Install) -> Needs:
        build = install.build
        record = install.conda_package or install.imports.package(build.distribution)
        version, _, variant = (record.version if record else build.version).partition("+")
        row = None
        if not install.conda_package:
            row = published(build.distribution, version, install.os, variant or None)
        # "+cuda112", "+cuda11.cudnn86", and conda's "cuda120py311...".
        tag = re.match(r"cuda(\d\d)(\d)?", variant or (record.build if record else ""))
        tagged = ".".join(filter(None, tag.groups())) if tag else None
        cuda = most_exact(row.cuda if row else None, tagged, build.cuda_version)
        declared_cudnn = lowest_allowed(install.requirements, "cudnn")
        cudnn = most_exact(row.cudnn if row else None, declared_cudnn)
        # The start-up check of versions was jaxlib's alone until the plugin took it over.
        is_plugin = build.distribution.endswith("-plugin")
        is_unchecked = is_plugin and is_older(version, "0.6.1")
        checks = not (is_unchecked or is_older(version, "0.4.17"))
        fails_without_gpu = is_plugin and is_older(build.version, "0.4.31")
        return Needs(
            cuda=cuda,
            cudnn=cudnn,
            sass=row.sass if row else [],
            ptx=row.ptx if row else [],
            row=row,
            opens=_opened(cuda, cudnn, install.os, checks=checks),
            on_demand=("cufft", "cusolver", "cusparse", "nvJitLink") if is_unchecked else (),
            minimum_cuda=_minimum_cuda(version, cuda) if checks else None,
            platform_variable="JAX_PLATFORMS" if fails_without_gpu else "",
            xla=Xla(
                compiles="always",
                cost="and JAX compiles everything",
                searches_pip=not is_older(build.version, "0.4.7"),
                own_folders=("jaxlib/cuda", build.distribution.replace("-", "_")),
                can_use_nvjitlink=not is_older(build.version, "0.4.31"),
                needs_driver_of_ptxas=is_older(build.version, "0.4.32"),
            ),
        )

    def why_cpu_build(self, install: Install) -> list[str]:
        return ["jaxlib has no CUDA code, and no CUDA plugin is installed."]

    def pip_arguments(self, row: PublishedBuild) -> list[str]:
        return [f"jax[cuda{release_tuple(row.cuda or '12')[0]}]=={row.version}"]

    def owns(self, distribution: str) -> bool:
        return distribution in ("jax", "jaxlib") or bool(PLUGIN.fullmatch(distribution))


def _opened(cuda: str | None, cudnn: str | None, os: str, *, checks: bool) -> list[str]:
    names = nvidia.toolkit_files(cuda, os) if cuda else {}
    opened = [names[lib] for lib in ("cudart", "cublas", "cufft", "cusparse", "cusolver") if names]
    # Its start-up check of versions also asks the profiler's library.
    if cuda and checks and os == "linux" and not is_older(cuda, "12"):
        opened.append(f"libcupti.so.{release_tuple(cuda)[0]}")
    return opened + ([nvidia.cudnn_file(release_tuple(cudnn)[0], os)] if cudnn else [])


def _minimum_cuda(version: str, cuda: str | None) -> str | None:
    if not cuda:
        return None
    return minor_of(cuda) if is_older(version, "0.4.26") else "12.1"
