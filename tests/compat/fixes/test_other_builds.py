"""A suggested build can be installed, and where there is none the obstacle is named."""

import pytest

from gpufleet_compat.described.description import describe
from gpufleet_compat.described.snapshot import judge_description


@pytest.mark.parametrize(
    ("gpu", "driver", "python", "package", "advice"),
    [
        ("GTX 960M", "397.31", "3.10", "torch==2.5.1", "would, with driver"),
        ("GTX 960M", "397.31", "3.6", "torch==1.10.2", "Install PyTorch 1.1.0"),
        ("RTX 3060", "580.97", "3.12", "tensorflow==2.18.1", "2.10.1 would, with Python 3.10."),
        ("GTX 960M", "397.31", "3.10", "tensorflow==2.18.1", "2.10.1 would, with driver"),
    ],
)
def test_the_way_from_a_cpu_build_on_windows(gpu, driver, python, package, advice):
    stack = {"os": "windows", "gpu": gpu, "driver": driver, "python": python, "packages": [package]}
    (verdict,) = judge_description(describe([stack], []))
    assert advice in verdict.findings[0].fix
