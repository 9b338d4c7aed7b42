"""PyTorch: linked to CUDA, with a search of pip's folders in its Python code."""

import re
from collections.abc import Mapping
from typing import ClassVar

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.published_builds import PublishedBuild, published
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.frameworks.install import Install
from gpufleet_compat.frameworks.loading import open_entry_points, preload
from gpufleet_compat.frameworks.needs import Needs, most_exact
from gpufleet_compat.frameworks.torch.resolve import indexes_in, resolve
from gpufleet_compat.loader.glibc import LoadedLibrary, Process
from gpufleet_compat.loader.windows import DllProcess, application_folder
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.requirements import lowest_allowed
from gpufleet_compat.model.versions import is_older, release_tuple
from gpufleet_proto import paths

_INDEX = "https://download.pytorch.org/whl"
_PIP_LIBRARIES = (
    *("cublasLt", "cublas", "cudnn", "nvrtc", "cudart", "cupti", "cufft", "curand", "nvJitLink"),
    *("cusparse", "cusparseLt", "cusolver", "nccl", "nvshmem_host", "cufile", "nvToolsExt"),
)


class Torch(Framework):
    gpu_distributions = ("torch",)
    aliases: ClassVar = {"pytorch": "torch", "pytorch-gpu": "torch", "pytorch-cpu": "torch"}
    companions = ("torchvision", "torchaudio")
    last_in_lockstep = "2.10"
    spellings = ("torch", "pytorch")
    lookalikes = r"torchx|(py)?torch..+"
    brings_cuda = True
    states_variant = True
    renamed_before = "2.2"
    conda_name = "pytorch"
    conda_cpu_package = "cpuonly"
    skip_cudnn_check = "PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK"
    opens_first_globally = True
    dll_folder = "lib"
    library_prefixes = ("torch", "c10")
    symptoms: ClassVar = {
        "no-gpu": "torch.cuda.is_available() is False, and the job runs on the CPU",
        "driver-too-old": "The NVIDIA driver on your system is too old, and "
        "torch.cuda.is_available() is False",
        "gpu-too-old": "CUDA error: no kernel image is available for execution on the device",
        "gpu-too-new": "CUDA error: no kernel image is available for execution on the device",
        "cudnn-version": "cuDNN version incompatibility: PyTorch was compiled against {needed} but "
        "found runtime version {found}",
    }

    resolve = staticmethod(resolve)
    indexes_in = staticmethod(indexes_in)

    def needs(self, install: Install) -> Needs:
        build = install.build
        variant = "cu" + "".join(map(str, release_tuple(build.cuda_version)[:2]))
        row = published("torch", build.version, install.os, variant)
        # Wheels from PyTorch's own index have a plain linux tag too, but name their variant.
        if install.conda_package or not (self.is_published(install) or "+cu" in build.version):
            row = None
        # A Windows wheel carries the pins of the Linux one, under a marker.
        applying = [r for r in install.requirements if install.os == "linux" or "Linux" not in r]
        pinned = lowest_allowed(applying, "cudnn")
        return Needs(
            cuda=build.cuda_version or None,
            cudnn=most_exact(build.cudnn_version, row.cudnn if row else None, pinned),
            sass=build.sass or (row.sass if row else []),
            ptx=build.ptx if build.sass else (row.ptx if row else []),
            row=row,
            # Its workaround for https://github.com/pytorch/pytorch/issues/97041.
            opens_cudnn_parts=not is_older(build.version, "2.0.1"),
        )

    def load(self, process: Process, install: Install, needs: Needs) -> LoadedLibrary:
        build = install.build
        first = build.entry_points[:1]
        trial = process.restarted()
        open_entry_points(trial, first)
        if build.preloads_on_failure and any(nvidia.library_of(n) != "cuda" for n in trial.missing):
            preload(process, install, _PIP_LIBRARIES, needs.cuda)
            open_entry_points(process, first)
        else:
            process.adopt(trial)
        preload(process, install, build.preloads, needs.cuda)
        entry = open_entry_points(process, build.entry_points)[-1]
        return process.loaded.get("libtorch_cuda.so", entry)

    def load_dlls(
        self, process: DllProcess, install: Install, needs: Needs, variables: Mapping[str, str]
    ) -> LoadedLibrary:
        """Add PyTorch's own DLL folders, open all of its lib folder, and fall back on PATH."""
        own = paths.join(install.build.path, "lib")
        prefixes = (install.environment.path, application_folder(install.environment))
        folders = [own, *(paths.join(prefix, "Library/bin") for prefix in prefixes if prefix)]
        dlls = [process.files.by_folder.get(paths.key(folder), {}) for folder in folders]
        if needs.cuda and not any(name.startswith("cudart64") for names in dlls for name in names):
            stated = variables.get(f"CUDA_PATH_V{needs.cuda.replace('.', '_')}")
            folders.append(paths.join(stated or nvidia.windows_toolkit(needs.cuda), "bin"))
        process.added += folders
        order = [*process.restricted_order(own), *process.standard_order()]
        for library in dlls[0].values():
            process.open_path(library, order)
        for entry in install.build.entry_points:
            process.open_path(entry, order)
        return super().load_dlls(process, install, needs, variables)

    def why_cpu_build(self, install: Install) -> list[str]:
        evidence = super().why_cpu_build(install)
        if install.os == "windows":
            evidence.append("On Windows, PyPI has only CPU builds of PyTorch.")
        return evidence

    def index_arguments(self, version: str) -> list[str]:
        """Name PyTorch's index for a +cu version. PyPI has one variant: on Windows, the CPU's."""
        variant = re.search(r"\+(cu\d{2,3})$", version)
        return ["--index-url", f"{_INDEX}/{variant[1]}"] if variant else []

    def pip_arguments(self, row: PublishedBuild) -> list[str]:
        if row.was_read:
            return [f"torch=={row.version}"]
        return [f"torch=={row.version}+{row.variant}", "--index-url", f"{_INDEX}/{row.variant}"]

    def series_for(self, companion: PackageSpec) -> str:
        if companion.is_nightly or len(release_tuple(companion.release)) < 2:
            return ""
        major, minor = release_tuple(companion.release)[:2]
        if (major, minor) < (0, 5):
            return ""
        if companion.name == "torchvision" and major == 0:
            return f"2.{minor - 15}" if minor >= 15 else f"1.{minor - 1}"
        return f"{major or 1}.{minor}"
