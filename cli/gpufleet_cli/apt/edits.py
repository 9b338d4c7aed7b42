"""What a change to NVIDIA's packages means for the driver, CUDA and cuDNN."""

import re

from gpufleet_cli.apt.protocol import Transaction
from gpufleet_compat.model.versions import dotted, prefix_matches, release_tuple
from gpufleet_proto.facts_pb2 import Driver
from gpufleet_proto.fleet_pb2 import Edit

# The packages that hold libcuda, and NVML. A number in a name can mislead, so the version counts.
_UBUNTU, _DEBIAN = r"libnvidia-compute(-\d+)?(-server)?", r"libnvidia-(tesla|legacy)(-\d+x*)?"
_LIBCUDA = re.compile(rf"{_UBUNTU}|libcuda1|{_DEBIAN}-cuda1")
_NVML = re.compile(rf"{_UBUNTU}|libnvidia-ml1|{_DEBIAN}-ml1")
# Ubuntu's and NVIDIA's sources for DKMS, Debian's, and Ubuntu's prebuilt modules.
_PREBUILT = r"linux-modules-nvidia-(\d+)-.+"
_MODULE = re.compile(
    rf"nvidia-dkms(-\d+)?(-server)?(-open)?|nvidia(-[\w-]+)?-kernel(-open)?-dkms|{_PREBUILT}"
)
_CUDA = re.compile(r"cuda-cudart-\d+-\d+|libcudart[\d.]+")
_CUDNN = re.compile(r"libcudnn\d+(-cuda-\d+)?|nvidia-cudnn")

NVIDIA_PACKAGES = re.compile(
    "|".join(kind.pattern for kind in (_LIBCUDA, _NVML, _MODULE, _CUDA, _CUDNN))
)


def edits_from(transaction: Transaction, in_use: Driver) -> list[Edit]:
    version = _driver_after(transaction.only(_LIBCUDA), in_use.library_version)
    version = version or _driver_after(transaction.only(_NVML), in_use.library_version) or None
    module = None
    if version != "none":
        module = _module_after(transaction.only(_MODULE), in_use, version)
    edits = [Edit(driver=version, module=module)] if version or module else []
    edits += _library_edits(transaction.only(_CUDA), 2, "remove_cuda", "cuda")
    return edits + _library_edits(transaction.only(_CUDNN), 3, "remove_cudnn", "cudnn")


def _driver_after(packages: Transaction, in_use: str) -> str | None:
    """Return the new driver's version, "none" if it is removed, or None if it is unchanged."""
    if packages.before == packages.after:
        return None

    def is_in_use(version: str) -> bool:
        return not in_use or prefix_matches(version, in_use)

    staying = [version for version in packages.after.values() if in_use and is_in_use(version)]
    # Debian keeps several branches side by side, and upgrades those that are not in use too.
    arriving = [
        version
        for name, version in packages.arriving.items()
        if not staying or is_in_use(packages.before.get(name, in_use))
    ]
    if arriving:
        return max(arriving, key=release_tuple)
    if staying or not any(map(is_in_use, packages.before.values())):
        return None
    return max(packages.after.values(), key=release_tuple, default="none")


def _module_after(packages: Transaction, in_use: Driver, new_driver: str | None) -> str | None:
    """Return the new kernel module, "open", "proprietary" or "none", or None if unchanged."""
    driver = new_driver or in_use.library_version

    def flavours(side: dict[str, str]) -> set[str]:
        # A prebuilt module has its kernel's version, so there the branch is taken from the name.
        return {
            "open" if "open" in name.split("-") else "proprietary"
            for name, version in side.items()
            for prebuilt in [re.fullmatch(_PREBUILT, name)]
            if prefix_matches(prebuilt[1] if prebuilt else version.partition(".")[0], driver)
        }

    before, after = flavours(packages.before), flavours(packages.after)
    if not after:
        return "none" if before else None
    # Modules for earlier kernels stay behind, so a new one takes precedence.
    candidates = after - before or after
    if len(candidates) > 1 or (before == after and not new_driver):
        return None
    (flavour,) = candidates
    is_loaded = in_use.HasField("module_is_open") and in_use.module_is_open == (flavour == "open")
    return None if is_loaded and not new_driver else flavour


def _library_edits(packages: Transaction, parts: int, removal: str, addition: str) -> list[Edit]:
    before, after = (
        {dotted(release_tuple(version)[:parts]) for version in side.values()} - {""}
        for side in (packages.before, packages.after)
    )
    removed = sorted(before - after, key=release_tuple)
    added = sorted(after - before, key=release_tuple)
    replacement = {addition: added.pop()} if removed and added else {}
    edits = [Edit(**{addition: version}) for version in added]
    return edits + [Edit(**{removal: version}, **replacement) for version in removed]
