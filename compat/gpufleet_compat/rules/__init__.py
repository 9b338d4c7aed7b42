"""The rules, by when they apply. Each yields the findings of one cause or a few close ones."""

from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any

from gpufleet_compat.addon import Addon
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.stack import Stack
from gpufleet_proto.verdicts_pb2 import Finding

Rule = Callable[[Stack, HostGpu], Iterable[Finding]]


def _rules(*names: str) -> list[Any]:
    """Import each "module:function" of this folder. Findings of one status keep this order."""
    return [resolve_name(f"{__name__}.{name}") for name in names]


# Whatever is installed.
HOST_RULES: list[Callable[[HostGpu], Iterable[Finding]]] = _rules(
    "driver:driver_runs_gpu",
    "driver_faults:modes",
)

# With a GPU or without.
IMPORT_RULES: list[Rule] = _rules(
    "modules:module_loads",
    "packages:interpreter_is_there",
    "packages:dependencies_fit",
    "packages:ml_dtypes_fits_numpy",
    "packages:own_parts_match",
    "known_failures:cpu_has_its_instructions",
    "known_failures:known_package_clashes",
    "windows:visual_cpp_is_there",
    "libraries:linked_libraries_load",
    "linking:own_libraries_load",
    "cpu_fallback:is_gpu_build",
    "cpu_fallback:falls_back_to_cpu",
)

# For a GPU build on a machine with a GPU.
GPU_RULES: list[Rule] = _rules(
    "cpu_fallback:gpu_is_visible",
    "driver_library:driver_library_loads",
    "driver_library:driver_is_new_enough",
    "known_failures:known_gpu_failures",
    "gpu_support:has_code_for_gpu",
    "libraries:opened_libraries_load",
    "windows:zlib_is_there",
    "libraries:libraries_fit_each_other",
    "cudnn:cudnn_fits",
    "cudnn_links:unversioned_names_are_there",
    "compiler:compiler_is_there",
    "compiler:nvvm_is_there",
    "compiler:nvrtc_knows_gpu",
    "standalone:loads_by_itself",
)

# For each distribution, a framework's own too, once for all of a host's GPUs.
ADDON_IMPORT_RULES: list[Callable[[Addon], Iterable[Finding]]] = _rules(
    "addon_files:files_are_whole",
    "addon_files:files_are_its_own",
    "addon_imports:imports_are_installed",
    "numpy_abi:modules_fit_numpy",
    "linking:modules_load",
    "linking:some_gpu_module_loads",
    "addon_builds:published_build_fits",
    "known_addon_failures:known_package_clashes",
)

# For each distribution on a machine with a GPU, unless its framework is a CPU build.
ADDON_GPU_RULES: list[Callable[[Addon, HostGpu], Iterable[Finding]]] = _rules(
    "addon_gpu_code:has_code_for_gpu",
    "addon_gpu_code:driver_is_new_enough",
    "chosen_module:has_module_for_cuda",
    "build_tools:build_tools_are_there",
    "known_addon_failures:known_gpu_failures",
)
