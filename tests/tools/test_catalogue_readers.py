import io
import struct
import zipfile

import pytest

from gpufleet_compat.catalogue.published_builds import PublishedBuild
from tests.tools.test_catalogue_samples import cudnn_check, elf, fatbin, pe, wheel
from tools.catalogue import jax_plugin, requirements, tensorflow, torch
from tools.catalogue.wheel import Unreadable, Wheel

BUILD_INFO = "tensorflow/python/platform/build_info.py"
HEADER = "tensorflow/include/external/local_config_cuda/cuda/cuda/cuda_config.h"
FRAMEWORK = "tensorflow/libtensorflow_framework.so.2"
PYWRAP = "tensorflow/python/_pywrap_tensorflow_internal"


def opened(files, requires=()):
    return Wheel(zipfile.ZipFile(io.BytesIO(wheel(files, requires))))


def read(reader, build, files, platform="linux", requires=()):
    distribution, version = build.split()
    row = PublishedBuild(
        distribution=distribution, version=version, platform=platform, source="sample.whl"
    )
    sample = opened(files, requires)
    row.requires = requirements.of_wheel(sample)
    reader.read(sample, row)
    return row


def tensorflow_2(code: bytes) -> dict[str, str | bytes]:
    return {
        BUILD_INFO: "[('cuda_compute_capabilities', ['sm_35', 'compute_80']),"
        " ('is_cuda_build', True)]",
        HEADER: '#define TF_CUDA_VERSION "11.2"\n#define TF_CUDART_VERSION "11.0"\n'
        '#define TF_CUDNN_VERSION "8"\n',
        FRAMEWORK: elf(
            ["libc.so.6"],
            runpath="$ORIGIN/../nvidia/cublas/lib:$ORIGIN/../../nvidia/cudnn/lib:nvidia/nccl/lib",
            code=code,
        ),
        f"{PYWRAP}.so": "not a library, and it need not be opened",
    }


@pytest.mark.parametrize(
    ("instructions", "cudnn"),
    [
        ("c7442440 08000000  c7442444 06000000  c7442448 05000000", "8.6.5"),  # three stores
        ("48c7442440 08000000  c7442448 04000000", "8.0.4"),  # major and minor in one store
        ("c7442440 08000000  48c7442444 01000000", "8.1.0"),  # minor and patch in one store
        ("48bf 08000000 06000000  31f6", "8.6.0"),  # in registers, the patch by xor
        ("48b8 08000000 01000000  31f6  bf08000000 be05000000 ba01000000", "8.1.0"),  # a later run
    ],
)
def test_cudnn_constant_in_each_form_that_compilers_give_it(instructions, cudnn):
    row = read(tensorflow, "tensorflow 2.10.0", tensorflow_2(cudnn_check(instructions)))
    assert row.cudnn == cudnn


def test_no_cudnn_constant_is_an_error_rather_than_a_guess():
    with pytest.raises(Unreadable, match="cuDNN"):
        read(tensorflow, "tensorflow 2.10.0", tensorflow_2(cudnn_check("90")))


def test_tensorflow_with_headers():
    files = tensorflow_2(b"")
    files["tensorflow/include/third_party/gpus/cudnn/include/cudnn_version.h"] = (
        "#define CUDNN_MAJOR 8\n#define CUDNN_MINOR 9\n#define CUDNN_PATCHLEVEL 6\n"
    )
    row = read(tensorflow, "tensorflow 2.16.1", files)
    assert (row.cuda, row.cudnn, row.sass, row.ptx) == ("11.2", "8.9.6", ["35", "80"], ["80"])
    assert row.suffixes == {"cudart": "11.0", "cudnn": "8"}
    assert (row.search, row.nvidia_folders, row.links) == ("RUNPATH", ["cublas"], [])


def test_one_suffix_for_all_math_libraries():
    files = tensorflow_2(cudnn_check("48b8 08000000 01000000  31f6"))
    files[HEADER] += '#define TF_CUDA_LIB_VERSION "10"\n'
    suffixes = read(tensorflow, "tensorflow 2.1.0", files).suffixes
    assert (suffixes["cudart"], suffixes["cublas"], suffixes["cusparse"]) == ("11.0", "10", "10")


def test_old_windows_tensorflow_is_read_from_its_library_alone():
    library = pe(
        ["KERNEL32.dll", "cublas64_80.dll", "cudnn64_6.dll", "nvcuda.dll"],
        code=cudnn_check("bf70170000 bf85170000"),  # 6000 and 6021
        kernels=fatbin("sm_30", "compute_30", "sm_52") * 4 + fatbin("sm_90a"),
    )
    files = {f"tensorflow_gpu-1.3.0.data/purelib/{PYWRAP}.pyd": library}
    row = read(tensorflow, "tensorflow-gpu 1.3.0", files, "windows")
    assert (row.cuda, row.cudnn, row.sass, row.ptx) == ("8.0", "6.0.21", ["30", "52"], ["30"])
    assert row.links == ["cublas64_80.dll", "cudnn64_6.dll", "nvcuda.dll"]


@pytest.mark.parametrize(
    "files",
    [
        {},
        {f"{PYWRAP}.so": elf(["libc.so.6"], rpath="$ORIGIN")},
        {BUILD_INFO: "is_cuda_build = False", HEADER: 'CudaVersion("3.5")'},
    ],
)
def test_cpu_tensorflow(files):
    row = read(tensorflow, "tensorflow 1.3.0", files)
    assert (row.cuda, row.sass, row.search) == ("", [], "")


def test_torch_that_pins_nvidia_packages():
    files = {
        "torch/version.py": "__version__ = '2.9.0+cu128'\ncuda: Optional[str] = '12.8'\n",
        "torch/include/ATen/cuda/CUDAConfig.h": "code=sm_100;code=sm_90;code=compute_100",
        "torch/include/caffe2/core/macros.h": '{"CUDNN_VERSION", "9.8.0"}',
        "torch/lib/libtorch_cuda.so": elf(["libcudnn.so.9"], "$ORIGIN/../../nvidia/cudnn/lib"),
    }
    row = read(torch, "torch 2.9.0", files, requires=["nvidia-cudnn-cu12==9.10.2.21"])
    assert (row.variant, row.cudnn, row.sass, row.ptx) == ("cu128", "9.8.0", ["90", "100"], ["100"])
    assert (row.search, row.nvidia_folders, row.links) == ("RPATH", ["cudnn"], ["libcudnn.so.9"])
    assert not row.bundled


def test_torch_that_brings_its_own_cuda():
    cudart = "libcudart-f7fdd8d7.so.9.0"
    files = {
        "torch/version.py": "__version__ = '1.0.1'\ncuda = '9.0.176'\n",
        "torch/lib/libcaffe2_gpu.so": elf([cudart], kernels=fatbin("sm_35", "compute_50")),
        f"torch/lib/{cudart}": b"",
    }
    row = read(torch, "torch 1.0.1", files)
    assert (row.variant, row.cuda, row.sass, row.ptx) == ("cu90", "9.0", ["35"], ["50"])
    assert (row.bundled, row.links) == (True, [])


@pytest.mark.parametrize(("number", "cudnn"), [(8904, "8.9.4"), (91002, "9.10.2")])
def test_jax_plugin_is_merged_with_its_pjrt_wheel(number, cudnn):
    getters = b"".join(struct.pack("<BIB4x", 0xBF, n, 0xE8) for n in (24, 12090, number, 120901))
    versions = elf(rpath="$ORIGIN/../nvidia/cusolver/lib", code=getters)
    row = read(jax_plugin, "jax-cuda12-plugin 0.7.0", {"jax_cuda12_plugin/_versions.so": versions})
    pjrt = elf(rpath="$ORIGIN/../../nvidia/nccl/lib", kernels=fatbin("sm_100f", "compute_120"))
    jax_plugin.read_pjrt(opened({"jax_plugins/xla_cuda12/xla_cuda_plugin.so": pjrt}), row)
    assert (row.cuda, row.cudnn, row.sass, row.ptx) == ("12.9", cudnn, ["100f"], ["120"])
    assert row.nvidia_folders == ["cusolver", "nccl"]


def test_only_relevant_requirements_are_kept():
    lines = ["ml_dtypes (>=0.2)", "keras-preprocessing", "six (>=1.*.x", "jaxlib; extra == 'cpu'"]
    assert requirements.relevant(lines) == ['jaxlib; extra == "cpu"', "ml-dtypes>=0.2"]
