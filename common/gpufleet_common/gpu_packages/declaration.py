"""What a GPU package declares. Patterns are regular expressions; paths start at site-packages."""

from typing import NamedTuple


class CudaBuild(NamedTuple):
    """What a published wheel's files do not reveal. A wheel that none covers is never `ok`."""

    # The releases of the package and of CUDA that this covers, each as "12" or "12.4".
    version: str
    cuda: str
    os: str = "linux"
    # The libraries that it opens by name and cannot do without: "libnvrtc.so.12".
    opens: tuple[str, ...] = ()
    # Whether its Python code looks for CUDA too, first in pip's NVIDIA packages.
    searches_for_cuda: bool = False
    # The GPUs that it has machine code for, and PTX for: "86".
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    # The cuDNN that it was built against, if it uses one: "9.1".
    cudnn: str | None = None


class GpuPackage(NamedTuple):
    """A Python package with GPU code."""

    # The import name.
    name: str
    title: str
    # Pattern of the normalised names under which pip and conda install it.
    distributions: str
    # Patterns of the libraries that it links, besides CUDA's, without "lib", ".so" or ".dll".
    # The loader's search is followed through these only.
    libraries: str = ""
    dlls: str = ""
    # Where it ships a ptxas or libdevice of its own.
    compiler_folders: tuple[str, ...] = ()

    # The rest serves the generic reader and rules, which apply unless a package has its own.
    # The compiled modules that an import opens, in order, without their suffix.
    extensions: tuple[str, ...] = ()
    # A pattern whose group is its CUDA release, searched for in "DISTRIBUTION==VERSION" and then in
    # `cuda_file`. Failing that, the libcudart that an extension links gives the major.
    cuda_pattern: str = ""
    cuda_file: str = ""
    builds: tuple[CudaBuild, ...] = ()
