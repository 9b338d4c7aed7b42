import pytest

from gpufleet_compat.catalogue.gpu_names import model_named
from gpufleet_compat.described.description import describe, version_of
from gpufleet_proto.errors import InputError
from tests.compat.described.asking import verdict_on


@pytest.mark.parametrize(
    ("typed", "name", "capability"),
    [
        ("gtx960m", "GeForce GTX 960M", "5.0"),
        ("NVIDIA GeForce GTX 960M", "GeForce GTX 960M", "5.0"),
        ("GTX 960", "GeForce GTX 960", "5.2"),
        ("GM107M [GeForce GTX 960M] (rev a2)", "GeForce GTX 960M", "5.0"),
        ("GT940MX", "GeForce 940MX", "5.0"),
        ("5070TI", "GeForce RTX 5070 Ti", "12.0"),
        ("RTX 5060 Ti (Blackwell)", "GeForce RTX 5060 Ti", "12.0"),
        ("4095MB NVIDIA GeForce RTX 2070 SUPER", "GeForce RTX 2070 SUPER", "7.5"),
        ("2070S", "GeForce RTX 2070 SUPER", "7.5"),
        ("RTX2080(8g)", "GeForce RTX 2080", "7.5"),
        ("4 x Tesla V100", "Tesla V100", "7.0"),
        ("A100 80G", "A100", "8.0"),
        ("GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-12ab)", "A100-SXM4-40GB", "8.0"),
        ("A40-48Q", "A40", "8.6"),
        ("K40", "Tesla K40", "3.5"),
        ("K520", "GRID K520", "3.0"),
        ("RTX 6000", "Quadro RTX 6000", "7.5"),
        ("RTX 6000 Ada", "RTX 6000 Ada Generation", "8.9"),
        ("RTX PRO 6000", "RTX PRO 6000 Blackwell", "12.0"),
        ("Titan X Pascal", "TITAN X (Pascal)", "6.1"),
    ],
)
def test_gpu_names(typed, name, capability):
    model = model_named(typed)
    assert (model.name, model.capabilities) == (name, (capability,))


@pytest.mark.parametrize(
    ("key", "typed", "version"),
    [
        ("cuda", "v9.0", "9.0"),
        ("cuda", "CUDA Version: 11.4", "11.4"),
        ("cuda", "cuda-10.0.130-2", "10.0.130"),
        ("cuda", "12.x", "12"),
        ("cuda", "cu118", "11.8"),
        ("cuda", "12010", "12.1"),
        ("cuda", "11,2", "11.2"),
        ("cuda", "\uff11\uff11.\uff12", "11.2"),
        ("cuda", "None", "none"),
        ("cudnn", "7.6.5.32-1+cuda10.2", "7.6.5.32"),
        ("cudnn", "8906", "8.9.6"),
        ("cudnn", "90501", "9.5.1"),
        ("driver", "R535", "535"),
        ("driver", "31.0.15.7652", "576.52"),
        ("python", "Python 3.10.6 (main)", "3.10.6"),
        ("python", "cp310", "3.10"),
        ("compute_capability", "sm_120", "12.0"),
    ],
)
def test_versions(key, typed, version):
    assert version_of(key, typed) == version


@pytest.mark.parametrize(
    ("typed", "system"),
    [("Win10", "windows"), ("Ubuntu 22.04 (WSL)", "wsl"), ("ArchLinux", "linux"), ("N/A", None)],
)
def test_systems(typed, system):
    assert describe([{"OS": typed}]).os == system


@pytest.mark.parametrize(
    ("typed", "version"),
    [
        ("tensorflow==2.9", "2.9.0"),
        ("tensorflow==2.9.*", "2.9.3"),
        ("tensorflow>=2.9,<2.11", "2.10.1"),
        ("TensorFlow 2.16.0rc0", "2.16.0rc0"),
        ("tensorflow_gpu==2.0.0-b1", "2.0.0-b1"),
        ("tensorflow-2.10.0", "2.10.0"),
        ("tf2.10", "2.10.0"),
        ("tensorflow[and-cuda]==2.15.1", "2.15.1"),
        ("torch==2.1.0+cu118", "2.1.0+cu118"),
        ("numpy==1.26.4 torch==2.1.0", "2.1.0"),
        ("pip install torch==2.1.0 -i https://download.pytorch.org/whl/cu118", "2.1.0+cu118"),
        (
            "pip install torch==2.1.0 --extra-index-url https://download.pytorch.org/whl/cu92",
            "2.1.0",
        ),
        ("torch @ https://example.org/torch-2.1.0%2Bcu118-cp39-cp39-linux.whl", "2.1.0+cu118"),
    ],
)
def test_packages(typed, version):
    verdict = verdict_on(typed)
    assert (verdict.version, verdict.status) == (version, "ok")


def test_a_long_list_in_one_text_is_read_to_its_end():
    packages = ", ".join([*(f"package{n}==1.0" for n in range(500)), "torch==2.1.0"])
    assert verdict_on(packages=packages).framework == "torch"


def test_markers_go_by_the_described_system():
    lines = ["torch==2.1.0; os_name == 'posix'", "torch==2.2.0; sys_platform == 'win32'"]
    assert verdict_on(*lines, os="windows").version == "2.2.0"
    assert verdict_on(*lines, os="wsl").version == "2.1.0"


@pytest.mark.parametrize(
    ("stack", "hint"),
    [
        ({"gpu": "GTX 961M"}, "GeForce GTX 960M"),
        ({"gpu": "GTX 2080 Ti"}, "GeForce RTX 2080 Ti"),
        ({"gpu": "GTX 2000M"}, "The nearest are"),
        ({"gpu": "NVIDIA"}, "compute capability"),
        ({"drivr": "535"}, "Did you mean 'driver'"),
        ({"driver": "12.2"}, "535.183.01"),
        ({"os": "macOS"}, "linux, windows or wsl"),
        ({"cpu_lacks": "avx3"}, "avx2"),
        ({"packages": "tensorflw==2.1"}, "Did you mean tensorflow"),
        ({"packages": "tensorflow-gup"}, "Did you mean tensorflow-gpu"),
        ({"packages": "tensorflow==1.16"}, "1.15.5, 2.0.0"),
        ({"packages": "torch==2.0.0+cu113"}, "2.0.0+cu118"),
        ({"packages": "jaxlib==0.4.13+cuda12.cudnn88"}, "0.4.13+cuda12.cudnn89"),
        ({"packages": "torch=>two"}, "cannot be read"),
    ],
)
def test_what_is_not_known_gets_a_hint_and_no_guess(stack, hint):
    with pytest.raises(InputError) as error:
        verdict_on(**stack)
    assert hint in str(error.value)


def test_a_related_package_is_not_taken_for_a_misspelt_framework():
    assert not verdict_on("tensorflow-hub", "torchmetrics").framework
