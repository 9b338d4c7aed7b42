"""Which of its compiled modules an add-on loads, where its import statements do not show it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from gpufleet_compat.loader.windows import is_visual_cpp
from gpufleet_compat.model.versions import is_older, release_tuple
from gpufleet_proto.facts_pb2 import CompiledModule, Distribution
from gpufleet_proto.variables import UNKNOWABLE

Failure = Literal["broken", "degraded"]


class Row(NamedTuple):
    # Patterns of a distribution's name, and of its module's path without ABI tag and suffix.
    distribution: str
    module: str
    # What it means if the module cannot be loaded. None if the package does as well without it.
    status: Failure | None
    # The file in the distribution that shows this.
    source: str
    # What the user sees, if the package hides the loader's error.
    symptom: str = ""
    # With one module for each CUDA, as the pattern's group: the variable that overrides the choice,
    # and the first release that makes do with another minor.
    variable: str = ""
    nearest_from: str = ""
    # It tries each of the modules that match, and needs only one.
    any_of: bool = False
    # The first release for which the row no longer holds.
    before: str = ""


# The first row that matches a module counts.
ROWS = (
    Row(
        "bitsandbytes",
        r"bitsandbytes/libbitsandbytes_cuda(\d+)",
        "broken",
        "bitsandbytes/cextension.py",
        variable="BNB_CUDA_VERSION",
        nearest_from="0.50",
    ),
    Row("bitsandbytes", r".*", None, "bitsandbytes/cextension.py"),
    Row(
        "torchvision",
        r"torchvision/_C(?:_stable)?",
        "broken",
        "torchvision/extension.py",
        "RuntimeError: operator torchvision::nms does not exist, or Couldn't load custom C++ ops",
    ),
    Row(
        "torchvision",
        r"torchvision/image(?:_stable)?",
        "degraded",
        "torchvision/io/image.py",
        "UserWarning: Failed to load image Python extension",
    ),
    Row(
        "torchaudio",
        r"torchaudio/lib/(?:lib|_)torchaudio",
        "broken",
        "torchaudio/_extension/__init__.py",
    ),
    # The rest are for FFmpeg and SoX, which it can do without.
    Row("torchvision|torchaudio", r".*", None, "torchaudio/_extension/utils.py"),
    Row("torchtext", r"torchtext/(?:lib/lib|_)torchtext", "broken", "torchtext/_extension.py"),
    Row(
        "xformers",
        r"xformers/_C",
        "degraded",
        "xformers/_cpp_lib.py",
        "WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions",
    ),
    Row("xformers", r".*", None, "xformers/ops/fmha/flash3.py"),
    Row(
        "torchcodec",
        r"torchcodec/libtorchcodec(?:_custom_ops)?\d",
        "broken",
        "torchcodec/_internally_replaced_utils.py",
        "RuntimeError: Could not load libtorchcodec",
        any_of=True,
        # From then on it can be imported without FFmpeg, and still decodes images.
        before="0.16",
    ),
    Row(
        "torchcodec",
        r"torchcodec/libtorchcodec_\w+\d",
        None,
        "torchcodec/_internally_replaced_utils.py",
    ),
    Row("vllm", r"vllm/_C(?:_stable_libtorch)?", "broken", "vllm/platforms/cuda.py"),
    Row("mmcv(?:-full)?", r"mmcv/_ext", "broken", "mmcv/utils/ext_loader.py"),
    # It goes on without its deformable and rotated operators.
    Row("detectron2", r"detectron2/_C", "degraded", "detectron2/layers/deform_conv.py"),
    Row("pytorch3d", r"pytorch3d/_C", "broken", "pytorch3d/ops/knn.py"),
    Row(
        "torch-(?:scatter|sparse|cluster|spline-conv)",
        r"torch_\w+/_\w+_cuda",
        "broken",
        "torch_scatter/__init__.py",
    ),
    Row(
        "llama-cpp-python",
        r"llama_cpp/lib/lib(?:llama|ggml-cuda)",
        "broken",
        "llama_cpp/llama_cpp.py",
    ),
)

_SUFFIX = r"(?:\.[\w-]+)?\.(?:so|pyd|dll)"


@dataclass(frozen=True)
class Loaded:
    module: CompiledModule
    # What it means if the module cannot be loaded.
    status: Failure = "broken"
    # What the user then sees, or "" for the loader's own error.
    symptom: str = ""
    # False if the package checks the card before it calls these kernels.
    judges_gpu_code: bool = True
    # It is enough that one of the modules with this mark loads.
    any_of: bool = False


@dataclass
class Selection:
    loaded: list[Loaded] = field(default_factory=list)
    # The file that the package would pick and does not have, and the CUDAs that it has one for.
    absent: str = ""
    offered: list[str] = field(default_factory=list)
    # Of those, the one that would serve best, and the variable that can name it.
    nearest: str = ""
    variable: str = ""
    is_overridden: bool = False


def loaded_modules(
    distribution: Distribution, cuda: str | None, variables: Mapping[str, str]
) -> Selection:
    """Return the modules that it loads beside a framework for `cuda`, which is None on the CPU."""
    rows = _rows_for(distribution.package.name, distribution.package.version)
    selection = Selection()
    by_cuda: dict[Row, dict[str, CompiledModule]] = {}
    for module in distribution.modules:
        path = module.library.path.replace("\\", "/")
        matches = ((row, re.search(rf"/{row.module}{_SUFFIX}$", path)) for row in rows)
        row, match = next((pair for pair in matches if pair[1]), (None, None))
        if not (row and match):
            if module.use == CompiledModule.REQUIRED:
                selection.loaded.append(Loaded(module))
            elif module.use == CompiledModule.GUARDED and _holds_kernels(module):
                # Code for one exact card is called on that card alone.
                is_general = {target[-1:] for target in module.gpu_code.sass} != {"a"}
                selection.loaded.append(Loaded(module, "degraded", judges_gpu_code=is_general))
        elif row.variable:
            by_cuda.setdefault(row, {})[match[1]] = module
        elif row.status:
            selection.loaded.append(Loaded(module, row.status, row.symptom, any_of=row.any_of))
    for row, modules in by_cuda.items():
        if cuda:
            _choose(selection, row, modules, distribution.package.version, cuda, variables)
    return selection


@lru_cache(maxsize=1024)
def _rows_for(name: str, version: str) -> Sequence[Row]:
    return [
        row
        for row in ROWS
        if re.fullmatch(row.distribution, name)
        if not row.before or is_older(version, row.before)
    ]


def _holds_kernels(module: CompiledModule) -> bool:
    """Return whether it has GPU code, or links to a framework or to CUDA."""
    linked = (name for name in module.library.needed if not is_visual_cpp(name.lower()))
    return bool(module.gpu_code.sass or module.gpu_code.ptx or any(linked))


def _choose(
    selection: Selection,
    row: Row,
    modules: dict[str, CompiledModule],
    version: str,
    cuda: str,
    variables: Mapping[str, str],
) -> None:
    """Add the module for this CUDA. They are keyed as in their names: "124"."""
    wanted = "".join(map(str, (*release_tuple(cuda), 0)[:2]))
    same_major = sorted(key for key in modules if key[:2] == wanted[:2])
    lower = [key for key in same_major if key <= wanted]
    selection.nearest = lower[-1] if lower else next(iter(same_major), "")
    selection.variable = row.variable
    if (override := variables.get(row.variable)) and UNKNOWABLE not in override:
        wanted, selection.is_overridden = override, True
    elif not is_older(version, row.nearest_from):
        wanted = selection.nearest or wanted
    if wanted in modules:
        selection.loaded.append(Loaded(modules[wanted], row.status or "broken", row.symptom))
    else:
        key, other = next(iter(modules.items()))
        selection.absent = other.library.name.replace(key, wanted)
        selection.offered = sorted(modules)
