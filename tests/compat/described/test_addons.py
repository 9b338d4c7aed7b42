import pytest

from gpufleet_compat.catalogue.addon_fit import companions, fitting_release, framework_for
from gpufleet_compat.described.description import describe
from gpufleet_compat.described.stack_verdicts import judge_stack
from gpufleet_compat.described.text.formats import parse_stack
from gpufleet_compat.described.verdicts import judge_description
from gpufleet_compat.model.status import rank
from gpufleet_proto.errors import InputError
from tests.compat.described.asking import outcome, verdict_on


def worst(verdicts):
    verdict = min(verdicts, key=lambda verdict: rank(verdict.status))
    causes = (found.cause for found in verdict.findings if found.status != "ok")
    return " ".join([verdict.status, *dict.fromkeys(causes)])


@pytest.mark.parametrize(
    ("packages", "keys", "expected"),
    [
        ("torch==2.6.0 torchvision==0.21.0 torchaudio==2.6.0", {}, "ok"),
        ("torch==2.1.0+cu118 torchvision==0.16.0 torchaudio", {}, "ok"),
        ("torch==2.6.0 torchvision==0.22.0", {}, "broken package-conflict"),
        ("torch==2.6.0 torchtext==0.18.0", {}, "broken package-conflict"),
        ("torch==2.4.0+cu124 torchaudio==2.4.0+cu121", {}, "broken package-conflict"),
        # A pin is violated, and every symbol is there.
        ("tensorflow==2.18.1 tensorflow-text==2.19.0", {}, "ok"),
        ("tensorflow==2.18.1 tensorflow-text==2.17.0", {}, "broken package-conflict"),
        ("torch==2.7.0 xformers==0.0.28.post3", {}, "degraded package-conflict"),
        ("torch==2.6.0 flash-attn==2.8.2", {}, "broken package-conflict"),
        ("torch==2.5.1 flash-attn==2.8.2", {}, "ok"),
        ("torch==2.7.1 flash-attn==2.8.2", {"os": "Ubuntu 20.04"}, "broken system-library"),
        ("torch==2.7.0+cu128 bitsandbytes==0.45.3", {"os": "windows"}, "ok"),
        ("torch==2.8.0+cu129 bitsandbytes==0.45.5", {"os": "windows"}, "broken package-conflict"),
        ("torch==2.9.0 xformers==0.0.33", {}, "degraded cuda-missing"),
        ("torch==2.6.0+cu126 flash-attn==2.8.2", {}, "ok"),
        ("torch==2.6.0 flash-attn==2.7.4.post1", {"gpu": "V100"}, "broken gpu-too-old"),
        ("torch==2.6.0 flash-attn==2.7.3+cu12torch2.4cxx11abiFALSE", {}, "broken package-conflict"),
        ("torch==2.6.0 flash-attn==2.7.3+cu12torch2.6cxx11abiTRUE", {}, "broken package-conflict"),
        ("torch==2.6.0 flash-attn==2.7.3+cu12torch2.6cxx11abiFALSE", {}, "ok"),
        ("torch==2.8.0 pyg-lib==0.5.0+pt28cu128", {"os": "Rocky 8"}, "broken system-library"),
        ("torch==2.8.0 pyg-lib==0.5.0+pt28cu128", {"os": "Ubuntu 22.04"}, "ok"),
        ("torch==2.4.0 deepspeed==0.15.0", {"cuda": "11.8"}, "broken build-tools"),
        ("torch==2.4.0", {"cuda": "12.0"}, "broken cuda-missing"),
        ("torch==2.6.0", {"cuda": "12.0"}, "ok"),
        ("torch==2.6.0 nvidia-nvjitlink-cu12==12.1.105", {}, "broken cuda-missing"),
        ("torch==2.6.0 vllm==99.0", {}, "unknown undetermined"),
        ("torch==2.6.0 sageattention", {}, "unknown undetermined"),
        ("transformers==4.40.0 tokenizers==0.15.2 torch==2.6.0", {}, "broken package-conflict"),
        ("torch==2.6.0 bitsandbytes==0.45.0", {}, "broken package-conflict"),
        ("torch==2.6.0 torchvision==0.21.0+cpu", {}, "degraded cpu-build"),
        ("torch==2.6.0 numba==0.60.0 numpy==2.2.6", {}, "broken package-conflict"),
        ("onnxruntime-gpu==1.22.0", {"cuda": "12.4", "cudnn": "9.1"}, "ok"),
        ("onnxruntime-gpu==1.22.0", {"cuda": "12.4", "cudnn": "8.9"}, "broken cudnn-missing"),
        ("onnxruntime-gpu==1.22.0 torch==2.6.0", {"cuda": "none", "cudnn": "none"}, "ok"),
        ("cupy-cuda12x==13.3.0", {"cuda": "12.2", "gpu": "A100"}, "ok"),
        ("cupy-cuda12x==13.3.0", {"cuda": "11.8"}, "broken cuda-missing"),
        ("cupy-cuda12x==13.4.1", {"cuda": "12.6", "gpu": "RTX 5080"}, "broken cuda-compiler"),
        ("cupy-cuda12x==13.4.1", {"cuda": "12.8", "gpu": "RTX 5080"}, "ok"),
        ("cupy-cuda12x==13.4.1", {"cuda": "12", "gpu": "RTX 5080"}, "ok"),
        ("cupy-cuda12x==13.4.1", {"gpu": "RTX 5080"}, "ok"),
        ("cupy-cuda12x[ctk]", {"gpu": "RTX 5080"}, "ok"),
        ("cupy-cuda11x==13.4.1", {"cuda": "11.4", "gpu": "RTX 4090"}, "ok"),
        ("ctranslate2==4.5.0", {"cuda": "12.2", "cudnn": "8.9"}, "broken cudnn-missing"),
        ("ctranslate2==4.4.0", {"cuda": "12.2", "cudnn": "8.9"}, "ok"),
        ("tensorrt==10.7.0", {"gpu": "V100"}, "broken gpu-too-old"),
        ("cudf-cu12==24.4.0", {"gpu": "P100"}, "broken gpu-too-old"),
        ("cudf-cu12==24.4.0", {"gpu": "T4", "cuda": "none"}, "ok"),
        ("torch==2.11.0+cu129", {"gpu": "A100"}, "ok"),
        ("torch==2.12.0+cu129", {"gpu": "A100"}, "unknown undetermined"),
    ],
)
def test_described(packages, keys, expected):
    verdicts = judge_description(describe([{"packages": packages.split()}, keys]))
    assert worst(verdicts) == expected


def test_an_addon_alone_brings_the_framework_that_it_pins():
    verdict = verdict_on("vllm==0.8.4")
    assert (verdict.framework, verdict.version, outcome(verdict)) == ("torch", "2.6.0", "ok")
    assert any(line.startswith("vllm 0.8.4") for line in verdict.checked)


def test_numba_s_version_is_not_that_of_its_cuda_target():
    verdict = verdict_on("numba-cuda==0.20.0", "numba==0.61.2")
    assert (verdict.framework, verdict.version) == ("numba", "0.61.2")
    assert "numba version" in verdict_on("numba-cuda==0.20.0").assumed


def test_a_variant_that_never_existed_is_refused():
    with pytest.raises(InputError, match="nearest"):
        verdict_on("torch==2.7.0+cu121")


@pytest.mark.parametrize(
    ("text", "python", "expected"),
    [
        ("tensorflow==2.20.0", "3.12", "broken package-conflict"),
        ("tensorflow==2.20.0\npandas", "3.12", "unknown package-conflict"),
        ("tensorflow==2.20.0\nnumpy<2.6", "3.12", "ok"),
        ("tensorflow==2.20.0", "3.11", "ok"),
        ("tensorflow==2.18.1", "3.12", "ok"),
        ('{"packages": ["tensorflow==2.20.0"]}', "3.12", "ok"),
    ],
)
def test_a_file_gets_the_numpy_that_pip_picks(text, python, expected):
    assert worst(judge_stack([parse_stack(text)], {"python": python})) == expected


def test_a_description_says_which_numpy_it_assumes():
    assert "It has numpy<2.6." in " ".join(verdict_on("tensorflow==2.20.0", python="3.12").assumed)


def test_which_release_fits():
    assert fitting_release("torchaudio", "torch", "2.6.0+cu124", "3.11") == "torchaudio==2.6.0"
    assert fitting_release("torchvision", "torch", "2.1.0+cu118") == "torchvision==0.16.0+cu118"
    assert fitting_release("tf-keras", "tensorflow", "2.18.1") == "tf-keras==2.18.0"
    assert fitting_release("flash-attn", "torch", "2.6.0") == "flash-attn==2.7.4.post1"
    assert fitting_release("torchtext", "torch", "2.6.0") is None
    assert companions("torch", ["numpy", "xformers", "deepspeed"]) == ["xformers"]
    assert framework_for("torchvision", "0.22.0") == "torch==2.7.0"
