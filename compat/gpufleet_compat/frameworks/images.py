"""What the well-known base images hold, as their names say."""

import re
from dataclasses import dataclass

from gpufleet_compat.catalogue.published_builds import PublishedBuild
from gpufleet_compat.model.versions import is_older, minor_of

_NO_CUDA = re.compile(
    r"python|ubuntu|debian|fedora|centos|rockylinux|almalinux|amazonlinux|buildpack-deps"
    r"|continuumio/(?:mini|ana)conda3?|condaforge/(?:miniforge3|mambaforge)|mambaorg/micromamba"
    r"|ghcr\.io/astral-sh/uv|ghcr\.io/prefix-dev/pixi"
)
_SYSTEM_PYTHONS = {
    **dict.fromkeys(("18.04", "bionic"), "3.6"),
    **dict.fromkeys(("20.04", "focal"), "3.8"),
    **dict.fromkeys(("22.04", "jammy"), "3.10"),
    **dict.fromkeys(("24.04", "noble"), "3.12"),
    "bullseye": "3.9",
    "bookworm": "3.11",
    "trixie": "3.13",
}
# A release of nvidia/cuda for each CUDA, newest first, and how its tags name cuDNN.
_CUDA_TAGS = {
    **dict.fromkeys(("13.0.0", "12.9.1", "12.8.1", "12.6.3", "12.5.1", "12.4.1"), "-cudnn"),
    "12.3.2": "-cudnn9",
    **dict.fromkeys(("12.2.2", "12.1.1", "11.8.0"), "-cudnn8"),
}
# The cuDNN in nvidia/cuda's images, by the start of their version, from NVIDIA's Dockerfiles.
_CUDNNS = {
    "9.0": "7.6",
    "9.2": "7.6",
    "10.0": "7.6",
    "10.1": "7.6",
    "11.0": "8.0",
    "11.1": "8.0",
    "11.2": "8.1",
    "11.3": "8.2",
    "11.4": "8.2",
    "11.5": "8.3",
    "11.6": "8.4",
    "11.7": "8.5",
    "11.8": "8.9",
    "12.0": "8.8",
    "12.1": "8.9",
    "12.2": "8.9",
    "12.3": "9.0",
    "12.4": "9.1",
    "12.5": "9.2",
    "12.6.0": "9.3",
    "12.6.1": "9.3",
    "12.6.2": "9.5",
    "12.6.3": "9.5",
    "12.8.0": "9.7",
    "12.8.1": "9.8",
    "12.9.0": "9.9",
    "12.9.1": "9.10",
    "13.0.0": "9.12",
    "13.0.1": "9.13",
    "13.0.2": "9.14",
}


@dataclass(frozen=True)
class Image:
    name: str
    packages: tuple[str, ...] = ()
    # As a described stack's keys of these names: None is a suitable one.
    cuda: str | None = "none"
    cudnn: str | None = "none"
    has_compiler: bool = False
    # The CUDA that NVIDIA's container toolkit demands of the driver before it starts the image.
    demands_cuda: str = ""
    python: str = ""
    # The Python that the system's package manager would install.
    system_python: str = ""
    is_known: bool = True


def image_named(name: str) -> Image:
    plain = re.sub(r"^(?:(?:index\.)?docker\.io/)?(?:library/)?|@sha256:.*", "", name.lower())
    repository, _, tag = plain.partition(":")
    version = "".join(re.findall(r"^\d+(?:\.\d+)+", tag))
    system = next((python for key, python in _SYSTEM_PYTHONS.items() if key in tag), "")
    if re.fullmatch(r"(?:nvcr\.io/)?nvidia/cuda(?:gl)?", repository) and version:
        cuda, cudnn = minor_of(version), re.search(r"cudnn(\d*)", tag)
        return Image(
            name,
            # The base flavour has the runtime library alone.
            cuda="none" if "-base" in tag else cuda,
            cudnn=_cudnn_in(version, cudnn[1] or "9") if cudnn else "none",
            has_compiler="-devel" in tag,
            demands_cuda=cuda,
            system_python=system,
        )
    built_for = re.search(r"-cuda(\d+)\.(\d+)", tag)
    if repository == "pytorch/pytorch" and version and built_for:
        torch, cuda = f"torch=={version}+cu{built_for[1]}{built_for[2]}", built_for[0][5:]
        if tag.endswith("-devel"):
            return Image(name, (torch,), cuda, has_compiler=True, demands_cuda=cuda)
        return Image(name, (torch,))
    if repository == "tensorflow/tensorflow" and re.match(r"$|latest(?!-devel)|\d", tag):
        is_gpu, is_split = "gpu" in tag, bool(version) and is_older(version, "2.1")
        suffix = ("-gpu" if is_split else "") if is_gpu else ("" if is_split else "-cpu")
        packages = (f"tensorflow{suffix}" + (f"=={version}" if version else ""),)
        if is_gpu:
            return Image(name, packages, None, None, has_compiler=True)
        return Image(name, packages)
    if _NO_CUDA.fullmatch(repository) and not re.search("alpine|cuda|windows", tag):
        python = minor_of(version) if repository == "python" else ""
        return Image(name, python=python, system_python=system)
    # NVIDIA builds the frameworks in NGC's images itself, so no catalogue row stands for them.
    own = re.fullmatch(r"nvcr\.io/nvidia/(?:py)?(torch|tensorflow|jax)", repository)
    packages_in = (f"{own[1]} @ {name}",) if own else ()
    return Image(name, packages_in, None, None, has_compiler=True, is_known=bool(own))


def _cudnn_in(version: str, major: str) -> str:
    known = _CUDNNS.get(version) or _CUDNNS.get(minor_of(version), "")
    return known if known.startswith(f"{major}.") else major


def with_build(name: str, row: PublishedBuild) -> str:
    """Return the framework's own image that holds this build, or "" if there is none."""
    torch = re.fullmatch(r"(.*pytorch/pytorch):.*-(runtime|devel)", name)
    # The tags have had this form since cuDNN 9.
    if torch and row.distribution == "torch" and not is_older(row.version, "2.4"):
        return f"{torch[1]}:{row.version}-cuda{minor_of(row.cuda)}-cudnn9-{torch[2]}"
    tensorflow = re.fullmatch(r"(.*tensorflow/tensorflow)(?::.*?(-jupyter)?)?", name)
    if tensorflow and row.distribution == "tensorflow":
        return f"{tensorflow[1]}:{row.version}-gpu{tensorflow[2] or ''}"
    return ""


def with_older_cuda(name: str, at_most: str) -> str:
    """Return the newest nvidia/cuda image of this flavour up to that CUDA, or ""."""
    match = re.fullmatch(r"(.*nvidia/cuda:)[\d.]+(-cudnn\d*)?(-\w+-ubuntu2[024].04)", name)
    for version, cudnn in _CUDA_TAGS.items():
        if match and not is_older(at_most, minor_of(version)):
            flavour = match[3].replace("24.04", "22.04") if is_older(version, "12.6") else match[3]
            return f"{match[1]}{version}{cudnn if match[2] else ''}{flavour}"
    return ""
