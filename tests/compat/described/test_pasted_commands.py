import pytest

from gpufleet_compat.described.description import describe
from gpufleet_compat.described.text.lines import requirement_lines
from gpufleet_compat.described.verdicts import judge_description

MICROMAMBA_LIST = """List of packages in environment: "/opt/env"

  Name     Version  Build                  Channel
────────────────────────────────────────────────────
  pytorch  1.12.1   py3.9_cuda11.3_cudnn8  pytorch
"""
EXPLICIT = "@EXPLICIT\nhttps://channel.example/linux-64/pytorch-1.12.1-cuda112py39_0.tar.bz2#ab"


def verdict_on(text, **keys):
    layers = [{"gpu": "A100", "packages": requirement_lines(text), **keys}]
    (verdict,) = judge_description(describe(layers))
    return verdict


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("torch 2.0.1 + cu118", "2.0.1+cu118"),
        ("conda install pytorch==1.12.1 torchvision cudatoolkit=11.3 -c pytorch", "1.12.1"),
        (MICROMAMBA_LIST, "1.12.1"),
        (EXPLICIT, "1.12.1"),
        ("pip3 install torch --index-url https://download.pytorch.org/whl/cu121", "2.5"),
    ],
)
def test_what_people_paste_names_the_build_that_they_have(text, version):
    verdict = verdict_on(text)
    assert (verdict.status, verdict.version[: len(version)]) == ("ok", version)


def test_a_python_that_has_no_wheel_is_not_ok():
    assert not verdict_on("tensorflow==2.10.1", python="3.10").findings
    verdict = verdict_on("tensorflow==2.10.0", python="3.13")
    assert verdict.status == "unknown"
    assert verdict.findings[0].summary.endswith("Its wheels are for Python 3.7 to 3.10.")
