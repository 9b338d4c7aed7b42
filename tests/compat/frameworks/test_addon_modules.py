"""Which modules an add-on is taken to load."""

import pytest

from gpufleet_compat.frameworks.addon_modules import loaded_modules
from gpufleet_proto.facts_pb2 import CompiledModule, Distribution, GpuCode, Library, Package


def module(path, use=CompiledModule.ON_DEMAND, needed=(), sass=()):
    library = Library(name=path.rpartition("/")[2], path=f"/site/{path}", needed=needed)
    return CompiledModule(library=library, use=use, gpu_code=GpuCode(sass=sass))


def select(name, version, modules, cuda="12.4", **variables):
    package = Package(name=name, version=version)
    return loaded_modules(Distribution(package=package, modules=modules), cuda, variables)


def statuses(selection):
    return {loaded.module.library.name: loaded.status for loaded in selection.loaded}


@pytest.mark.parametrize(
    ("version", "cuda", "override", "loaded", "absent"),
    [
        ("0.46.0", "12.4", "", "124", ""),
        ("0.46.0", "12.4", "118", "118", ""),
        ("0.46.0", "12.8", "", "", "128"),
        ("0.46.0", None, "", "", ""),
        ("0.50.0", "12.8", "", "124", ""),
        ("0.50.0", "12.0", "", "121", ""),
        ("0.50.0", "13.0", "", "", "130"),
        ("0.50.0", "12.4", "125", "", "125"),
    ],
)
def test_bitsandbytes_picks_one_library(version, cuda, override, loaded, absent):
    kinds = ("cpu", "cuda118", "cuda121", "cuda124", "cuda124_nocublaslt")
    modules = [module(f"bitsandbytes/libbitsandbytes_{kind}.so") for kind in kinds]
    selection = select("bitsandbytes", version, modules, cuda, BNB_CUDA_VERSION=override)
    assert "".join(statuses(selection)) == (loaded and f"libbitsandbytes_cuda{loaded}.so")
    assert selection.absent == (absent and f"libbitsandbytes_cuda{absent}.so")


def test_without_a_row_the_import_statements_decide():
    modules = [
        module("a/needed.so", CompiledModule.REQUIRED),
        module("a/kernels.so", CompiledModule.GUARDED, needed=["libtorch.so"]),
        module("a/hopper.so", CompiledModule.GUARDED, sass=["90a"]),
        module("a/speedups.so", CompiledModule.GUARDED),
        module("a/unused.so", needed=["libtorch.so"]),
    ]
    selection = select("a", "1", modules)
    expected = {"needed.so": "broken", "kernels.so": "degraded", "hopper.so": "degraded"}
    assert statuses(selection) == expected
    assert [loaded.judges_gpu_code for loaded in selection.loaded] == [True, True, False]


def test_a_row_overrules_them_whatever_the_files_suffix():
    names = ("_C.cp311-win_amd64.pyd", "image.so", "video_reader.so")
    modules = [module(f"torchvision/{n}", CompiledModule.GUARDED, ["libtorch.so"]) for n in names]
    assert statuses(select("torchvision", "0.21", modules)) == {
        "_C.cp311-win_amd64.pyd": "broken",
        "image.so": "degraded",
    }


@pytest.mark.parametrize(("version", "count"), [("0.15.0", 1), ("0.16.0", 0), ("1.0.0", 0)])
def test_a_row_ends_with_the_release_that_makes_its_module_optional(version, count):
    modules = [module("torchcodec/libtorchcodec_custom_ops7.so", CompiledModule.GUARDED, ["x"])]
    assert len(select("torchcodec", version, modules).loaded) == count
