"""Whether an add-on's build is the one for its framework and system, by its tag or its row."""

from collections.abc import Iterator

from gpufleet_compat.addon import Addon
from gpufleet_compat.catalogue.addon_fit import FROM_CATALOGUE, release_of, tag_of
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_compat.model.versions import is_older, minor_of
from gpufleet_proto.verdicts_pb2 import Finding


def published_build_fits(addon: Addon) -> Iterator[Finding]:
    """Judge a build that was not read. An installed one's symbols show the same."""
    if addon.distribution.probe.detail != FROM_CATALOGUE:
        return
    row = release_of(addon.name, addon.package.version, addon.os)
    glibc = addon.files.system.glibc_version
    is_wheel = not (addon.stack and addon.stack.install.conda_package)
    if row and row.glibc and glibc and is_wheel and is_older(glibc, row.glibc):
        yield finding(
            "broken",
            "system-library",
            f"{addon.title} needs glibc {row.glibc}, and this system has {glibc}.",
            evidence=[f"The catalogue has this from {row.source}."],
            symptom=f"version `GLIBC_{row.glibc}' not found, or pip finds no wheel",
            fix=Fix(f"Build {addon.name} from source, take an older release, or use a container."),
        )
    stack, tag = addon.stack, tag_of(addon.package.version.partition("+")[2])
    if not (stack and tag.series):
        return
    # PyTorch changed over with 2.6 for CUDA 12.6, and for all in 2.7.
    version = stack.build.version
    is_for_126 = minor_of(version) == "2.6" and minor_of(stack.needs.cuda) == "12.6"
    has_new_abi = is_for_126 or not is_older(version, "2.7")
    if tag.series != minor_of(version):
        why = f"Its tag says that it is compiled against {stack.framework.title} {tag.series}."
    elif tag.new_abi not in (None, has_new_abi) and not stack.install.conda_package:
        why = f"Its tag names the other C++ ABI. This one is cxx11abi{str(has_new_abi).upper()}."
    else:
        return
    yield finding(
        "broken",
        "package-conflict",
        f"{addon.title} is not built for {stack.title}.",
        evidence=[why],
        symptom="ImportError: undefined symbol",
        fix=Fix(f"Install the wheel of {addon.name} for {stack.title}, or build it from source."),
    )
