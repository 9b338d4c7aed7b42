"""TensorFlow: linked to CUDA up to 1.13, and opening it by name from 1.14."""

import re
from typing import ClassVar

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.published_builds import Published, published
from gpufleet_compat.frameworks.base import Framework, Install, Needs, most_exact, open_entry_points
from gpufleet_compat.loader.glibc import Loaded, Process
from gpufleet_compat.model.requirements import lowest_allowed
from gpufleet_compat.model.versions import is_older, prefix_matches, release_tuple
from gpufleet_proto.facts_pb2 import Build

# By the name that is installed, the distribution whose releases it follows.
FOLLOWS = {
    "tf-nightly-gpu": "tensorflow-gpu",
    "tf-nightly": "tensorflow",
    "tensorflow-gpu": "tensorflow-gpu",
    "tensorflow": "tensorflow",
    "tf-nightly-cpu": "tensorflow-cpu",
    "tensorflow-cpu": "tensorflow-cpu",
    "tensorflow-intel": "tensorflow-intel",
}
FORKS = re.compile(r"(nvidia|intel)-tensorflow|tensorflow-(rocm|directml|macos|aarch64)")
_ORDER = ("cudart", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse")


class TensorFlow(Framework):
    name = "tensorflow"
    title = "TensorFlow"
    gpu_distributions = ("tensorflow-gpu", "tensorflow")
    aliases: ClassVar = {"tf": "tensorflow", "tf-gpu": "tensorflow-gpu"}
    cuda_extra = "and-cuda"
    library_prefixes = ("tensorflow",)
    symptoms: ClassVar = {
        "no-gpu": "tf.config.list_physical_devices('GPU') is empty, and the job runs on the CPU",
        "not-opened": "Could not load dynamic library '{name}', or Cannot dlopen some GPU "
        "libraries. Skipping registering GPU devices... The job then runs on the CPU",
        "gpu-too-old": "Ignoring visible gpu device with Cuda compute capability {capability}, or "
        "no kernel image is available for execution on the device",
        "ptx-jit": "A pause of minutes at the first use of the GPU: CUDA kernels will be "
        "jit-compiled from PTX, which could take 30 minutes or longer",
        "cudnn-version": "Loaded runtime CuDNN library: {found} but source was compiled with: "
        "{needed}, at the first convolution",
    }

    def owns(self, distribution: str) -> bool:
        return distribution in FOLLOWS or bool(FORKS.fullmatch(distribution))

    def installed_as(self, build: Build) -> str:
        return build.distribution or self.name

    def needs(self, install: Install) -> Needs:
        build = install.build
        row = self._row(install)
        cuda = most_exact(build.cuda_version, row.cuda if row else None)
        by_conda = install.conda_package and lowest_allowed(install.requirements, "cudnn")
        cudnn = most_exact(build.cudnn_version, row.cudnn if row else None, by_conda or None)
        # Of 1.13 and 1.14, only the Linux wheels for Python 3.7 were built with cuDNN 7.3.
        is_for_37 = release_tuple(install.environment.python_version)[:2] in ((3, 7), ())
        if cudnn == "7.4.2" and is_for_37 and install.os == "linux" and row:
            cudnn = "7.3.0"
        return Needs(
            cuda=cuda,
            cudnn=cudnn,
            sass=build.sass or (row.sass if row else []),
            ptx=build.ptx if build.sass else (row.ptx if row else []),
            requirements=install.requirements,
            row=row,
            opens=_opened(build, cuda, cudnn, install.os),
            needs_exact_cudnn_minor=is_older(build.version, "1.8"),
            # From 2.11 Keras's optimizers are compiled with XLA.
            compiles="rarely" if is_older(build.version, "2.11") else "often",
        )

    def _row(self, install: Install) -> Published | None:
        build = install.build
        row = published(build.distribution, build.version, install.os)
        same_cuda = row and prefix_matches(row.cuda or "0", build.cuda_version)
        return row if same_cuda and install.is_published_wheel else None

    def load(self, process: Process, install: Install, needs: Needs) -> Loaded:
        entry = open_entry_points(process, install.build.entry_points)[0]
        # The caller is this library even where the code that asks lies in libtensorflow_cc.
        callers = [v for name, v in process.loaded.items() if "tensorflow_framework" in name]
        caller = callers[0] if callers else entry
        for name in needs.opens:
            process.open_name(name, caller)
        return caller


def _opened(build: Build, cuda: str | None, cudnn: str | None, os: str) -> list[str]:
    """Names that an old build links are already loaded by then, so listing them does no harm."""
    names = dict(nvidia.toolkit_files(cuda, os)) if cuda else {}
    for library, suffix in build.library_suffixes.items():
        names[library] = (
            f"{library}{suffix}.dll" if os == "windows" else f"lib{library}.so.{suffix}"
        )
    names["cublasLt"] = names.get("cublas", "").replace("cublas", "cublasLt")
    unused = {"cublasLt"} if is_older(build.version, "2.4") else set()
    unused |= {"cusparse"} if is_older(build.version, "1.14") else set()
    # 1.13 no longer links these, and does not yet check for them before it lists a GPU.
    unused |= {"cufft", "curand"} if release_tuple(build.version)[:2] == (1, 13) else set()
    unused |= {"cusolver"} if is_older(build.version, "1.2") else set()
    unused |= set() if is_older(build.version, "2.14") else {"curand"}
    opened = [names.get(library, "") for library in _ORDER if library not in unused]
    if cudnn:
        opened.append(nvidia.cudnn_file(release_tuple(cudnn)[0], os))
    return [name for name in opened if name]
