"""The standalone packages, each as a small wheel with the layout of the real one."""

import pytest

from tests.support.gpu_code import kernels_for
from tests.support.trees import Env, distribution, elf
from tests.support.workstation import outcome
from tools.stand_in import Card

TAG = "cpython-311-x86_64-linux-gnu.so"
KERNELS = kernels_for(70, 80)


def nvrtc():
    files = {"nvidia/cuda_nvrtc/lib/libnvrtc.so.12": elf("libnvrtc.so.12")}
    return distribution("nvidia-cuda-nvrtc-cu12", "12.5.82", files)


@pytest.fixture
def env(station):
    return Env.venv(station.home / "env")


def verdict_on(station, framework, **variables):
    (verdict,) = (v for v in station.verdicts(**variables) if v["framework"] == framework)
    return verdict


def cupy(searches):
    files = {
        "cupy/__init__.py": "",
        "cupy/_environment.py": "from cuda import pathfinder" if searches else "",
        f"cupy/_core/core.{TAG}": elf("core.so"),
        f"cupy/cuda/cub.{TAG}": elf("cub.so", code=KERNELS),
        f"cupy_backends/cuda/api/runtime.{TAG}": elf("runtime.so"),
    }
    return distribution("cupy-cuda12x", "14.0.0", files)


def onnxruntime(links=("libcublas.so.12", "libcudnn.so.9"), name="onnxruntime-gpu", code=""):
    files = {
        "onnxruntime/__init__.py": code,
        f"onnxruntime/capi/onnxruntime_pybind11_state.{TAG}": elf("state.so"),
    }
    if links:
        for provider, needed in {"cuda": links, "tensorrt": ("libnvinfer.so.10",)}.items():
            file = f"libonnxruntime_providers_{provider}.so"
            files[f"onnxruntime/capi/{file}"] = elf(file, needed, code=KERNELS)
    return distribution(name, "1.22.0", files)


def ctranslate2(cudnn=""):
    name = "libctranslate2-0123abcd.so.4.4.0"
    own = ("libgomp-0123abcd.so.1.0.0", *([cudnn] if cudnn else []))
    code = KERNELS + 'const char opened[] = "libcublas.so.12";'
    files = {
        "ctranslate2/__init__.py": "from ctranslate2 import _ext",
        f"ctranslate2/_ext.{TAG}": elf("_ext.so", (name,), rpath="$ORIGIN/../ctranslate2.libs"),
        f"ctranslate2.libs/{name}": elf(name, own, code=code),
        **{f"ctranslate2.libs/{file}": elf(file) for file in own},
    }
    return distribution("ctranslate2", "4.4.0", files)


def dependent(name):
    files = {f"{name.replace('-', '_')}/__init__.py": "import ctranslate2"}
    return distribution(name, "1.0", files, requires=["ctranslate2"])


def numba():
    files = {"numba/__init__.py": "", f"numba/_dispatcher.{TAG}": elf("_dispatcher.so")}
    return distribution("numba", "0.61.0", files)


def pips_folders(env):
    return ":".join(map(str, env.site.glob("nvidia/*/lib")))


def test_cupy_finds_pips_cuda_only_in_a_release_that_searches_for_it(station, env):
    env.add(cupy(searches=False)).pip_cuda().add(nvrtc())
    assert outcome(station.verdict()) == "broken cuda-missing"
    assert outcome(station.verdict(library_path=pips_folders(env))) == "ok"
    env.add(cupy(searches=True))
    assert outcome(station.verdict()) == "ok"


def test_cupy_with_only_its_compiler_lacks_some_operations(station, env):
    env.add(cupy(searches=True)).add(nvrtc())
    verdict = station.verdict()
    assert outcome(verdict) == "degraded cuda-missing"
    assert verdict["findings"][0]["distribution"] == "cupy-cuda12x"


def test_cupy_that_depends_on_an_earlier_import_is_degraded(station, env):
    env.torch().pip_cuda().add(cupy(searches=False)).add(nvrtc())
    verdict = verdict_on(station, "cupy", library_path=env.site / "nvidia/cuda_nvrtc/lib")
    assert verdict["status"] == "degraded"
    assert any("only after PyTorch" in finding["summary"] for finding in verdict["findings"])


def test_onnxruntime_gets_pips_cuda_by_its_own_call_or_from_torch(station, env):
    env.add(onnxruntime()).pip_cuda()
    assert outcome(station.verdict()) == "broken cuda-missing cudnn-missing"
    env.add(onnxruntime(code="def preload_dlls(): pass"))
    assert outcome(station.verdict()) == "ok"
    env.add(onnxruntime()).torch()
    assert outcome(verdict_on(station, "onnxruntime")) == "ok"


def test_onnxruntime_for_another_cuda_than_torchs_is_broken_alone(station, env):
    env.torch().pip_cuda().add(onnxruntime(("libcublas.so.11",)))
    assert outcome(verdict_on(station, "torch")) == "ok"
    verdict = verdict_on(station, "onnxruntime")
    assert outcome(verdict) == "broken cuda-missing"
    assert "run on the CPU" in verdict["findings"][0]["symptom"]
    assert "onnxruntime-gpu==" in verdict["findings"][0]["fix"]


def test_condas_gpu_build_of_onnxruntime_is_known_by_its_files(station, env):
    env.add(onnxruntime(name="onnxruntime"))
    assert station.verdict()["status"] == "broken"


def test_packages_for_the_cpu_do_not_get_an_environment_listed(station, env):
    env.add(onnxruntime((), "onnxruntime")).add(numba())
    assert [verdict["environment"] for verdict in station.verdicts()] == [None]
    assert station.run("check", env.path).returncode == 0


def test_ctranslate2_is_broken_only_where_it_is_meant_for_the_gpu(station, env):
    env.add(ctranslate2()).add(dependent("faster-whisper"))
    assert outcome(station.verdict()) == "cpu-only cuda-missing"
    assert station.run("check", env.path).returncode == 0
    env.pip_cuda()
    assert outcome(station.verdict()) == "broken cuda-missing"
    assert outcome(station.verdict(library_path=pips_folders(env))) == "ok"
    env.remove("faster-whisper").add(dependent("a-translator"))
    assert outcome(station.verdict()) == "cpu-only cuda-missing"


@pytest.mark.parametrize(("own", "expected"), [("9.1.0", "ok"), ("8.9.7", "broken cudnn-missing")])
def test_ctranslate2_needs_the_parts_of_its_cudnns_major(station, env, own, expected):
    env.add(ctranslate2(f"libcudnn-0123abcd.so.{own}")).pip_cuda()
    assert outcome(station.verdict(library_path=pips_folders(env))) == expected


def test_numbas_cuda_target_needs_nvvm_and_a_gpu_that_it_compiles_for(station, env):
    target = {"numba_cuda/numba/cuda/cuda_paths.py": "nvrtc = 1"}
    env.add(numba()).add(distribution("numba-cuda", "0.30.0", target)).add(nvrtc())
    env.add(distribution("cuda-bindings", "12.9.1", {}))
    assert outcome(station.verdict()) == "broken cuda-compiler"
    env.pip_cuda()
    assert outcome(station.verdict()) == "ok"
    station.install_driver(cards=[Card("Tesla K80", "3.7")])
    assert "gpu-too-old" in outcome(station.verdict())


def test_tensorrts_bindings_need_its_libraries(station, env):
    bindings = {"tensorrt_bindings/tensorrt.so": elf("tensorrt.so", ("libnvinfer.so.10",))}
    env.add(distribution("tensorrt-cu12-bindings", "10.7.0", bindings))
    verdict = station.verdict()
    assert verdict["status"] == "broken"
    assert "libnvinfer.so.10" in verdict["findings"][0]["summary"]
    assert "tensorrt-cu12==10.7.0" in verdict["findings"][0]["fix"]
    libraries = {"tensorrt_libs/libnvinfer.so.10": elf("libnvinfer.so.10", code=KERNELS)}
    env.add(distribution("tensorrt-cu12-libs", "10.7.0", libraries))
    assert outcome(station.verdict()) == "ok"


def test_cudf_opens_the_libraries_of_its_other_wheels_first(station, env):
    module = {"cudf/_lib/strings_udf.abi3.so": elf("udf.so", ("libcudf.so",))}
    library = {"libcudf/lib64/libcudf.so": elf("libcudf.so", ("librmm.so",), code=KERNELS)}
    env.add(distribution("cudf-cu12", "26.2", module))
    env.add(distribution("libcudf-cu12", "26.2", library))
    assert verdict_on(station, "cudf")["status"] == "broken"
    env.add(distribution("librmm-cu12", "26.2", {"librmm/lib64/librmm.so": elf("librmm.so")}))
    assert outcome(verdict_on(station, "cudf")) == "ok"


@pytest.mark.parametrize(
    ("requires", "expected"), [("cuda-pathfinder>=1.5", "ok"), ("numpy", "degraded")]
)
def test_a_package_with_nvidias_pathfinder_finds_pips_libraries(station, env, requires, expected):
    files = {
        "collectives/__init__.py": "",
        "collectives/lib/libep.so": elf("libep.so", ("libnccl.so.2",), code=KERNELS),
    }
    env.add(distribution("collectives", "0.1", files, requires=[requires]))
    nccl = {"nvidia/nccl/lib/libnccl.so.2": elf("libnccl.so.2")}
    env.add(distribution("nvidia-nccl-cu12", "2.30.7", nccl))
    assert verdict_on(station, "collectives")["status"] == expected
