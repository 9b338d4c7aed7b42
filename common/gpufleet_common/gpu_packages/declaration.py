"""What a GPU package declares: only what its installed files cannot tell.

Patterns are regular expressions. Paths start at site-packages, and may hold a shell's wildcards.
"""

from typing import NamedTuple


class Search(NamedTuple):
    """A package's own search for CUDA, which starts in pip's NVIDIA packages."""

    # An installed release has it if this file holds this text.
    file: str
    text: str
    # Whether it goes on to conda's prefix and to toolkits.
    beyond_pip: bool = True
    # The first release that has it, by which a described stack goes. Without one, none has it.
    since: str = ""


class GpuPackage(NamedTuple):
    """A Python package with GPU code."""

    # The import name.
    name: str
    title: str
    # Pattern of the normalised names under which pip and conda install it and its parts.
    distributions: str
    # Patterns of the libraries that it links or opens, besides CUDA's, without "lib", ".so" or
    # ".dll". The loader's search is followed through these only.
    libraries: str = ""
    dlls: str = ""
    # Where it ships a ptxas or libdevice of its own.
    compiler_folders: tuple[str, ...] = ()

    # The rest serves the generic reader and rules, which apply unless a package has its own.

    # Patterns of the distributions that give its version, the best first, if not all do.
    main: tuple[str, ...] = ()
    # Pattern of those that are installed for the CPU too. They count only if their files use CUDA.
    for_cpu: str = ""

    # The libraries of its wheels that an import loads, each after those that it needs.
    bundled: tuple[str, ...] = ()
    # The compiled modules that it then imports, without their suffix. Each must be there.
    extensions: tuple[str, ...] = ()
    # One that it opens only when a GPU is asked for. The last of all these with GPU code counts.
    gpu_module: str = ""

    # Its CUDA is that of a name such as "-cu12", or of what it links. Failing that, it is the
    # group of this pattern in the first of these files, or else in the site folder's listing.
    cuda_pattern: str = ""
    cuda_files: tuple[str, ...] = ()
    # CUDA's libraries that it opens by name ("nvrtc"): always, and only for some operations.
    opens: tuple[str, ...] = ()
    on_demand: tuple[str, ...] = ()
    search: Search | None = None
    # Whether on Windows it looks for what it links under CUDA_PATH or on PATH, as Python does not.
    finds_linked_dlls: bool = False
    # The framework that its own instructions say to import first, for its CUDA libraries.
    used_after: str = ""
    # Whether it has no GPU code, and compiles every kernel with NVVM.
    compiles_with_nvvm: bool = False
    # If it has NVRTC make machine code, even for an older GPU: the variable that asks for PTX.
    ptx_variable: str = ""
    # Whether it refuses a GPU that it has no machine code for, whatever PTX it has.
    refuses_newer_gpus: bool = False
    # If one wheel serves CPU and GPU: pattern of the dependents that use a GPU where there is one.
    gpu_users: str = ""
    # What it prints when it cannot open the library {name}.
    not_opened: str = ""

    @property
    def standalone(self) -> bool:
        """Whether the generic reader and rules apply."""
        return bool(self.extensions)
