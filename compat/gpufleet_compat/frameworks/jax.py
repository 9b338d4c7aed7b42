"""JAX: opens CUDA by name, and compiles every program with ptxas."""

import re
from typing import ClassVar

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.published_builds import Published, published
from gpufleet_compat.frameworks.base import (
    Framework,
    Install,
    Needs,
    most_exact,
)
from gpufleet_compat.model.requirements import lowest_allowed
from gpufleet_compat.model.versions import is_older, minor_of, release_tuple

PLUGIN = re.compile(r"jax-cuda\d+-\w+")


class Jax(Framework):
    name = "jax"
    title = "JAX"
    gpu_distributions = ("jax-cuda12-plugin", "jax-cuda13-plugin")
    native_distribution = "jaxlib"
    symptoms: ClassVar = {
        "no-gpu": "An NVIDIA GPU may be present on this machine, but ... Falling back to cpu",
        "not-opened": "Unable to load {name}, or CUDA backend failed to initialize. The job then "
        "runs on the CPU",
        "gpu-too-old": "no supported devices found for platform CUDA, or no kernel image is "
        "available for execution on the device",
        "ptx-jit": "A pause at the first use of each of its own kernels",
        "cudnn-version": "Loaded runtime CuDNN library: {found} but source was compiled with: "
        "{needed}, then DNN library initialization failed",
    }

    def owns(self, distribution: str) -> bool:
        return super().owns(distribution) or bool(PLUGIN.fullmatch(distribution))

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
        cudnn = most_exact(
            row.cudnn if row else None, lowest_allowed(install.requirements, "cudnn")
        )
        # The start-up check of versions was jaxlib's alone until the plugin took it over.
        is_unchecked = build.distribution.endswith("-plugin") and is_older(version, "0.6.1")
        checks = not (is_unchecked or is_older(version, "0.4.17"))
        return Needs(
            cuda=cuda,
            cudnn=cudnn,
            sass=row.sass if row else [],
            ptx=row.ptx if row else [],
            requirements=install.requirements,
            row=row,
            opens=_opened(cuda, cudnn, install.os, checks=checks),
            on_demand=("cufft", "cusolver", "cusparse", "nvJitLink") if is_unchecked else (),
            minimum_cuda=_minimum_cuda(version, cuda) if checks else None,
            compiles="always",
        )

    def pip_arguments(self, row: Published) -> list[str]:
        return [f"jax[cuda{release_tuple(row.cuda or '12')[0]}]=={row.version}"]


def _opened(cuda: str | None, cudnn: str | None, os: str, *, checks: bool) -> list[str]:
    names = nvidia.toolkit_files(cuda, os) if cuda else {}
    opened = [names[one] for one in ("cudart", "cublas", "cufft", "cusparse", "cusolver") if names]
    # Its start-up check of versions also asks the profiler's library.
    if cuda and checks and os == "linux" and not is_older(cuda, "12"):
        opened.append(f"libcupti.so.{release_tuple(cuda)[0]}")
    return opened + ([nvidia.cudnn_file(release_tuple(cudnn)[0], os)] if cudnn else [])


def _minimum_cuda(version: str, cuda: str | None) -> str | None:
    if not cuda:
        return None
    return minor_of(cuda) if is_older(version, "0.4.26") else "12.1"
