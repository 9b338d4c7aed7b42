"""What one build requires of a machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gpufleet_compat.catalogue.published_builds import PublishedBuild
from gpufleet_compat.model.versions import release_tuple


@dataclass(frozen=True, kw_only=True)
class Xla:
    """How a build's XLA uses ptxas and libdevice, and where it looks beyond the usual places."""

    # For everything, for common work, or only on request.
    compiles: Literal["always", "often", "rarely"]
    # What goes wrong without them, as the end of a sentence.
    cost: str
    searches_pip: bool
    searches_cuda_home: bool = True
    searches_prefix: bool = True
    # Folders that it searches beside its package in site-packages.
    own_folders: Sequence[str] = ()
    can_use_nvjitlink: bool
    # Whether it compiles on one core when ptxas is newer than the driver.
    needs_driver_of_ptxas: bool = False


@dataclass
class Needs:
    """What a build states that it needs, completed from the catalogue if it is a published one."""

    cuda: str | None
    # As built against. Only the major, where the minor is not known.
    cudnn: str | None
    sass: Sequence[str]
    ptx: Sequence[str]
    row: PublishedBuild | None = None
    # Opened by name at run time, in this order. Without one of them there is no GPU.
    opens: Sequence[str] = ()
    # Libraries ("cufft") that only some operations open, so that the rest run without them.
    on_demand: Sequence[str] = ()
    # The oldest CUDA runtime that its own check accepts.
    minimum_cuda: str | None = None
    needs_exact_cudnn_minor: bool = False
    # Whether it opens cuDNN's part for convolutions itself, and not through cuDNN's main file.
    opens_cudnn_parts: bool = False
    # Where it fails for want of a GPU: the variable that must be "cpu" to prevent that.
    platform_variable: str = ""
    xla: Xla | None = None
    compiles_with_nvvm: bool = False

    @property
    def compiles_everything(self) -> bool:
        return self.compiles_with_nvvm or (self.xla is not None and self.xla.compiles == "always")


def most_exact(*versions: str | None) -> str | None:
    """Return the first version that has a minor, or else the first that is known."""
    known = [version for version in versions if version]
    with_minor = [version for version in known if len(release_tuple(version)) > 1]
    return next(iter(with_minor or known), None)
