"""TensorFlow: linked to CUDA up to 1.13, and opening it by name from 1.14."""

from typing import ClassVar

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.published_builds import PublishedBuild, published
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.frameworks.install import Conflict, Install
from gpufleet_compat.frameworks.loading import open_entry_points
from gpufleet_compat.frameworks.needs import Needs, Xla, most_exact
from gpufleet_compat.frameworks.tensorflow.resolve import FOLLOWS, FORKS, PLACEHOLDER, resolve
from gpufleet_compat.loader.glibc import LoadedLibrary, Process
from gpufleet_compat.model.requirements import lowest_allowed
from gpufleet_compat.model.versions import is_older, prefix_matches, release_tuple
from gpufleet_proto.facts_pb2 import Build

_ORDER = ("cudart", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse")


class TensorFlow(Framework):
    gpu_distributions = ("tensorflow-gpu", "tensorflow")
    aliases: ClassVar = {"tf": "tensorflow", "tf-gpu": "tensorflow-gpu"}
    spellings = ("tensorflow", "tensorflow-gpu", "tensorflow-cpu")
    lookalikes = r"tensorflow-(?![cgpu]{2,4}$).+|tensorboard.*|tensorflowjs"
    overlapping_distributions = (
        "tensorflow",
        "tensorflow-cpu",
        "tensorflow-gpu",
        "tensorflow-intel",
    )
    cuda_extra = "and-cuda"
    renamed_before = "2.1"
    newer_builds_need_linux = True
    imports = ("numpy", "protobuf")
    opens_cudnn = True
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

    resolve = staticmethod(resolve)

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
            row=row,
            opens=_opened(build, cuda, cudnn, install.os),
            needs_exact_cudnn_minor=is_older(build.version, "1.8"),
            xla=None if is_older(build.version, "2.0") else _xla(install),
        )

    def _row(self, install: Install) -> PublishedBuild | None:
        build = install.build
        row = published(build.distribution, build.version, install.os)
        same_cuda = row and prefix_matches(row.cuda or "0", build.cuda_version)
        return row if same_cuda and self.is_published(install) else None

    def load(self, process: Process, install: Install, needs: Needs) -> LoadedLibrary:
        entry = open_entry_points(process, install.build.entry_points)[0]
        # The caller is this library even where the code that asks lies in libtensorflow_cc.
        callers = [v for name, v in process.loaded.items() if "tensorflow_framework" in name]
        caller = callers[0] if callers else entry
        for name in needs.opens:
            process.open_name(name, caller)
        return caller

    def why_absent(self, install: Install) -> Conflict | None:
        if (install.build.distribution, install.build.version) != PLACEHOLDER:
            return None
        name, version = PLACEHOLDER
        real = "tensorflow<2.11" if install.os == "windows" else "tensorflow"
        return Conflict(
            f"{name} {version} is a placeholder, with no TensorFlow in it.",
            "The name was retired, and pip refuses to install this release.",
            f'The "{name}" package has been removed!, or ModuleNotFoundError on import',
            f"Install {real} instead; it has the GPU code.",
            install=[real],
            uninstall=[] if install.is_described else [name],
        )

    def why_cpu_build(self, install: Install) -> list[str]:
        build, evidence = install.build, super().why_cpu_build(install)
        if install.os == "windows" and not is_older(build.version, "2.11"):
            evidence.append("On Windows, every TensorFlow from 2.11 is a CPU build.")
        # There `tensorflow` holds no files, and only asks for this one.
        if build.distribution == "tensorflow-intel":
            return evidence
        return evidence + [
            f"{other.name} {other.version} is installed too, but its files were written over."
            for name in self.gpu_distributions
            if name != build.distribution and (other := install.imports.package(name))
        ]

    def installed_as(self, build: Build) -> str:
        return build.distribution or self.name

    def reinstalled_as(self, install: Install) -> str:
        # On Windows, `tensorflow` from 2.11 to 2.18 only asks for the package that holds its code.
        requires_intel = any(text.startswith("tensorflow-intel") for text in install.requirements)
        if requires_intel and install.os == "windows":
            return "tensorflow-intel"
        name = install.build.distribution
        return name if name in self.overlapping_distributions else self.name

    def is_worth_suggesting(self, row: PublishedBuild) -> bool:
        """Return False for a release that finds only some of pip's CUDA libraries."""
        return not row.nvidia_folders or "cusolver" in row.nvidia_folders

    def owns(self, distribution: str) -> bool:
        return distribution in FOLLOWS or bool(FORKS.fullmatch(distribution))


def _xla(install: Install) -> Xla:
    version = install.build.version
    return Xla(
        compiles="rarely" if is_older(version, "2.11") else "often",
        cost="so what is compiled at run time, such as Keras's optimizers from 2.11, "
        "fails or is slow",
        searches_pip=not is_older(version, "2.14"),
        searches_cuda_home=not is_older(version, "2.21"),
        searches_prefix=bool(install.conda_package) or not is_older(version, "2.18"),
        can_use_nvjitlink=not is_older(version, "2.18"),
    )


def _opened(build: Build, cuda: str | None, cudnn: str | None, os: str) -> list[str]:
    """Return the files that it opens by name. Listing ones that an old build links is harmless."""
    names = dict(nvidia.toolkit_files(cuda, os)) if cuda else {}
    for library, suffix in build.library_suffixes.items():
        dll, shared_object = f"{library}{suffix}.dll", f"lib{library}.so.{suffix}"
        names[library] = dll if os == "windows" else shared_object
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
